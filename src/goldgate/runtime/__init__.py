"""Run-time services: script workers, templates, HTTP and the cost limit."""
