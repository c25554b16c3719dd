"""Converts the suites that a caller passes, as paths or `Suite` objects, to `SuiteSource` records."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from goldgate.core.arguments import path_to_str, to_tuple
from goldgate.core.directories import StrPath
from goldgate.core.errors import SuiteError
from goldgate.core.gate_policy import GatePolicy
from goldgate.core.records import Case, Check
from goldgate.formats.source_location import SourceLocation
from goldgate.runtime.functions import get_function_name
from goldgate.suites.discovery import DEFAULT_STEMS, find_default_suite, find_suites
from goldgate.suites.document import read_suite
from goldgate.suites.loader import SuiteSource
from goldgate.suites.schema import EvaluateOptions, SuiteSpec, enumerate_items, parse_spec

type TargetLike = str | Mapping[str, Any] | Callable[..., Any]
type CheckLike = str | Check | Mapping[str, Any] | Callable[..., Any]


@dataclass(frozen=True, kw_only=True)
class Suite:
    """A suite built in Python. Its cases are data: no value in them is rendered as a template."""

    cases: Iterable[Case | Mapping[str, Any]] | Case | Mapping[str, Any] | StrPath = ()
    """`Case` objects, rows such as `{"input": ..., "expected": ...}`, or the path of a file of rows."""
    targets: TargetLike | Sequence[TargetLike]
    """Functions, provider ids such as `"openai:gpt-4.1-mini"`, or mappings as under `providers:`."""
    checks: CheckLike | Sequence[CheckLike] = field(default_factory=tuple)
    """Applied to every case: functions, types such as `"equals"`, `Check` objects, or mappings as under `assert:`."""
    prompts: str | Sequence[str | Mapping[str, Any] | Sequence[Mapping[str, Any]]] | None = None
    """Templates. Without any, the prompt is each case's `input`."""
    name: str = "suite"
    repeat: int = 1
    goldens: str | None = None
    """A golden set, as `NAME` or `NAME@VERSION`."""
    gate: Mapping[str, Any] | None = None
    """As under `gate:`."""


type SuiteLike = Suite | StrPath


_CHECK_FIELD_KEYS = list(zip(Check.__struct_fields__, Check.__struct_encode_fields__, strict=True))


def read_suite_sources(suites: Sequence[SuiteLike], *, optional: bool = False) -> list[SuiteSource]:
    """Parse `suites`, or the default suite in the working directory if there are none. Raises `SuiteError`.

    With `optional`, a missing default suite becomes an empty one. A file that is named twice is read once.
    """
    if optional and not suites and find_default_suite() is None:
        return [SuiteSource("suite", SuiteSpec())]
    sources: list[SuiteSource] = []
    references: Sequence[SuiteLike | None] = suites or [None]
    for reference in references:
        if isinstance(reference, Suite):
            sources.append(_convert_python_suite(reference))
            continue
        paths = (Path(os.path.normpath(path)) for path in find_suites(reference))
        sources += [_read_suite_file(path) for path in paths if all(path != source.path for source in sources)]
    return _make_names_unique(sources)


def _convert_check(check: CheckLike) -> Check:
    if isinstance(check, str):
        return Check(check)
    if callable(check):
        return Check("python", check, metric=get_function_name(check))
    fields = {key: getattr(check, name) for name, key in _CHECK_FIELD_KEYS} if isinstance(check, Check) else check
    return parse_spec(fields, Check)


def _convert_python_suite(suite: Suite) -> SuiteSource:
    checks = []
    for key_path, check in enumerate_items(suite.checks):
        with SourceLocation(None, ("checks", *key_path)):
            checks.append(_convert_check(check))
    with SourceLocation(None):
        options = parse_spec({"repeat": suite.repeat}, EvaluateOptions)
    with SourceLocation(None, ("gate",)):
        policy = parse_spec(dict(suite.gate or {}), GatePolicy)
    cases: Any = to_tuple(suite.cases) if isinstance(suite.cases, Case | Mapping) else suite.cases
    dataset_path = None
    if isinstance(cases, str | os.PathLike):
        dataset_path = os.fspath(cases)
        cases = ()
    spec = SuiteSpec(
        prompts=suite.prompts,
        targets=suite.targets,
        dataset=dataset_path,
        evaluate_options=options,
        goldens=path_to_str(suite.goldens),
        gate=policy,
    )
    return SuiteSource(suite.name, spec, cases=cases, checks=checks)


def _read_suite_file(path: Path) -> SuiteSource:
    spec = read_suite(path)
    default_name = path.parent.name if path.stem in DEFAULT_STEMS else path.stem
    return SuiteSource(spec.name or default_name, spec, path)


def _make_names_unique(sources: list[SuiteSource]) -> list[SuiteSource]:
    """Rename the suite files that share a name to their paths, relative to their common directory."""
    duplicate_names = {name for name, count in Counter(source.name for source in sources).items() if count > 1}
    if any(source.name in duplicate_names and source.path is None for source in sources):
        raise SuiteError(f"two suites are named `{min(duplicate_names)}`.", hint="Give each a unique `name`.")
    paths = [source.path for source in sources if source.name in duplicate_names and source.path]
    if not paths:
        return sources
    root = Path(os.path.commonpath(paths))
    return [
        replace(source, name=str(source.path.relative_to(root))) if source.path and source.path in paths else source
        for source in sources
    ]
