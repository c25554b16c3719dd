"""Scoring and replay of sampled traces."""
