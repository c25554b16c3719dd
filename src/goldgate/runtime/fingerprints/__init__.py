"""Fingerprints of the user's code: functions, and the project files that scripts import."""
