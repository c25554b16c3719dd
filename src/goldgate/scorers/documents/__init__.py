"""Scorers for Markdown documents with fenced YAML or JSON blocks."""
