"""Selects the cases of a suite that a run's filters match."""

import random
import re
from collections.abc import Callable, Container, Iterable, Iterator

from msgspec.structs import replace

from goldgate.core.errors import SuiteError, ValidationError
from goldgate.core.records import Case, Selection
from goldgate.core.values import to_text, truncate_text
from goldgate.runtime.regex_timeout import check_regex_timeout

type CaseSelector = Callable[[Iterable[Case]], Iterator[Case]]
"""Yields the selected cases. It may iterate over its argument more than once."""


class RegexFilter:
    """The regular expression of the command-line `flag`. A search that would hang raises `SuiteError`."""

    def __init__(self, pattern: str, flag: str) -> None:
        self._flag = flag
        try:
            self._regex = re.compile(pattern)
        except (re.error, RecursionError, OverflowError) as error:
            raise SuiteError(f"{flag}: `{truncate_text(pattern, 80)}` is not a regular expression: {error}.") from None

    def search(self, text: str) -> re.Match[str] | None:
        try:
            check_regex_timeout("search", self._regex.pattern, text)
        except ValidationError as error:
            raise SuiteError(f"{self._flag}: {error.message}", hint=error.hint) from None
        return self._regex.search(text)


def compile_filter(pattern: str | None, flag: str) -> RegexFilter | None:
    return None if pattern is None else RegexFilter(pattern, flag)


def build_case_selector(selection: Selection, case_ids: Container[str] | None) -> CaseSelector | None:
    """Return the selector for `selection`, or None if it selects every case.

    `case_ids` are the ids that `selection.ids` or `selection.failing` allows in this suite.
    """
    if replace(selection, providers=None, prompts=None) == Selection():
        return None
    if selection.ids:
        selection = Selection()
    name_filter = compile_filter(selection.pattern, "--filter-pattern")

    def is_match(case: Case) -> bool:
        metadata = case.metadata | {"category": case.category, "difficulty": case.difficulty}
        return (
            (case_ids is None or case.id in case_ids)
            and (name_filter is None or any(name_filter.search(name) for name in _get_searchable_names(case)))
            and all(_matches_metadata(metadata.get(key), query) for key, query in selection.metadata.items())
        )

    def select_cases(cases: Iterable[Case]) -> Iterator[Case]:
        """Yield the matching cases, and the earlier turns of their conversations."""
        matches = [(index, case.conversation) for index, case in enumerate(cases) if is_match(case)]
        matches = matches[selection.start : selection.stop][: selection.first]
        if selection.sample:
            matches = sorted(random.Random(selection.seed).sample(matches, min(selection.sample, len(matches))))
        selected_indexes = {index for index, _ in matches}
        last_turn_indexes = {conversation: index for index, conversation in matches if conversation is not None}
        for index, case in enumerate(cases):
            if index in selected_indexes or (
                case.conversation is not None and index < last_turn_indexes.get(case.conversation, -1)
            ):
                yield case

    return select_cases


def format_filters(selection: Selection) -> str:
    """Return the filters of `selection` as command-line flags, for an error message."""
    if selection.ids:
        return "the selected case ids"
    patterns = {"pattern": selection.pattern, "providers": selection.providers, "prompts": selection.prompts}
    flags = [f"--filter-{name} '{truncate_text(pattern, 80)}'" for name, pattern in patterns.items() if pattern]
    flags += [f"--filter-metadata '{key}={query}'" for key, query in selection.metadata.items()]
    if selection.start or selection.stop is not None:
        flags.append(f"--filter-range {selection.start}:{'' if selection.stop is None else selection.stop}")
    descriptions = [f"`{' '.join(flags)}`"] if flags else []
    if selection.failing is not None:
        descriptions.append(f"the filter on the statuses in run {selection.failing}")
    return " and ".join(descriptions) or "the filters"


def parse_range(text: str | None) -> tuple[int, int | None]:
    """Parse `START:END`, where either bound may be omitted. Raises `SuiteError`."""
    bounds = re.fullmatch(r"(\d*):(\d*)", (text or ":").strip())
    if not bounds:
        raise SuiteError(f"--filter-range: `{text}` is not a range.", hint="Write START:END, such as 0:10.")
    return int(bounds[1] or 0), int(bounds[2]) if bounds[2] else None


def parse_metadata_filters(items: Iterable[str]) -> dict[str, str]:
    """Parse the `KEY=VALUE` items of --filter-metadata. Raises `SuiteError`."""
    pairs = [item.partition("=") for item in items]
    if not all(key and value for key, _, value in pairs) or len({key for key, _, _ in pairs}) < len(pairs):
        raise SuiteError("--filter-metadata takes KEY=VALUE or KEY=ONE,OTHER, with each key once.")
    return {key: value for key, _, value in pairs}


def get_explicit_id(case: Case) -> str | None:
    """Return the id of `case`, or None if it was derived from the input."""
    return None if case.id.startswith(case.input_hash[:12]) else case.id


def _get_searchable_names(case: Case) -> list[str]:
    # A derived id is excluded: a pattern such as `bad` would match its hex digits by chance.
    return [name for name in (case.description, get_explicit_id(case), case.category) if name]


def _matches_metadata(value: object, query: str) -> bool:
    """Return whether any comma-separated term of `query` is a substring of `value` or its items, as in promptfoo."""
    if value is None:
        return False
    items = value if isinstance(value, list) else [value]
    return any(
        term.strip().casefold() in to_text(item).casefold() for item in items for term in query.split(",") if term
    )
