"""Templates, style and script that the dashboard and the HTML reports share. Every value is escaped as text."""

import re
import shlex
from datetime import datetime
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from goldgate.core import VERSION
from goldgate.core.directories import format_path
from goldgate.core.outcome import get_trial_flag
from goldgate.core.values import dump_json, format_count, to_text, truncate_text
from goldgate.reports import diffs, terminal, text_layout
from goldgate.reports.html import charts, trials
from goldgate.reports.version_totals import build_version_blocks
from goldgate.results.summary import build_status_counts, compute_run_verdict

STATIC = Path(__file__).with_name("static")


def _format_value(value: Any, indent: int = 2) -> str:
    if isinstance(value, dict | list):
        return dump_json(value, indent)
    return "" if value is None else to_text(value)


def _format_prose(text: str) -> Markup:
    """Escape one of Goldgate's own messages, and mark up names between backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _format_variant_label(label: str, limit: int = 60) -> str:
    """Truncate `label`, keeping only the file name of a script path."""
    return truncate_text(re.sub(r"file://(\S*/)?", "", label), limit)


def _format_timestamp(timestamp: str) -> str:
    return datetime.fromisoformat(timestamp).astimezone().strftime("%Y-%m-%d %H:%M")


environment = Environment(
    loader=PackageLoader(__name__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
environment.filters |= {
    "clip": truncate_text,
    "count": format_count,
    "dollars": text_layout.format_dollars,
    "duration": text_layout.format_duration,
    "type_name": lambda value: type(value).__name__,
    "label": _format_variant_label,
    "number": "{:,}".format,
    "percent": text_layout.format_percent,
    "prose": _format_prose,
    "score": text_layout.format_score,
    "shell": shlex.quote,
    "shown": format_path,
    "text": _format_value,
    "when": _format_timestamp,
}
environment.globals |= {
    "VERSION": VERSION,
    "charts": charts,
    "diffs": diffs,
    "get_trial_flag": get_trial_flag,
    "case_input": text_layout.format_case_input,
    "input_text": text_layout.format_variables,
    "tally": build_status_counts,
    "terminal": terminal,
    "trials": trials,
    "compute_run_verdict": compute_run_verdict,
    "build_version_blocks": build_version_blocks,
    "zip": zip,
}
