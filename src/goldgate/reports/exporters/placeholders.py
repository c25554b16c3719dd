"""Recognizes Goldgate's report files, and replaces one with a placeholder that cannot be read as a pass."""

import os
import re
from pathlib import Path

from goldgate.core.plugins import has_plugin
from goldgate.core.values import encode
from goldgate.formats.writing import open_atomic_writer
from goldgate.reports.exporters.junit import format_run_error

_MESSAGE = "NO VERDICT: the Goldgate command that writes this report did not finish. See its log."
_JSON_PLACEHOLDER = encode({"goldgate": "unfinished", "verdict": "incomplete", "error": _MESSAGE}).decode()
_PLACEHOLDERS = {
    ".xml": (
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        f'<testsuites name="goldgate" tests="1" failures="0" errors="1">{format_run_error(_MESSAGE)}</testsuites>'
    ),
    ".html": f'<!doctype html><html lang="en" data-report="unfinished"><title>No verdict</title><p>{_MESSAGE}</html>',
    ".csv": f"status,reason\nnot_run,{_MESSAGE}",
    ".txt": _MESSAGE,
    **dict.fromkeys((".json", ".jsonl", ".yaml", ".yml"), _JSON_PLACEHOLDER),
}
_VERDICT_REASON = {
    "verdict": "inconclusive",
    "message": "The gate did not finish.",
    "remedy": "See its log.",
    "cases": [],
}
UNFINISHED_VERDICT = {"verdict": "inconclusive", "reasons": [_VERDICT_REASON], "baseline": None, "candidate": ""}
"""A `Comparison` as JSON data. `regression.verdict_files.UNFINISHED` is decoded from it."""
_VERDICT_PLACEHOLDERS = {
    ".json": encode(UNFINISHED_VERDICT).decode(),
    ".md": f"### INCONCLUSIVE\n\n- {_VERDICT_REASON['message']} {_VERDICT_REASON['remedy']}",
}
VERDICT_PREFIX = re.compile(rb'### (PASS|REGRESSION|INCONCLUSIVE)|\{"verdict":')
_RUN_PREFIX = re.compile(
    rb'\{\s*"evalId":|\{"testIdx":|\{"goldgate":"unfinished"'
    rb"|(<\?xml[^>]*>\s*)?<testsuites\b"
    rb'|<!doctype html><html lang="en" data-report='
    rb"|\xef\xbb\xbfsuite,id,description,category,difficulty,provider,prompt,repeat,status,"
)
_TEXT_CONCLUSION = re.compile(rb"^(PASSED|FAILED|NO VERDICT)  [\d,]+ passed", re.MULTILINE)
_SAMPLE_BYTES = 4096


def _read_sample(path: Path, *, from_end: bool = False) -> bytes:
    """Return no bytes unless `path` is a readable regular file."""
    if not path.is_file() or not os.access(path, os.R_OK):
        return b""
    with path.open("rb") as file:
        if from_end:
            file.seek(max(0, path.stat().st_size - _SAMPLE_BYTES))
        return file.read(_SAMPLE_BYTES)


def is_report(path: Path) -> bool:
    """Return whether the file's content is a run report or a verdict.

    The content of a plugin's format cannot be recognized, so any file with a plugin's extension counts as a report.
    """
    suffix = path.suffix.lower()
    if suffix == ".txt":
        return bool(_TEXT_CONCLUSION.search(_read_sample(path, from_end=True)))
    prefix = _read_sample(path)
    if suffix in (".md", ".json") and VERDICT_PREFIX.match(prefix):
        return True
    if suffix in _PLACEHOLDERS:
        return bool(_RUN_PREFIX.match(prefix))
    return bool(prefix) and has_plugin("exporters", suffix.removeprefix("."))


def write_placeholder(path: Path) -> None:
    """Replace the report at `path`. Unlike deletion, this keeps its mode and symlinks, and fails a JUnit consumer."""
    is_verdict = VERDICT_PREFIX.match(_read_sample(path))
    placeholders = _VERDICT_PLACEHOLDERS if is_verdict else _PLACEHOLDERS
    with open_atomic_writer(path) as file:
        file.write(f"{placeholders.get(path.suffix.lower(), _MESSAGE)}\n".encode())
