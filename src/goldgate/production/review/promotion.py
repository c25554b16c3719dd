"""Records the reviews of traces, and releases the reviewed traces as a new version of a golden set."""

import getpass
import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from goldgate.core.directories import StrPath
from goldgate.core.errors import GoldgateError, StoreError, format_suggestion
from goldgate.core.group_names import DIFFICULTIES, GroupNames
from goldgate.core.hashing import compute_hash
from goldgate.core.values import encode, format_count, is_number, iter_strings, map_leaves, parse_json_or_text, to_json
from goldgate.formats.tool_calls import parse_tool_calls
from goldgate.goldens import operations
from goldgate.goldens.golden import Golden
from goldgate.production.capture.redaction import PLACEHOLDER
from goldgate.production.settings import SETTINGS_FILE, ProductionSettings, load_settings
from goldgate.production.storage.lookup import TraceRef, resolve_trace
from goldgate.production.storage.pending_goldens import load_pending_goldens, save_pending_golden, save_review
from goldgate.production.storage.queries import StoredTrace
from goldgate.production.storage.store import TraceStore
from goldgate.production.trace import Trace
from goldgate.production.trace_inputs import (
    UserInput,
    extract_chat,
    extract_user_input,
    get_fallback_variables,
    parse_input_templates,
    resolve_variables,
)
from goldgate.results.store.file_lock import RunLock

PROMOTED_FILE = "promoted.jsonl"


class AlreadyPromotedError(GoldgateError):
    """The trace is already a golden, so any change must be made in its set."""


class GoldenDraft(Struct, frozen=True):
    """A trace's input in the form that a set's goldens have."""

    goldens: str
    input: Any
    lacking: list[str]
    """Variables that every golden of the set has, and that the reviewer must supply."""
    placeholders: list[str]
    categories: list[str]


class PendingGolden(Struct, frozen=True):
    """A reviewed trace that is pending release. `golden` is its row in the set."""

    key: int
    goldens: str
    golden: dict[str, Any]
    placeholders: list[str]
    """Those that redaction left in the input or the expected output."""


class PromotionResult(Struct, frozen=True):
    """`version` is None if there was nothing to add. `skipped` has the reason for each golden id."""

    goldens: str
    version: str | None
    added: list[str]
    skipped: dict[str, str]
    placeholders: dict[str, list[str]]


def resolve_set_name(goldens: str | None, settings: ProductionSettings) -> str:
    """Return the target set, which may be new: `goldens`, the set in `settings`, or the project's only set."""
    if name := goldens or settings.review.goldens:
        return operations.locate_set(name.partition("@")[0]).cli_name
    set_names = [golden_set.cli_name for golden_set in operations.list_sets()]
    if len(set_names) == 1:
        return set_names[0]
    hint = f"There are {', '.join(set_names)}." if set_names else "A new name starts a set."
    raise GoldgateError(f"name the golden set, with --set or as `review.goldens` in {SETTINGS_FILE}.", hint=hint)


def _load_released_goldens(name: str) -> list[Golden]:
    golden_set = operations.locate_set(name)
    return golden_set.read_release(golden_set.latest)


def _require_content(stored: StoredTrace) -> Trace:
    if stored.trace is None:
        raise GoldgateError(f"only the measurements of trace `{stored.measurement.id}` are kept, so it has no input.")
    return stored.trace


def _find_placeholders(*values: Any) -> list[str]:
    return sorted({match[0] for text in iter_strings(values) for match in PLACEHOLDER.finditer(text)})


