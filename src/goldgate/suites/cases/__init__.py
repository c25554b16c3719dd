"""Reading, expanding, selecting and validating a suite's cases."""
