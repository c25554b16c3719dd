"""The trace page, and the form that promotes a trace to a golden."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from goldgate.core.errors import GoldgateError, ValidationError
from goldgate.core.group_names import DIFFICULTIES
from goldgate.core.values import parse_json_or_text
from goldgate.goldens.golden_set import GoldenSet
from goldgate.goldens.operations import locate_set
from goldgate.production.review import promotion
from goldgate.production.settings import load_settings
from goldgate.production.storage import queries
from goldgate.production.storage.queries import StoredTrace
from goldgate.production.storage.store import TraceStore
from goldgate.production.trace import Step
from goldgate.production.trace_inputs import extract_user_input
from goldgate.server.dashboard.golden_form import parse_tool_calls_field
from goldgate.server.dashboard.golden_sets import find_project_sets
from goldgate.server.dashboard.page import NotFoundError, Page, PageRequest, Router, build_url, templates
from goldgate.server.dashboard.traffic import build_trace_url

router = Router()
_DEFAULT_SET_NAME = "production"
_MAX_STEPS = 300
_MAX_DEPTH = 8
_MIN_BAR_WIDTH_PERCENT = 0.4


class TimelineBar(NamedTuple):
    """A step on the trace's timeline. `left` and `width` are percentages of the trace's duration."""

    step: Step
    depth: int
    left: float
    width: float


def _iter_timeline_bars(steps: Sequence[Step]) -> Iterator[TimelineBar]:
    trace_start = min((step.start for step in steps if step.start is not None), default=0.0)
    spans = [((step.start or trace_start) - trace_start, (step.latency_ms or 0) / 1000, step) for step in steps]
    total_duration = max((offset + duration for offset, duration, _ in spans), default=0) or 1
    depths: dict[str | None, int] = {}
    for offset, duration, step in sorted(spans, key=lambda span: (span[0], -span[1]))[:_MAX_STEPS]:
        depth = min(depths.get(step.parent, -1) + 1, _MAX_DEPTH) if step.parent else 0
        depths[step.id] = depth
        width = max(100 * duration / total_duration, _MIN_BAR_WIDTH_PERCENT)
        yield TimelineBar(step, depth, round(100 * offset / total_duration, 2), round(width, 2))


def _load_requested_trace(request: PageRequest) -> StoredTrace:
    with TraceStore(request.store.home, create=False) as store:
        for stored in queries.find_traces(store, request["id"]):
            if request["app"] in ("", stored.measurement.app):
                return stored
    raise NotFoundError(f"there is no trace `{request['id']}`. Retention may have removed it.")


def _resolve_target_set(request: PageRequest, golden_sets: dict[str, GoldenSet], app: str) -> GoldenSet:
    """Return the set to promote into. A request can select one of `golden_sets` or name a new set, but not a path."""
    name = request.form.get("set", "").strip() or request["set"]
    if not name:
        if configured_name := load_settings().review.goldens:
            return locate_set(configured_name.partition("@")[0])
        name = app if app in golden_sets else next(iter(golden_sets), _DEFAULT_SET_NAME)
    if name in golden_sets:
        return golden_sets[name]
    if "/" not in name:
        new_set = locate_set(name)
        if not (new_set.directory.is_symlink() or new_set.files or new_set.latest):
            return new_set
    raise NotFoundError(f"`{name}` is not a golden set of this project, and cannot name a new one.")


def _get_input_variables(draft: promotion.GoldenDraft) -> dict[str, Any]:
    """Return the input variables of `draft`, with an empty string for each missing variable."""
    variables = draft.input if isinstance(draft.input, dict) else {"input": draft.input}
    return dict.fromkeys(draft.lacking, "") | variables


def _build_review_form(request: PageRequest, stored: StoredTrace, golden_sets: dict[str, GoldenSet]) -> dict[str, Any]:
    """Return the `form` variable of `trace_review.html`."""
    target_set = _resolve_target_set(request, golden_sets, stored.measurement.app)
    draft = promotion.build_draft(stored.key, goldens=target_set.cli_name, home=request.store.home)
    pending_goldens = promotion.waiting(home=request.store.home)
    other_pending_goldens = (pending for pending in pending_goldens if pending.key != stored.key)
    return {
        "target_set": target_set,
        "set_key": next((key for key, other in golden_sets.items() if other.directory == target_set.directory), None),
        "draft": draft,
        "variables": _get_input_variables(draft),
        "saved": next((pending for pending in pending_goldens if pending.key == stored.key), None),
        "other_pending_count": sum(pending.goldens == draft.goldens for pending in other_pending_goldens),
        "difficulties": DIFFICULTIES,
    }


def _find_promoted_goldens(stored: StoredTrace, golden_sets: dict[str, GoldenSet]) -> Iterator[tuple[str, str, str]]:
    """Yield the set key, version and id of each golden that was promoted from `stored`."""
    origin = {"id": stored.measurement.id, "app": stored.measurement.app}
    for set_key, golden_set in golden_sets.items():
        if not (golden_set.directory / promotion.PROMOTED_FILE).exists():
            continue
        for golden in golden_set.read_release(golden_set.latest):
            source = golden.metadata.get("trace")
            if isinstance(source, dict) and origin.items() <= source.items():
                yield set_key, golden.version, golden.golden_id


def _build_trace_page(request: PageRequest, error_message: str | None = None) -> Page:
    stored = _load_requested_trace(request)
    golden_sets = {}
    form = None
    goldens = []
    try:
        golden_sets = find_project_sets(request.store)
        if stored.review == "promoted":
            goldens = list(_find_promoted_goldens(stored, golden_sets))
        elif stored.trace and stored.review != "dismissed":
            form = _build_review_form(request, stored, golden_sets)
    except (GoldgateError, ValidationError) as error:  # An invalid golden set must not hide the trace.
        error_message = error_message or str(error)
    variables: dict[str, object] = {
        "stored": stored,
        "set_keys": list(golden_sets),
        "form": form,
        "goldens": goldens,
        "error": error_message,
    }
    if stored.trace:
        variables["bars"] = list(_iter_timeline_bars(stored.trace.steps))
        variables["user_input"] = extract_user_input(stored.trace.input)
    return Page("trace.html", variables, 400 if request.form else 200)


@router.get("/traces/show")
def show_trace(request: PageRequest) -> Page:
    return _build_trace_page(request)


def _save_review(request: PageRequest, stored: StoredTrace) -> promotion.PendingGolden:
    """Save the submitted form as a pending golden. An unchanged variable keeps its type and its line endings."""
    form = request.form
    home = request.store.home
    set_name = _resolve_target_set(request, find_project_sets(request.store), stored.measurement.app).cli_name
    edited_variables = {}
    for name, value in _get_input_variables(promotion.build_draft(stored.key, goldens=set_name, home=home)).items():
        initial_text = templates.filters["text"](value).replace("\r\n", "\n")
        text = form.get(f"var.{name}", initial_text)
        if text != initial_text:
            edited_variables[name] = text if isinstance(value, str) else parse_json_or_text(text)
    return promotion.answer(
        stored.key,
        form.get("expected", "").strip() or None,
        accept="accept" in form,
        tool_calls=parse_tool_calls_field(form.get("tools", "").strip()),
        goldens=set_name,
        variables=edited_variables,
        category=form.get("category", "").strip(),
        difficulty=form.get("difficulty"),
        reviewer=form.get("reviewer"),
        home=home,
    )


@router.post("/traces/show")
def submit_review(request: PageRequest) -> Page | str:
    stored = _load_requested_trace(request)
    home = request.store.home
    trace_url = build_trace_url(stored.measurement.app, stored.measurement.id)
    try:
        match request.form.get("action"):
            case "dismiss":
                promotion.dismiss(stored.key, home=home)
            case "reopen":
                promotion.reopen(stored.key, home=home)
                return trace_url
            case "promote":
                results = promotion.promote(_save_review(request, stored).goldens, home=home)
                has_skipped = any(result.skipped for result in results)
                return _build_promotion_page(request, results) if has_skipped else trace_url
            case _:
                _save_review(request, stored)
    except (GoldgateError, ValidationError) as error:
        return _build_trace_page(request, str(error))
    return build_url("traces", "review")


@router.post("/traces/review")
def promote_pending_goldens(request: PageRequest) -> Page | str:
    results = promotion.promote(note=request.form.get("note", "").strip() or None, home=request.store.home)
    return _build_promotion_page(request, results) if results else build_url("traces", "review")


def _build_promotion_page(request: PageRequest, results: Sequence[promotion.PromotionResult]) -> Page:
    set_keys = {golden_set.cli_name: key for key, golden_set in find_project_sets(request.store).items()}
    return Page("promoted.html", {"results": results, "set_keys": set_keys})