def _fit_input_to_set(
    user_input: UserInput, trace: Trace, goldens: Sequence[Golden], overrides: Mapping[str, Any]
) -> tuple[Any, list[str]]:
    """Return the input in the format of `goldens` with the reviewer's `overrides`, and the variables that it lacks."""
    variable_lists = [list(golden.input) if isinstance(golden.input, dict) else ["input"] for golden in goldens]
    variable_lists = variable_lists or [list(user_input) if isinstance(user_input, dict) and user_input else ["input"]]
    known_names = list(dict.fromkeys(name for variable_names in variable_lists for name in variable_names))
    required_names = [name for name in known_names if all(name in variable_names for variable_names in variable_lists)]
    if unknown := next((name for name in overrides if name not in known_names), None):
        raise GoldgateError(
            f"the set's goldens have no variable `{unknown}`.", hint=format_suggestion(unknown, known_names)
        )
    metadata = {name: value for name, value in get_fallback_variables(trace).items() if name in known_names}
    values = (
        metadata
        | resolve_variables(user_input, metadata, [name for name in required_names if name not in overrides])
        | dict(overrides)
    )
    values = {name: values[name] for name in known_names if values.get(name) not in (None, "")}
    missing_names = (
        [name for name in required_names if name not in values] if required_names or values else known_names[:1]
    )
    is_plain = known_names == ["input"] and not any(isinstance(golden.input, dict) for golden in goldens)
    return values.get("input", "") if is_plain else values, missing_names


def _build_draft(
    trace: Trace, name: str, goldens: Sequence[Golden], *, overrides: Mapping[str, Any], settings: ProductionSettings
) -> GoldenDraft:
    user_input = extract_user_input(trace.input, parse_input_templates(settings.input_template))
    if goldens and all(isinstance(golden.input, list) for golden in goldens):  # a set of complete chats
        chat = extract_chat(trace.input)
        user_input = {"input": chat} if chat else user_input
    golden_input, missing_names = _fit_input_to_set(user_input, trace, goldens, overrides)
    categories = sorted({golden.category for golden in goldens if golden.category})
    return GoldenDraft(
        goldens=name,
        input=golden_input,
        lacking=missing_names,
        placeholders=_find_placeholders(golden_input),
        categories=categories,
    )


def build_draft(
    trace: TraceRef,
    *,
    goldens: str | None = None,
    settings: ProductionSettings | None = None,
    home: StrPath | None = None,
) -> GoldenDraft:
    """Return the golden that `trace` would become, for a reviewer to complete."""
    settings = settings or load_settings()
    name = resolve_set_name(goldens, settings)
    with TraceStore(home, create=False) as store:
        active_goldens = [golden for golden in _load_released_goldens(name) if golden.is_active]
        return _build_draft(
            _require_content(resolve_trace(store, trace)), name, active_goldens, overrides={}, settings=settings
        )


def _resolve_expected_output(value: Any, trace: Trace, goldens: Sequence[Golden], *, accept: bool) -> Any:
    """Return the expected output. Text is parsed as JSON if `goldens` have expected outputs of that JSON type."""
    if accept and value is not None:
        raise GoldgateError("give an expected answer or accept the production output, not both.")
    if accept and (trace.error or trace.output in (None, "")):
        raise GoldgateError(f"trace `{trace.id}` has no output to accept.", hint="Write the expected answer.")
    expected = trace.output if accept else to_json(value)
    if not isinstance(expected, str):
        return expected
    json_types = {_get_json_type(golden.expected_output) for golden in goldens} or {dict, list}
    parsed = parse_json_or_text(expected)
    return parsed if _get_json_type(parsed) in json_types - {str, type(None)} else expected.strip() or None


def _get_json_type(value: Any) -> type:
    return float if is_number(value) else type(value)


def _detect_reviewer() -> str:
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(["git", "config", "user.name"], text=True, timeout=5).strip()
    with suppress(OSError, KeyError):
        return getpass.getuser()
    raise GoldgateError("the reviewer's name is unknown.", hint="Give it with --reviewer.")


def _format_iso_time(seconds: float | None = None) -> str:
    value = datetime.now(UTC) if seconds is None else datetime.fromtimestamp(seconds, UTC)
    return value.strftime("%Y-%m-%dT%H:%M:%SZ")


