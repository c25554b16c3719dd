"""The user's Python and JavaScript, run in long-lived worker processes."""
