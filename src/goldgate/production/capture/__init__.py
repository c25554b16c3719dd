"""Converts logs, OpenTelemetry spans and proxied requests to traces.

The constants are the span attributes that Goldgate adds to OpenTelemetry's. Applications send them, so they must not
change.
"""

TRACE_ID = "goldgate.trace_id"
"""Groups spans instead of OpenTelemetry's trace id."""
APP = "goldgate.app"
INPUT = "goldgate.input"
"""JSON."""
OUTPUT = "goldgate.output"
"""JSON."""
