"""Restores the command-line overrides of a stored run, from which secrets were removed."""

from msgspec.structs import replace

from goldgate.core.errors import SuiteError
from goldgate.core.records import Overrides, RunInfo
from goldgate.core.secrets import MASK
from goldgate.core.values import to_text


def restore_overrides(info: RunInfo, current: Overrides) -> Overrides:
    """Return the overrides of the run `info`, with each masked variable taken from `current`. Raises `SuiteError`."""
    variables = dict(info.overrides.vars)
    for name, value in info.overrides.vars.items():
        if MASK in to_text(value):
            if name not in current.vars:
                raise SuiteError(
                    f"run {info.id} did not store the secret in `--var {name}`.", hint="Pass that flag again."
                )
            variables[name] = current.vars[name]
    return replace(info.overrides, vars=variables)
