"""Periodic background jobs of the server."""
