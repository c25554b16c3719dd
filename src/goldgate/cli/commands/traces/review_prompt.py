"""The interactive mode of `goldgate traces review`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from goldgate.cli.console import create_styler, print_error, print_lines, print_notes

if TYPE_CHECKING:
    from goldgate.production.review.promotion import GoldenDraft

_ACTION_PROMPT = "[w]rite the expected output, [e]ditor, [a]ccept the output as correct, [d]ismiss, [s]kip, [q]uit"


def describe_placeholders(subject: str, placeholders: Sequence[str]) -> list[str]:
    """Return a note about the redaction `placeholders` in `subject`, or no note if there are none."""
    if not placeholders:
        return []
    return [f"{subject} contains {', '.join(placeholders)} from redaction. Substitute synthetic values if they matter."]


def print_pending_count() -> None:
    from goldgate.core.values import format_count
    from goldgate.production.review import promotion

    if pending_goldens := promotion.waiting():
        print_lines([f"Saved {format_count(len(pending_goldens), 'review')} for `goldgate traces promote` to release."])


def review_interactively(trace: str | None, filters: dict[str, Any], options: dict[str, Any]) -> None:
    """Prompt for a review of `trace`, or of each ranked trace that matches `filters`.

    `options` are the keyword arguments of `promotion.answer`.
    """
    from goldgate.goldens.operations import locate_set
    from goldgate.production.rendering import render_trace
    from goldgate.production.review import promotion, ranking
    from goldgate.production.storage.lookup import get_trace
    from goldgate.reports.text_layout import format_single_line

    requested_set = options["goldens"]
    settings = options["settings"]
    options = options | {"goldens": promotion.resolve_set_name(requested_set, settings)}
    if trace:
        queue = [(get_trace(trace).key, list[str]())]
    else:
        is_new_set = locate_set(options["goldens"]).latest is None
        result = ranking.rank(goldens=None if is_new_set else requested_set, settings=settings, **filters)
        print_notes(result.notes)
        queue = [(ranked.key, [reason.text for reason in ranked.reasons]) for ranked in result.traces]
    styler = create_styler()
    try:
        for number, (trace_key, reasons) in enumerate(queue, 1):
            heading = format_single_line(f"{number} of {len(queue)}  {'; '.join(reasons)}", 500)
            print_lines(["", styler(heading, "yellow")])
            print_lines(render_trace(get_trace(trace_key), styler))
            if not _review_trace(trace_key, options):
                break
    finally:
        print_lines([""] if queue else ["Nothing to review."])
        print_pending_count()


def _review_trace(trace_key: int, options: dict[str, Any]) -> bool:
    """Prompt until the trace is reviewed, dismissed or skipped. Return False if the reviewer quits."""
    from goldgate.core.errors import GoldgateError
    from goldgate.production.rendering import render_section
    from goldgate.production.review import promotion

    draft = promotion.build_draft(trace_key, goldens=options["goldens"], settings=options["settings"])
    print_lines(render_section(f"Input of the golden in {draft.goldens}", draft.input, create_styler()))
    print_notes(describe_placeholders("its input", draft.placeholders))
    actions = click.Choice("weadsq", case_sensitive=False)
    while True:
        action: str = click.prompt(_ACTION_PROMPT, "s", type=actions, show_choices=False)
        if action == "d":
            promotion.dismiss(trace_key)
        if action not in "wea":
            return action != "q"
        try:
            _prompt_for_golden(trace_key, action, draft, options)
        except GoldgateError as error:
            print_error(f"error: {error}")
        else:
            return True


def _prompt_for_golden(trace_key: int, action: str, draft: GoldenDraft, options: dict[str, Any]) -> None:
    """Prompt for the fields that `draft` and `options` do not supply, and save the pending golden."""
    from goldgate.production.review import promotion
    from goldgate.reports.text_layout import format_single_line

    entered: dict[str, Any] = {"accept": action == "a", "expected": None}
    if action != "a":
        entered["expected"] = click.edit("") if action == "e" else click.prompt("Expected output")
    missing_names = [name for name in draft.lacking if name not in options["variables"]]
    entered["variables"] = options["variables"] | {
        name: click.prompt(f"Value of {format_single_line(name)}") for name in missing_names
    }
    if draft.categories and not options["category"]:
        categories = format_single_line(", ".join(draft.categories))
        entered["category"] = click.prompt(f"Category ({categories})", "", show_default=False)
    pending_golden = promotion.answer(trace_key, **options | entered)
    new_placeholders = [name for name in pending_golden.placeholders if name not in draft.placeholders]
    print_notes(describe_placeholders("its expected output", new_placeholders))
