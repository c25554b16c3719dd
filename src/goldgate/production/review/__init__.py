"""Ranking, coverage and promotion of traces to goldens."""
