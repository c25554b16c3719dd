"""Lists a suite's cases without running them."""

from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from goldgate.core.records import Case
from goldgate.core.values import to_text
from goldgate.evaluation.invocation import resolve_options
from goldgate.evaluation.planning import load_suites, open_run_context, read_sources
from goldgate.runtime.event_loop import run_sync
from goldgate.suites.cases.selection import get_explicit_id


class ListedCase(Struct, frozen=True):
    id: str
    title: str
    """The explicit id, else the description, else a prefix of the variables."""
    keywords: tuple[str, ...]


class CaseListing(Struct, frozen=True):
    cases: list[ListedCase]
    is_sampled: bool
    """Whether the suite samples its cases at random, so that another load may select others."""


def _build_listed_case(case: Case, scrub: Callable[[str], str]) -> ListedCase:
    title = get_explicit_id(case) or case.description or " ".join(map(to_text, case.vars.values()))
    keywords = filter(None, (get_explicit_id(case), case.description, case.category, case.difficulty))
    return ListedCase(scrub(case.id), scrub(title)[:200], tuple(map(scrub, keywords)))


def list_cases(suite: Path) -> CaseListing:
    """Validate `suite` as for a run, and return its cases. No target is called, and nothing is stored."""

    async def load_listing() -> CaseListing:
        options = resolve_options({})
        sources = read_sources(options, [suite])
        async with open_run_context(options) as run_context:
            plan = await load_suites(options, sources, run_context)
            cases = [_build_listed_case(case, run_context.secrets.scrub) for case in plan.suites[0].cases]
        return CaseListing(cases, is_sampled=bool(sources[0].spec.command_line_options.filter_sample))

    return run_sync(load_listing())
