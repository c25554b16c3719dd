"""The dashboard: pages, templates and forms."""
