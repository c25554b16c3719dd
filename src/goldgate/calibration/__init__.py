"""Calibration of judges against human labels, and pairwise comparison by a judge."""
