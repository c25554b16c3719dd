"""The `trace` decorator, which sends calls of the user's own function to `goldgate serve`."""

from goldgate.production.sdk.decorator import trace
from goldgate.production.sdk.exporter import flush_traces

__all__ = ["flush_traces", "trace"]
