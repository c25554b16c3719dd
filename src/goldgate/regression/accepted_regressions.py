"""Reads and writes accepted regressions, in a version-controlled file beside the suite."""

import math
import os
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from msgspec import to_builtins

from goldgate.core.conversion import convert_strict
from goldgate.core.errors import ValidationError
from goldgate.core.records import RunInfo
from goldgate.formats import record_files
from goldgate.formats.writing import encode_yaml, open_atomic_writer
from goldgate.regression.comparison import Comparison
from goldgate.regression.groups import Acceptance

FILE_NAME = "accepted-regressions.yaml"


def find_common_directory(suites: Iterable[str | Path | None]) -> Path:
    """Return the deepest directory that contains all `suites`. None (a Python suite) means the working directory."""
    return Path(os.path.commonpath([Path(path).absolute().parent if path else Path.cwd() for path in suites]))


def get_acceptances_path(info: RunInfo) -> Path:
    return find_common_directory(suite.path for suite in info.suites) / FILE_NAME


def read_acceptances(info: RunInfo) -> list[Acceptance]:
    path = get_acceptances_path(info)
    if not path.is_file():
        return []
    acceptances = []
    for location, record in record_files.read_records(path):
        with location:
            acceptance = convert_strict(record, Acceptance)
            if not acceptance.reason.strip():
                raise ValidationError("`reason` is empty.", "reason", hint="State why the regression is accepted.")
            for measure, drop in acceptance.drops.items():
                if not 0 <= drop <= 1:
                    message = f"`drops.{measure}` must be between 0 and 1, got {drop:g}."
                    raise ValidationError(message, "drops", hint="Write 12 points as 0.12.")
        acceptances.append(acceptance)
    return acceptances


def _round_up_drop(drop: float) -> float:
    return max(0.0, math.ceil(round(drop * 1000, 6)) / 1000)


def record_acceptances(comparison: Comparison, info: RunInfo, reason: str) -> list[Acceptance]:
    """Append an entry to the acceptances file for each regressed group, and return the new entries."""
    differences = [comparison.overall, *comparison.suites, *comparison.categories, *comparison.metrics]
    acceptances = [
        Acceptance(
            baseline=comparison.baseline or "",
            suite=difference.suite,
            scope=difference.scope,
            name=difference.name,
            drops={
                "pass_rate": _round_up_drop(-difference.change),
                "score": _round_up_drop(difference.baseline_score - difference.candidate_score),
            },
            reason=reason.strip(),
            date=datetime.now(UTC).date().isoformat(),
        )
        for difference in differences
        if difference and difference.regressed
    ]
    if acceptances:
        path = get_acceptances_path(info)
        existing_content = path.read_bytes().rstrip() + b"\n" if read_acceptances(info) else b""
        with open_atomic_writer(path) as file:
            file.write(existing_content + encode_yaml(to_builtins(acceptances)))
    return acceptances