def _build_provenance(trace: Trace, reviewer: str | None, *, accepted: bool) -> dict[str, Any]:
    return {
        "source": "production",
        "labelled_by": (reviewer or "").strip() or _detect_reviewer(),
        "labelled_at": _format_iso_time(),
        "expected_from": "the production output, accepted" if accepted else "the reviewer",
        "trace": {"id": trace.id, "time": _format_iso_time(trace.timestamp), "app": trace.app, "model": trace.model},
    }


def answer(
    trace: TraceRef,
    expected: Any = None,
    *,
    accept: bool = False,
    tool_calls: Sequence[Any] | None = None,
    goldens: str | None = None,
    variables: Mapping[str, Any] | None = None,
    category: str | None = None,
    difficulty: str | None = None,
    reviewer: str | None = None,
    settings: ProductionSettings | None = None,
    home: StrPath | None = None,
) -> PendingGolden:
    """Record the expected output of `trace`, for `promote` to release. A second call replaces the first.

    `accept` states that the reviewer has read the production output and found it correct. `variables` replace or supply
    parts of the input, which is the variable `input` in a set of plain texts.
    """
    settings = settings or load_settings()
    name = resolve_set_name(goldens, settings)
    difficulty = GroupNames(DIFFICULTIES)(difficulty or None)
    if difficulty not in (None, *DIFFICULTIES):
        raise GoldgateError(
            f"`{difficulty}` is not a difficulty.", hint=format_suggestion(difficulty or "", DIFFICULTIES)
        )
    expected_calls = None if tool_calls is None else to_json(tool_calls)
    if expected_calls is not None and len(parse_tool_calls(expected_calls)) != len(expected_calls):
        raise GoldgateError("each expected tool call is a name, or {name, arguments}.")
    with TraceStore(home, create=False) as store:
        stored = resolve_trace(store, trace)
        content = _require_content(stored)
        released_goldens = _load_released_goldens(name)
        golden_id = f"trace-{compute_hash(content.app, content.id)[:10]}"
        if any(golden.golden_id == golden_id for golden in released_goldens):
            hint = f"To change it, edit `{golden_id}` in the set's {PROMOTED_FILE}."
            raise AlreadyPromotedError(f"trace `{content.id}` is in `{name}` already.", hint=hint)
        active_goldens = [golden for golden in released_goldens if golden.is_active]
        golden_draft = _build_draft(content, name, active_goldens, overrides=variables or {}, settings=settings)
        if golden_draft.lacking:
            flags = " ".join(f"--var {variable}=VALUE" for variable in golden_draft.lacking)
            raise GoldgateError(
                f"trace `{content.id}` lacks variables that the goldens of `{name}` have.", hint=f"Add {flags}."
            )
        expected = _resolve_expected_output(expected, content, active_goldens, accept=accept)
        if expected is None and expected_calls is None:
            raise GoldgateError(
                "a golden needs an expected answer.", hint="Write one, or accept the output if it is right."
            )
        row = {
            "golden_id": golden_id,
            "category": GroupNames(golden_draft.categories)(category or None),
            "difficulty": difficulty,
            "input": golden_draft.input,
            "expected_output": expected,
            "expected_tool_calls": expected_calls,
            "metadata": _build_provenance(content, reviewer, accepted=accept),
        }
        row = {field: value for field, value in row.items() if value is not None}
        pending = PendingGolden(stored.key, name, row, _find_placeholders(golden_draft.input, expected))
        # A set's name depends on the current directory, and its path relative to the store does not.
        set_path = os.path.relpath(operations.locate_set(name).directory, store.home.resolve())
        save_pending_golden(store, stored.key, set_path, encode(pending))
    return pending


