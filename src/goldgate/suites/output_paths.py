"""The report paths and data files that a suite names, read even from a suite that does not load."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from goldgate.core.errors import GoldgateError, ValidationError
from goldgate.runtime.context import RunContext
from goldgate.runtime.templates import fill_env
from goldgate.suites.document import load_environment, read_suite
from goldgate.suites.schema import SuiteSpec, enumerate_items

_MAX_SCANNED_CHARACTERS = 16 * 2**20
_VALUE = r"""["']?[ \t]*:[ \t]*(\[[^\]]{0,4096}\]|"[^"\n]*"|(?:\s*\n[ \t]*- .*)+|.*)"""
_OUTPUT_PATH = re.compile(rf"""(?:^'?|"|\{{)outputPath{_VALUE}""", re.MULTILINE)
_COMMAND_LINE_OUTPUT = re.compile(rf"""commandLineOptions["']?:(?:.|\n[ \t]){{0,4096}}?\boutput{_VALUE}""")
_NON_DATA_BLOCK = re.compile(r"^(?:env|description):.*(?:\n[ \t].*)*", re.MULTILINE)
_SCALAR = re.compile(r""""([^"]*)"|'([^']*)'|((?:\{\{.*?\}\}|[^\s,\[\]{}])+)""")
_COMMENT = re.compile(r"(?:^|\s)#.*", re.MULTILINE)
_DATA_FILE = re.compile(r"""(?<![^\s"',\[])[^\s"',\[]+\.(?:jsonl?|csv|txt|ya?ml)\b""")


def read_output_paths(suite_path: Path, spec: SuiteSpec | None, env_files: Iterable[Path]) -> list[Path]:
    """Return the suite's report paths. Without `spec`, read the file, or scan its text if it is invalid."""
    if spec is None:
        try:
            spec = read_suite(suite_path)
        except GoldgateError:
            spec = SuiteSpec(output_path=_scan_output_paths(_read_source(suite_path)))
    names = [name for _, name in enumerate_items(spec.command_line_options.output or spec.output_path)]
    env = dict(os.environ)
    if any("{{" in name for name in names):
        with suppress(GoldgateError, ValidationError):
            env = load_environment(spec, suite_path.parent, env_files, RunContext())
    paths = []
    for name in names:
        with suppress(ValidationError):  # loading the suite reports it
            paths.append(Path(fill_env(name, env).removeprefix("file://")))
    return paths


def find_referenced_paths(suite_path: Path, candidates: Iterable[Path]) -> list[Path]:
    """Return the resolved `candidates` that the suite's text names or globs, other than as report paths."""
    text = _read_source(suite_path)
    for pattern in (_OUTPUT_PATH, _COMMAND_LINE_OUTPUT, _NON_DATA_BLOCK):
        text = pattern.sub("", text)
    names = {reference.removeprefix("file://") for reference in _DATA_FILE.findall(text) if "\0" not in reference}
    patterns = {(suite_path.parent / name).resolve() for name in names}
    return [path for path in candidates if path in patterns or any(map(path.full_match, patterns))]


def _read_source(suite_path: Path) -> str:
    try:
        with suite_path.open(encoding="utf-8-sig", errors="replace") as file:
            return _COMMENT.sub("", file.read(_MAX_SCANNED_CHARACTERS))
    except OSError:
        return ""


def _scan_output_paths(text: str) -> list[str]:
    match = _COMMAND_LINE_OUTPUT.search(text) or _OUTPUT_PATH.search(text)
    return ["".join(groups) for groups in _SCALAR.findall(match[1])] if match else []
