"""Scorers that compute a verdict without a judge."""
