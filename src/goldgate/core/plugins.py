"""Lazy lookup of scorers, providers, exporters and warehouses in the entry points of installed distributions."""

import functools
from collections.abc import AsyncGenerator, Collection, Coroutine, Generator, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal

from goldgate.core.errors import GoldgateError, ValidationError, describe_exception

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint, EntryPoints

type PluginGroup = Literal["scorers", "providers", "exporters", "warehouses", "case_sources", "pairwise_judges"]
"""The entry-point group `goldgate.NAME`. Only Goldgate itself uses the last two."""


class PluginError(GoldgateError):
    """A plugin cannot be imported, raised an exception, or has a name that is already registered."""


@functools.cache
def _scan_entry_points() -> EntryPoints:
    from importlib.metadata import entry_points

    return entry_points()


def _format_entry_point(entry_point: EntryPoint) -> str:
    distribution = f" of `{entry_point.dist.name}`" if entry_point.dist else ""
    return f"entry point `{entry_point.name} = {entry_point.value}`{distribution} in `{entry_point.group}`"


@functools.cache
def _index_entry_points(group: PluginGroup) -> dict[str, EntryPoint]:
    entry_points: dict[str, EntryPoint] = {}
    for entry_point in _scan_entry_points().select(group=f"goldgate.{group}"):
        if duplicate := entry_points.get(entry_point.name):
            raise PluginError(
                f"{_format_entry_point(entry_point)} has the same name as {_format_entry_point(duplicate)}.",
                hint="Rename one entry point, or uninstall one of the packages.",
            )
        entry_points[entry_point.name] = entry_point
    return entry_points


def _format_plugin(group: PluginGroup, name: str) -> str:
    return _format_entry_point(_index_entry_points(group)[name])


def list_plugin_names(group: PluginGroup) -> list[str]:
    """Return the sorted names in `group` without importing a plugin. Raises `PluginError` for a duplicate name."""
    return sorted(_index_entry_points(group))


def has_plugin(group: PluginGroup, name: str) -> bool:
    """Return whether `group` has an entry point `name`. Unlike `list_plugin_names`, it accepts duplicate names."""
    return bool(_scan_entry_points().select(group=f"goldgate.{group}", name=name))


def reject_builtin_names(group: PluginGroup, builtin_names: Collection[str]) -> None:
    """Raise `PluginError` if a plugin in `group` has one of `builtin_names`."""
    for name, entry_point in _index_entry_points(group).items():
        if name in builtin_names:
            raise PluginError(
                f"{_format_entry_point(entry_point)} duplicates the built-in name `{name}`.",
                hint="Rename the entry point, or uninstall the package.",
            )


def load_plugin(group: PluginGroup, name: str) -> Any:
    """Import and return the object that `name` refers to in `group`. Raises `PluginError`."""
    entry_point = _index_entry_points(group).get(name)
    if entry_point is None:
        raise PluginError(
            f"no installed package has the entry point `{name}` in `goldgate.{group}`.",
            hint="Install the plugin, or reinstall Goldgate if the name is one of its own.",
        )
    try:
        return entry_point.load()
    except PluginError:
        raise
    except (Exception, SystemExit) as error:
        raise PluginError(
            f"{_format_entry_point(entry_point)} failed to load: {describe_exception(error)}.",
            hint="Update or uninstall the package.",
        ) from error


@contextmanager
def translate_plugin_errors(group: PluginGroup, name: str) -> Iterator[None]:
    """Convert a foreign exception to a `PluginError`. That includes `SystemExit`, whose exit code could be 0."""
    try:
        yield
    except GoldgateError, ValidationError:
        raise
    except (Exception, SystemExit) as error:
        raise PluginError(f"{_format_plugin(group, name)} failed: {describe_exception(error).rstrip('.')}.") from error


def call_plugin(group: PluginGroup, name: str, *arguments: Any, function_name: str | None = None) -> Any:
    """Call the plugin `name`, or its attribute `function_name`. Raises `PluginError`."""
    function = load_plugin(group, name)
    if function_name:
        function = getattr(function, function_name, None)
    if not callable(function):
        problem = f"has no function `{function_name}`" if function_name else "is not a function"
        raise PluginError(f"{_format_plugin(group, name)} {problem}.", hint="Update the package.")
    with translate_plugin_errors(group, name):
        result = function(*arguments)
    if isinstance(result, Coroutine | Generator | AsyncGenerator):  # its body has not run
        if isinstance(result, Coroutine):
            result.close()
        raise PluginError(
            f"{_format_plugin(group, name)} returned an object of type `{type(result).__name__}`.",
            hint="Define it as a plain function, without `async` or `yield`.",
        )
    return result


def list_distribution_versions(group: PluginGroup, module_name: str) -> list[str]:
    """Return `NAME==VERSION` for each distribution with an entry point in the top-level package of `module_name`."""
    package_name = module_name.partition(".")[0]
    return sorted(
        {
            f"{entry_point.dist.name}=={entry_point.dist.version}"
            for entry_point in _index_entry_points(group).values()
            if entry_point.dist and entry_point.module.partition(".")[0] == package_name
        }
    )
