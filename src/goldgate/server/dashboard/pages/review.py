"""Traces ranked by review priority, and the traffic that no golden covers."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct

from goldgate.production.review import promotion, ranking
from goldgate.production.storage import queries
from goldgate.production.storage.store import TraceStore
from goldgate.server.dashboard.background import BackgroundCache, BackgroundResult
from goldgate.server.dashboard.golden_sets import find_project_sets
from goldgate.server.dashboard.page import NotFoundError, Page, PageRequest, Router
from goldgate.server.dashboard.traffic import load_traffic_index

router = Router()
_MAX_RANKED_TRACES = 200
_PAGE_SIZE = 25
_RANKING_CACHE = BackgroundCache[ranking.Ranking](max_stale_seconds=1800)
_COVERAGE_CACHE = BackgroundCache[ranking.Coverage](max_stale_seconds=1800)


class ReviewQuery(Struct, frozen=True):
    app: str | None = None
    since: str | None = None
    set: str | None = None


class _SampleAnalysis[T](NamedTuple):
    """The template variables of `sample_analysis_page.html`."""

    result: BackgroundResult[T]
    query: ReviewQuery
    apps: list[str]
    set_keys: list[str]


def _analyze_sample[T](
    request: PageRequest, cache: BackgroundCache[T], analyze: Callable[..., T], limit: int
) -> _SampleAnalysis[T] | None:
    """Run `analyze` in the background with the filters of `request`. Return None if there are no traces."""
    query = request.parse_query(ReviewQuery)
    golden_sets = find_project_sets(request.store)
    home = request.store.home
    if query.set and query.set not in golden_sets:
        raise NotFoundError(f"this project has no golden set `{query.set}`.")
    traffic = load_traffic_index(home)
    if not traffic.models_by_app:
        return None
    set_name = query.set and golden_sets[query.set].cli_name
    version = (traffic.version, *(golden_set.latest for golden_set in golden_sets.values()))
    result = cache.get_result(
        (home, query),
        version,
        lambda: analyze(app=query.app, since=query.since, goldens=set_name, limit=limit, home=home),
    )
    return _SampleAnalysis(result, query, list(traffic.models_by_app), list(golden_sets))


@router.get("/traces/review")
def list_ranked_traces(request: PageRequest) -> Page:
    analysis = _analyze_sample(request, _RANKING_CACHE, ranking.rank, _MAX_RANKED_TRACES)
    if analysis is None:
        return Page("no_traffic.html", {"title": "Traces"})
    traces = analysis.result.value.traces if analysis.result.value else []
    with TraceStore(request.store.home) as store:  # A stale ranking still contains traces that were reviewed since.
        stored_traces = queries.load_traces(store, [trace.key for trace in traces])
        unreviewed_keys = {stored.key for stored in stored_traces if not stored.review}
    variables = {
        "rows": [trace for trace in traces if trace.key in unreviewed_keys],
        "page_slice": request.get_page_slice(_PAGE_SIZE),
        "pending_goldens": promotion.waiting(home=request.store.home),
    }
    return Page("traces_ranked.html", analysis._asdict() | variables)


@router.get("/traces/coverage")
def show_coverage(request: PageRequest) -> Page:
    analysis = _analyze_sample(request, _COVERAGE_CACHE, ranking.coverage, _PAGE_SIZE)
    if analysis is None:
        return Page("no_traffic.html", {"title": "Traces"})
    return Page("coverage.html", analysis._asdict())
