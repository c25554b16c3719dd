"""Metrics and alert policies in Cloud Monitoring."""
