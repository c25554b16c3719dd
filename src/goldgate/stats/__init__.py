"""Statistics on arrays. Nothing here knows about runs or suites."""
