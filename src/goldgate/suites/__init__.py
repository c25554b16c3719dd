"""Reads suites, validates them, and builds their plans."""
