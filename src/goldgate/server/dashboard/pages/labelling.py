"""Blind labelling by keyboard, and the calibration of a judge against the labels."""

from collections.abc import Iterator

from goldgate.calibration.labelling import ALL_CHECKS, LabelSheet, OutputLabelling, PairLabelling
from goldgate.calibration.rendering import build_bias_tables, build_statistics_table, list_remarks
from goldgate.core.directories import format_path
from goldgate.core.errors import ValidationError
from goldgate.core.records import Check
from goldgate.server.dashboard import history
from goldgate.server.dashboard.page import Page, PageRequest, Router, build_url
from goldgate.server.dashboard.pages.compare import select_stored_run

router = Router()
_BATCH_SIZE = 30
_MAX_DISAGREEMENTS = 50


def _load_labelling(request: PageRequest) -> OutputLabelling | PairLabelling:
    store = request.store
    if request["base"]:
        return PairLabelling(select_stored_run(store, request["base"]), select_stored_run(store, request["new"]))
    return OutputLabelling(store.find(request["run"]), request["rubric"] or ALL_CHECKS)


def _get_labelling_query(request: PageRequest) -> dict[str, str]:
    """Return the query parameters that identify what is being labelled."""
    return {name: request[name] for name in ("run", "rubric", "base", "new")}


def _build_calibration_url(request: PageRequest) -> str:
    return build_url("label", "calibration", **_get_labelling_query(request))


def _is_swapped(key: str) -> bool:
    """Return whether the candidate is on the left. It depends on the pair's hash, so a labeller cannot predict it."""
    return int(key[-1], 16) % 2 == 1


def _find_next_unlabelled(sheet: LabelSheet, start: int) -> int | None:
    return next((index for index in range(start, len(sheet.keys)) if sheet.keys[index] not in sheet.labels), None)


def _iter_criteria(checks: tuple[Check, ...], name: str) -> Iterator[object]:
    for check in checks:
        if name in (check.metric, check.type) and check.value is not None:
            yield check.value
        yield from _iter_criteria(check.checks or (), name)


def _build_pair_variables(labelling: PairLabelling, key: str) -> dict[str, object]:
    case = labelling.cases[key]
    outputs = [case.vars["other"], case.vars["output"]]
    choices_by_label = {1.0: "left", 1.5: "tie", 2.0: "right"}
    if _is_swapped(key):
        outputs.reverse()
        choices_by_label |= {1.0: "right", 2.0: "left"}
    judgement = labelling.judgement
    return {
        "input": case.vars["input"],
        "outputs": outputs,
        "criteria": [judgement.criteria] if judgement and judgement.criteria else [],
        "current_choice": choices_by_label.get(labelling.sheet.labels.get(key, -1)),
    }


def _build_output_variables(labelling: OutputLabelling, key: str) -> dict[str, object]:
    result, score = labelling.judged[key]
    checks = labelling.run.info.suites[result.trial.request.variant.suite].checks + result.case.checks
    return {
        "result": result,
        "criteria": list(map(str, _iter_criteria(checks, score.metric or score.name))),
        "current_choice": {1.0: "pass", 0.0: "fail"}.get(labelling.sheet.labels.get(key, -1)),
    }


@router.get("/label")
def list_labelling_tasks(request: PageRequest) -> Page:
    runs = list(request.store.iter_runs())
    latest_entries = (
        next((entry for entry in reversed(timeline) if entry.run.info.id.startswith(request["run"])), None)
        for timeline in history.build_timelines(runs).values()
    )
    entries = [(entry, history.find_previous_run(entry.run, runs)) for entry in latest_entries if entry]
    return Page("label_choice.html", {"entries": entries})


@router.get("/label/rate")
def show_label_form(request: PageRequest) -> Page | str:
    labelling = _load_labelling(request)
    sheet = labelling.sheet
    index = request.get_int("at") - 1 if request["at"] else _find_next_unlabelled(sheet, 0)
    if index is None or not 0 <= index < len(sheet.keys):
        return _build_calibration_url(request)
    key = sheet.keys[index]
    label_count = len(sheet.labels)
    variables: dict[str, object] = {
        "key": key,
        "item_number": index + 1,
        "label_count": label_count,
        "target_count": min(len(sheet.keys), (label_count // _BATCH_SIZE + 1) * _BATCH_SIZE),
        "labelling_query": _get_labelling_query(request),
    }
    if isinstance(labelling, PairLabelling):
        return Page("rate.html", variables | _build_pair_variables(labelling, key))
    return Page("rate.html", variables | _build_output_variables(labelling, key))


@router.post("/label/rate")
def save_label(request: PageRequest) -> Page | str:
    sheet = _load_labelling(request).sheet
    key = request.form.get("key", "")
    if key not in sheet.keys:
        raise ValidationError(f"output `{key}` is not in the label sheet.", hint="Go back, and reload the page.")
    if not sheet.pairs:
        labels_by_choice = {"pass": "pass", "fail": "fail"}
    elif _is_swapped(key):
        labels_by_choice = {"left": "2", "tie": "tie", "right": "1"}
    else:
        labels_by_choice = {"left": "1", "tie": "tie", "right": "2"}
    choice = request.form.get("label", "")
    if choice not in labels_by_choice:
        raise ValidationError(f"`{choice}` is not a label.", hint=f"Choose from: {', '.join(labels_by_choice)}.")
    is_new = key not in sheet.labels
    sheet.save_label(key, labels_by_choice[choice])
    next_index = _find_next_unlabelled(sheet, sheet.keys.index(key))
    completes_batch = is_new and len(sheet.labels) % _BATCH_SIZE == 0
    if next_index is not None and not completes_batch:
        return build_url("label", "rate", **_get_labelling_query(request), at=next_index + 1)
    return save_calibration(request)


@router.post("/label/calibration")
def save_calibration(request: PageRequest) -> Page | str:
    labelling = _load_labelling(request)
    if isinstance(labelling, OutputLabelling):
        labelling.save_calibration()
    return _build_calibration_url(request)


@router.get("/label/calibration")
def show_calibration(request: PageRequest) -> Page:
    labelling = _load_labelling(request)
    sheet = labelling.sheet
    calibration = labelling.compute_calibration()
    disagreement_keys = []
    statistics = None
    if calibration is not None:
        disagreement_keys = [key for key, label in sheet.labels.items() if labelling.get_judge_score(key) != label]
        statistics = {
            "tables": [build_statistics_table(calibration), *build_bias_tables(calibration)],
            "remarks": list_remarks(calibration),
        }
    variables = {
        "labelling": labelling,
        "calibration": calibration,
        "statistics": statistics,
        "disagreement_keys": disagreement_keys[:_MAX_DISAGREEMENTS],
        "total": len(disagreement_keys),
        "path": format_path(sheet.path),
        "labelling_query": _get_labelling_query(request),
    }
    return Page("calibration.html", variables)
