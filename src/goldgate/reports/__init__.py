"""Renders a stored run: for the terminal, and as HTML, JSON, JSON Lines, CSV or JUnit XML."""
