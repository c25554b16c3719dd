"""The writers of run reports, by file extension. Plugins add extensions through `goldgate.exporters`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from goldgate.core.directories import format_path
from goldgate.core.errors import GoldgateError
from goldgate.core.plugins import list_plugin_names, load_plugin, reject_builtin_names
from goldgate.reports import terminal
from goldgate.reports.exporters.csv_run import write_csv
from goldgate.reports.exporters.json_run import write_json, write_json_lines
from goldgate.reports.exporters.junit import write_junit
from goldgate.reports.text_layout import Styler
from goldgate.results.store.runs import StoredRun
from goldgate.results.summary import Summary


def write_text(run: StoredRun, summary: Summary, file: BinaryIO) -> None:
    file.writelines(f"{line}\n".encode() for line in terminal.render_report(run, summary, Styler(), failures=None))


def write_html(run: StoredRun, summary: Summary, file: BinaryIO) -> None:
    from goldgate.reports.html.documents import write_run

    write_run(run, summary, file)


type RunWriter = Callable[[StoredRun, Summary, BinaryIO], None]
WRITERS: dict[str, RunWriter] = {"json": write_json, "jsonl": write_json_lines, "csv": write_csv, "xml": write_junit}
WRITERS |= {"html": write_html, "txt": write_text, "yaml": write_json, "yml": write_json}  # JSON is YAML


def validate_export_path(path: Path) -> None:
    """Raise `GoldgateError` unless `path` has an exporter and is writable, so that a run fails before paid calls."""
    reject_builtin_names("exporters", WRITERS)
    extension = get_extension(path)
    if extension in list_plugin_names("exporters"):
        load_plugin("exporters", extension)
    elif extension not in WRITERS:
        extensions = ", ".join(f".{name}" for name in [*WRITERS, *list_plugin_names("exporters")])
        raise GoldgateError(f"{format_path(path)}: a report's name must end in one of {extensions}.")
    directory = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not directory.is_dir() or not os.access(directory, os.W_OK):
        raise GoldgateError(f"{format_path(path)}: cannot be written.", hint="Choose a file in a writable directory.")


def get_extension(path: Path) -> str:
    return path.suffix.lower().removeprefix(".")
