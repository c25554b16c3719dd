"""Targets that call the user's application."""
