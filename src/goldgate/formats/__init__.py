"""Readers and writers of file formats. Every error has the file, the line and a hint."""
