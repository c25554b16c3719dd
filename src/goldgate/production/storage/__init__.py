"""The SQLite trace store."""