def dismiss(trace: TraceRef, *, home: StrPath | None = None) -> None:
    """Remove `trace` from the review queue, and delete its pending golden."""
    with TraceStore(home, create=False) as store:
        stored = resolve_trace(store, trace)
        _require_content(stored)
        if stored.review == "promoted":
            raise GoldgateError(
                f"trace `{stored.measurement.id}` is a golden now.", hint=f"Retire it in the set's {PROMOTED_FILE}."
            )
        save_review(store, stored.key, "dismissed")


def reopen(trace: TraceRef, *, home: StrPath | None = None) -> None:
    """Undo a dismissal, or an answer that has not been released."""
    with TraceStore(home, create=False) as store:
        save_review(store, resolve_trace(store, trace).key, None)


def waiting(*, home: StrPath | None = None) -> list[PendingGolden]:
    """Return the pending goldens that `promote` would release."""
    with TraceStore(home, create=False) as store:
        return _load_pending(store)


def _load_pending(store: TraceStore) -> list[PendingGolden]:
    rows = load_pending_goldens(store)
    home = store.home.resolve()
    set_names = {path: operations.locate_set(os.path.normpath(home / path)).cli_name for path in dict(rows)}
    return [replace(msgspec.json.decode(body, type=PendingGolden), goldens=set_names[path]) for path, body in rows]


def promote(
    goldens: str | None = None, *, note: str | None = None, home: StrPath | None = None
) -> list[PromotionResult]:
    """Release the pending goldens of the set `goldens`, or of every set, as a new version. No trace is added twice."""
    selected_name = goldens and operations.locate_set(goldens).cli_name
    with TraceStore(home) as store:
        lock = RunLock(store.home, "promotion")
        if not lock.acquire(timeout=60):
            raise StoreError("another process is promoting traces.", hint="Wait for it, or stop it.")
        try:
            pending_goldens = [
                pending for pending in _load_pending(store) if not selected_name or pending.goldens == selected_name
            ]
            names = sorted({pending.goldens for pending in pending_goldens})
            results = []
            for name in names:
                with operations.locate_set(name).lock(for_writing=True):
                    results.append(
                        _release_pending(
                            store, name, [pending for pending in pending_goldens if pending.goldens == name], note
                        )
                    )
            return results
        finally:
            lock.release()


def _release_pending(
    store: TraceStore, name: str, pending_goldens: Sequence[PendingGolden], note: str | None
) -> PromotionResult:
    """Release the set `name`. Review statuses change last, so the next promotion completes an interrupted one."""
    released_goldens = _load_released_goldens(name)
    released_ids = {golden.golden_id for golden in released_goldens}
    ids_by_input = {
        _hash_normalized_input(golden.input): golden.golden_id for golden in released_goldens if golden.is_active
    }
    added: list[PendingGolden] = []
    skipped: dict[str, str] = {}
    for pending in pending_goldens:
        golden_id = pending.golden["golden_id"]
        if golden_id in released_ids:
            skipped[golden_id] = f"it is in the set already. To change it, edit {PROMOTED_FILE} there"
            continue
        first_id = ids_by_input.setdefault(_hash_normalized_input(pending.golden["input"]), golden_id)
        if first_id == golden_id:
            added.append(pending)
        else:
            skipped[golden_id] = f"`{first_id}` has the same input. To change its expected output, edit that golden"
    version = None
    if added:
        note = note or f"Promoted {format_count(len(added), 'production trace')}"
        release, _ = operations.append_records(name, PROMOTED_FILE, [pending.golden for pending in added], note=note)
        version = release.version
    with store.transaction():
        for pending in pending_goldens:
            save_review(store, pending.key, "promoted")
    return PromotionResult(
        goldens=name,
        version=version,
        added=[pending.golden["golden_id"] for pending in added],
        skipped=skipped,
        placeholders={pending.golden["golden_id"]: pending.placeholders for pending in added if pending.placeholders},
    )


def _hash_normalized_input(user_input: Any) -> str:
    return compute_hash(
        map_leaves(user_input, lambda leaf: " ".join(leaf.casefold().split()) if isinstance(leaf, str) else leaf)
    )
