"""The systems under test. Each module builds a `Target`, and raises `ValidationError` for a bad config."""
