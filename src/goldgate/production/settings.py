"""The settings for production traffic: an optional file in the project, which flags override."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct, to_builtins

from goldgate.core.conversion import convert_strict
from goldgate.core.directories import list_checkout_ancestors
from goldgate.core.errors import SuiteError, ValidationError
from goldgate.core.values import Proportion
from goldgate.formats.record_files import read_document
from goldgate.formats.source_location import SourceLocation

SETTINGS_FILE = "production.goldgate.yaml"  # a name that starts with `goldgate` would be taken for a suite

PositiveFloat = Annotated[float, Meta(gt=0, le=1e9)]


class SettingsSection(Struct, frozen=True, forbid_unknown_fields=True, rename="camel"):
    pass


class RetentionSettings(SettingsSection, frozen=True):
    """Retention periods, in days from when a trace was stored. None means no limit."""

    content_days: PositiveFloat | None = None
    measurement_days: PositiveFloat | None = None


class DriftSettings(SettingsSection, frozen=True):
    window_minutes: Annotated[int, Meta(ge=1, le=525_600)] = 60
    baseline_days: Annotated[float, Meta(gt=0, le=366)] = 7.0
    min_traces: Annotated[int, Meta(ge=10)] = 200
    """The minimum trace count for a verdict, in both the window and the baseline."""
    silence_minutes: PositiveFloat | None = None
    """The idle timeout, after which traffic counts as stopped. None derives it from the app's own gaps."""
    false_alarm: Annotated[float, Meta(gt=0, lt=0.5)] = 1e-4
    """The p-value threshold of one test."""
    rate_change: PositiveFloat = 0.5
    """The minimum change in the odds of a refusal, an error or a tool's use, as a share of the lower odds."""
    rate_points: Proportion = 0.005
    length_change: PositiveFloat = 0.1
    latency_change: PositiveFloat = 0.2
    cost_change: PositiveFloat = 0.1
    score_drop: PositiveFloat = 0.05


class OnlineSettings(SettingsSection, frozen=True):
    suite: str | None = None
    """Its reference-free checks score the sample. Relative to the settings file as written, absolute once loaded."""
    apps: dict[str, str] = {}
    """Overrides `suite`, by app."""
    max_cost_per_day: Annotated[float, Meta(ge=0)] = 1.0
    every_seconds: PositiveFloat = 60.0


class ReviewSettings(SettingsSection, frozen=True):
    goldens: str | None = None
    embeddings: Any = None
    covered: Proportion | None = None


class BigQuerySettings(SettingsSection, frozen=True):
    dataset: str | None = None
    """`PROJECT.DATASET`, which traces are sent to."""


class MonitoringSettings(SettingsSection, frozen=True):
    project: str | None = None


class ProductionSettings(SettingsSection, frozen=True):
    version: Annotated[int, Meta(ge=1, le=1)] = 1
    sample_rate: Proportion = 0.01
    redact: tuple[str, ...] = ()
    """More regular expressions to redact."""
    fields: dict[str, str] = {}
    """Maps a trace field to its name in the logs."""
    retention: RetentionSettings = RetentionSettings()
    drift: DriftSettings = DriftSettings()
    webhook: str | None = None
    check_seconds: PositiveFloat = 60.0
    input_template: str | tuple[str, ...] | None = None
    online: OnlineSettings = OnlineSettings()
    review: ReviewSettings = ReviewSettings()
    bigquery: BigQuerySettings = BigQuerySettings()
    monitoring: MonitoringSettings = MonitoringSettings()


def _find_settings_file() -> Path | None:
    candidates = (directory / SETTINGS_FILE for directory in list_checkout_ancestors(Path.cwd()))
    return next(filter(Path.is_file, candidates), None)


def load_settings(
    path: str | Path | ProductionSettings | None = None, overrides: Mapping[str, Any] | None = None
) -> ProductionSettings:
    """Load the settings from `path`, by default the nearest settings file, and apply `overrides`.

    `overrides` has the file's keys, with dots: `{"drift.windowMinutes": 30}`. A value of None is ignored.
    """
    if isinstance(path, ProductionSettings):
        document = to_builtins(path)
    else:
        document = _read_settings_file(Path(path) if path else _find_settings_file())
    for key, value in (overrides or {}).items():
        if value is not None:
            section, _, name = key.rpartition(".")
            (document.setdefault(section, {}) if section else document)[name] = value
    try:
        return _validate_settings(document)
    except ValidationError as error:
        raise SuiteError.from_error(error) from None


def _read_settings_file(file: Path | None) -> Any:
    if file is None:
        return {}
    with SourceLocation(file):
        document = to_builtins(_validate_settings(read_document(file) or {}))
    online = document["online"]
    directory = file.absolute().parent
    online["suite"] = online["suite"] and str(directory / online["suite"])
    online["apps"] = {app: str(directory / suite) for app, suite in online["apps"].items()}
    return document


def _validate_settings(document: Any) -> ProductionSettings:
    settings = convert_strict(document, ProductionSettings)
    for index, pattern in enumerate(settings.redact):
        try:
            if re.compile(pattern).fullmatch(""):
                raise ValidationError(
                    f"`{pattern}` matches empty text.", "redact", index, hint="Make it require at least one character."
                )
        except re.error as error:
            raise ValidationError(f"`{pattern}` is not a regular expression: {error}.", "redact", index) from None
    return settings
