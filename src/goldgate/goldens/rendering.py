"""Renders goldens, their changes and a set's health as report blocks."""

from collections.abc import Sequence

from goldgate.core.values import format_count, to_text
from goldgate.goldens.changes import GoldenChanges, format_ids
from goldgate.goldens.golden import Golden
from goldgate.goldens.health import Health
from goldgate.reports.blocks import Block, Diff, Heading, Lines, Table
from goldgate.reports.text_layout import format_percent


def build_golden_table(goldens: Sequence[Golden]) -> Table:
    rows = (
        [
            golden.golden_id,
            golden.category or "",
            golden.difficulty or "",
            "" if golden.is_active else "retired",
            to_text(golden.input),
            to_text(golden.expected_output),
        ]
        for golden in goldens
    )
    return Table([["Id", "Category", "Difficulty", "", "Input", "Expected output"], *rows], text_column_count=6)


def render_changes(changes: GoldenChanges) -> list[Block]:
    blocks: list[Block] = []
    for title, golden_ids in (("Added", changes.added), ("Retired", changes.retired)):
        if golden_ids:
            blocks += [Heading(f"{title}: {format_count(len(golden_ids), 'golden')}"), Lines(golden_ids)]
    if changes.changed:
        blocks.append(Heading(f"Changed: {format_count(len(changes.changed), 'golden')}"))
    for name, fields in changes.changed.items():
        blocks += [Diff(f"{name}: {field}", to_text(old), to_text(new)) for field, (old, new) in fields.items()]
    return blocks or [Heading("No changes.")]


def render_health(name: str, health: Health) -> list[Block]:
    rows = (
        [
            category.name,
            f"{category.goldens:,}",
            f"{category.edge_cases:,}",
            f"{category.smallest_drop * 100:.1f} points",
        ]
        for category in health.categories
    )
    sources = ", ".join(f"{format_percent(share)} {source}" for source, share in health.sources.items() if share)
    latest_run_text = ""
    if health.latest_pass_rate is not None:
        latest_run_text = f"; the latest complete run passed {format_percent(health.latest_pass_rate)}"
    concerns = [
        f"{concern.message} {format_ids(concern.goldens, 12)}" if concern.goldens else concern.message
        for concern in health.concerns
    ]
    return [
        Heading(f"{name}: {format_count(health.goldens, 'golden')}, and {health.retired:,} retired"),
        Table([["Category", "Goldens", "Edge cases", "Smallest drop"], *rows]),
        Lines([f"Sources: {sources}.", f"Used in {format_count(health.runs, 'stored run')}{latest_run_text}."]),
        Heading(format_count(len(concerns), "concern"), "yellow" if concerns else "green"),
        Lines(concerns),
    ]
