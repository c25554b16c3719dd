"""HTTP calls that retry, and that adapt their concurrency to the server."""
