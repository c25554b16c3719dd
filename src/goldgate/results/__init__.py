"""Stores runs and aggregates their results."""
