"""Scorers for tool calls and trajectories."""
