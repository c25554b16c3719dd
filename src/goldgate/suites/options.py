"""The options of a run that affect how its suites load. They take precedence over a suite's own settings."""

from typing import Annotated

from msgspec import Meta, Struct

from goldgate.core.records import Overrides, Selection
from goldgate.suites.schema import Concurrency, Repeats


class Options(Struct, frozen=True, forbid_unknown_fields=True):
    """The field names are the keyword arguments of `goldgate.run`."""

    concurrency: Concurrency | None = None
    repeat: Repeats | None = None
    cache: bool = True
    resume: bool | str = False
    max_cost: Annotated[float, Meta(ge=0, le=1e12)] | None = None
    timeout: Annotated[float, Meta(gt=0, le=1e7)] | None = None
    tags: tuple[str, ...] = ()
    select: Selection = Selection()
    system_version: str | None = None
    prompt_version: str | None = None
    model_version: str | None = None
    env_files: tuple[str, ...] = ()
    verbose: bool = False
    overrides: Overrides = Overrides()
    retry_errors: bool = False
    write: bool = True
    gating: bool = False
    """Set by the gate. A gate that limits latency has to measure it, so its suite bypasses the cache."""
