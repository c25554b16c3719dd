"""The calibration records of judges, stored in `calibrations/` beside the suite."""

from pathlib import Path

from msgspec import Struct

from goldgate.core.conversion import convert_strict
from goldgate.core.records import CalibrationStatus
from goldgate.formats import record_files
from goldgate.formats.source_location import SourceLocation


class CalibrationRecord(Struct, frozen=True):
    format: int
    check: str
    judges: list[str]
    date: str
    labels: str
    n: int
    agreement: float
    kappa: float | None
    usable: bool


def get_calibration_path(directory: Path, rubric_hash: str) -> Path:
    """Return the record's path. `rubric_hash` covers a rubric and its judges, so editing either needs a new record."""
    return directory / "calibrations" / f"{rubric_hash}.yaml"


def read_calibration(directory: Path, rubric_hash: str) -> CalibrationRecord | None:
    path = get_calibration_path(directory, rubric_hash)
    if not path.is_file():
        return None
    with SourceLocation(path):
        return convert_strict(record_files.read_document(path), CalibrationRecord)


def read_calibration_status(directory: Path, rubric_hash: str) -> CalibrationStatus:
    record = read_calibration(directory, rubric_hash)
    if record is None:
        return "uncalibrated"
    return "calibrated" if record.usable else "unusable"
