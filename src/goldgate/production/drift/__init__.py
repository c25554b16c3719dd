"""Drift detection and alerts."""
