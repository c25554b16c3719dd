"""Golden sets: their cases, versions and health, and the forms that edit them."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from goldgate.core.errors import GoldgateError, ValidationError
from goldgate.core.group_names import DIFFICULTIES
from goldgate.core.values import format_count, to_text
from goldgate.goldens import operations
from goldgate.goldens.changes import compute_changes
from goldgate.goldens.golden import Golden
from goldgate.goldens.golden_set import GoldenSet
from goldgate.goldens.rendering import render_health
from goldgate.server.dashboard import golden_form
from goldgate.server.dashboard.golden_sets import (
    assess_health,
    compute_unreleased_changes,
    find_project_sets,
    read_goldens,
)
from goldgate.server.dashboard.page import NotFoundError, Page, PageRequest, Router, build_url

router = Router()
_PAGE_SIZE = 50


def _get_requested_set(request: PageRequest) -> GoldenSet:
    set_key = request.path_params["set"]
    golden_set = find_project_sets(request.store).get(set_key)
    if golden_set is None:
        raise NotFoundError(f"this project has no golden set `{set_key}`.")
    return golden_set


def _build_page(template: str, request: PageRequest, golden_set: GoldenSet, variables: Mapping[str, object]) -> Page:
    """Return a page whose `template` extends `golden_page.html`."""
    set_variables = {
        "golden_set": golden_set,
        "set_key": request.path_params["set"],
        "unreleased": compute_unreleased_changes(golden_set),
    }
    return Page(template, {**set_variables, **variables})


@router.get("/goldens")
def list_sets(request: PageRequest) -> Page | str:
    golden_sets = find_project_sets(request.store)
    if len(golden_sets) == 1:
        return build_url("goldens", *golden_sets)
    return Page("golden_sets.html", {"golden_sets": golden_sets})


def _matches_filters(golden: Golden, request: PageRequest) -> bool:
    searchable: Iterable[object] = golden.golden_id, golden.input, golden.expected_output, golden.metadata
    return (
        request["category"] in ("", golden.category)
        and request["difficulty"] in ("", golden.difficulty)
        and request["state"] in ("", "active" if golden.is_active else "inactive")
        and (not request["tag"] or request["tag"] in golden_form.get_tags(golden))
        and (not request["q"] or any(request["q"].casefold() in to_text(value).casefold() for value in searchable))
    )


@router.get("/goldens/{set}")
def list_goldens(request: PageRequest) -> Page:
    golden_set = _get_requested_set(request)
    goldens = read_goldens(golden_set, golden_set.get_release(request["version"]) if request["version"] else None)
    matches = [golden for golden in goldens if _matches_filters(golden, request)]
    choices = {
        "category": sorted({golden.category for golden in goldens if golden.category}),
        "difficulty": DIFFICULTIES,
        "tag": sorted({tag for golden in goldens for tag in golden_form.get_tags(golden)}),
    }
    page_slice = request.get_page_slice(_PAGE_SIZE)
    variables = {
        "goldens": matches[page_slice],
        "page_slice": page_slice,
        "total": len(matches),
        "choices": choices,
        "get_tags": golden_form.get_tags,
    }
    return _build_page("golden_set.html", request, golden_set, variables)


@router.get("/goldens/{set}/versions")
def show_versions(request: PageRequest) -> Page:
    """Show a diff. The default is the unreleased changes if there are any, else those of the newest version."""
    golden_set = _get_requested_set(request)
    releases = golden_set.manifest.versions
    new = None
    if request["new"]:
        new = golden_set.get_release(request["new"])
    elif not compute_unreleased_changes(golden_set):
        new = golden_set.latest
    earlier_releases = releases[: releases.index(new)] if new else releases
    old = None
    if request["old"]:
        old = golden_set.get_release(request["old"])
    elif earlier_releases:
        old = earlier_releases[-1]
    changes = compute_changes(read_goldens(golden_set, old) if old else [], read_goldens(golden_set, new))
    rows = [
        *(("changed", golden_id) for golden_id in changes.changed),
        *(("retired", golden_id) for golden_id in changes.retired),
        *(("added", golden_id) for golden_id in changes.added),
    ]
    page_slice = request.get_page_slice(_PAGE_SIZE)
    variables = {"old": old, "new": new, "changes": changes, "rows": rows, "page_slice": page_slice}
    return _build_page("golden_versions.html", request, golden_set, variables)


@router.get("/goldens/{set}/health")
def show_health(request: PageRequest) -> Page:
    golden_set = _get_requested_set(request)
    release = golden_set.get_release(request["version"])
    health = assess_health(request.store, golden_set, release, read_goldens(golden_set, release))
    blocks = render_health(f"{golden_set.name}@{release.version}", health)[:3]
    return _build_page("golden_health.html", request, golden_set, {"health": health, "report": blocks})


def _find_golden(golden_set: GoldenSet, golden_id: str) -> Golden | None:
    return next((golden for golden in read_goldens(golden_set) if golden.golden_id == golden_id), None)


def _build_form_page(request: PageRequest, golden_set: GoldenSet, fields: dict[str, str], error: str = "") -> Page:
    variables = {
        "fields": fields,
        "error": error,
        "categories": sorted({golden.category for golden in read_goldens(golden_set) if golden.category}),
        "difficulties": DIFFICULTIES,
        "golden": _find_golden(golden_set, request["id"]),
    }
    page = _build_page("golden.html", request, golden_set, variables)
    return Page(page.template, page.variables, status=400) if error else page


@router.get("/goldens/{set}/case")
def show_golden_form(request: PageRequest) -> Page:
    """Show the form for the golden in the query parameter `id`, or for a new golden if that is absent."""
    golden_set = _get_requested_set(request)
    golden = _find_golden(golden_set, request["id"])
    if golden is None and request["id"]:
        raise NotFoundError(f"`{golden_set.name}` has no golden `{request['id']}`.")
    fields = golden_form.build_fields(golden or golden_form.create_blank_golden(read_goldens(golden_set)))
    return _build_form_page(request, golden_set, fields)


def _release_goldens(request: PageRequest, golden_set: GoldenSet, goldens: list[Golden], default_note: str) -> str:
    """Release a version with the edited `goldens`, and return the URL of its diff."""
    # The goldens were read under the write lock, so there is nothing to merge.
    goldens = [replace(golden, version="") for golden in goldens]
    note = request.form.get("note", "").strip() or default_note
    release, _ = operations.revise(str(golden_set.directory), goldens, note=note)
    return build_url("goldens", request.path_params["set"], "versions", new=release.version)


@router.post("/goldens/{set}/case")
def submit_golden_form(request: PageRequest) -> Page | str:
    golden_set = _get_requested_set(request)
    with golden_set.lock(for_writing=True):
        return _save_golden(request, golden_set)


def _save_golden(request: PageRequest, golden_set: GoldenSet) -> Page | str:
    fields = dict(request.form)
    original = _find_golden(golden_set, request["id"])
    try:
        if request["id"] and (original is None or fields.get("seen") != golden_form.build_fields(original)["seen"]):
            raise ValidationError(
                "this golden has changed since you opened it.", hint="Open it in a new tab, and repeat your edit there."
            )
        golden = golden_form.parse_golden(fields, original)
        if original is None and _find_golden(golden_set, golden.golden_id):
            raise ValidationError(f"the set already has a golden `{golden.golden_id}`.", hint="Choose another id.")
        return _release_goldens(request, golden_set, [golden], f"{'Correct' if original else 'Add'} {golden.golden_id}")
    except (GoldgateError, ValidationError) as error:  # Show the form again with the submitted values.
        blank_fields = golden_form.build_fields(golden_form.create_blank_golden())
        return _build_form_page(request, golden_set, blank_fields | fields, str(error))


@router.post("/goldens/{set}")
def submit_bulk_action(request: PageRequest) -> str:
    golden_set = _get_requested_set(request)
    with golden_set.lock(for_writing=True):
        return _apply_action(request, golden_set)


def _apply_action(request: PageRequest, golden_set: GoldenSet) -> str:
    action = request.form.get("action")
    if action == "release":
        release, _ = operations.bump(str(golden_set.directory), note=request.form.get("note", "").strip() or None)
        return build_url("goldens", request.path_params["set"], "versions", new=release.version)
    selected_ids = set(request.form.getall("id", []))
    goldens = [golden for golden in read_goldens(golden_set) if golden.golden_id in selected_ids]
    if not goldens:
        raise ValidationError("no golden is selected.", hint="Go back, and select at least one.")
    golden_count = format_count(len(goldens), "golden")
    if action in ("accept", "retire"):
        goldens = [replace(golden, is_active=action == "accept") for golden in goldens]
        return _release_goldens(request, golden_set, goldens, f"{action.capitalize()} {golden_count}")
    tag = request.form.get("tag", "").strip()
    if not tag:
        raise ValidationError("the tag is empty.", hint="Go back, and enter a tag.")
    goldens = [golden_form.replace_tags(golden, [*golden_form.get_tags(golden), tag]) for golden in goldens]
    return _release_goldens(request, golden_set, goldens, f"Tag {golden_count} as {tag}")
