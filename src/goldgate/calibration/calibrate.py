"""Calibrates a judge from a file of judge and human ratings, or from a stored run and a label sheet."""

import math
import random
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from msgspec import to_builtins

from goldgate.calibration import label_files
from goldgate.calibration.statistics import (
    Calibration,
    RatedOutput,
    compute_pair_calibration,
    compute_rating_calibration,
)
from goldgate.core.arguments import validate_count
from goldgate.core.directories import StrPath, format_path
from goldgate.core.errors import SuiteError
from goldgate.core.hashing import compute_hash
from goldgate.core.outcome import flatten_scores
from goldgate.core.records import Result, Score
from goldgate.core.values import to_text
from goldgate.evaluation.run import Run, load
from goldgate.formats.source_location import SourceLocation
from goldgate.formats.writing import encode_yaml, open_atomic_writer
from goldgate.regression.accepted_regressions import find_common_directory
from goldgate.scorers.judges.calibration_status import CalibrationRecord, get_calibration_path

type JudgedOutputs = dict[str, tuple[Result, Score]]
type HumanLabels = tuple[float | None, ...]


class RatingScale(NamedTuple):
    """A rubric's rating range. `pass_at` is the lowest passing rating."""

    minimum: float
    maximum: float
    pass_at: float


def _to_list(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def calibrate(
    file: StrPath,
    *,
    human: str | Sequence[str] = "human",
    judge: str | Sequence[str] = (),
    pass_at: float | None = None,
    text: str | Sequence[str] = (),
    where: Mapping[str, str] | None = None,
    pairs: bool = False,
    scale: tuple[float, float] | None = None,
    run: Run | StrPath = "last",
    check: str | None = None,
    home: StrPath | None = None,
) -> Calibration:
    """Measure a judge's agreement with the human labels in the columns `human` of `file`.

    The judge's ratings are in the column `judge`. Two columns, or one column of two-item lists, hold a pair's winner
    in each order.

    Without `judge`, `file` is a sheet from `draw_for_rating`, and the result is saved beside the run's suite. Its
    labels are pass or fail, or on the rubric's `scale`.
    """
    if not all(math.isfinite(number) for number in (pass_at or 0.0, *(scale or ()))):
        raise SuiteError(f"`pass_at` and `scale` must be finite numbers, not {pass_at} and {scale}.")
    path = Path(file)
    location = SourceLocation(path)
    human_columns = _to_list(human)
    judge_columns = _to_list(judge)
    text_columns = _to_list(text)
    rows = label_files.read_rows(path, [*human_columns, *judge_columns, *text_columns], where or {})
    if not judge_columns and not any(isinstance(label_files.get_cell(row, "key"), str) for _, row in rows):
        raise location.build_error("this is not a sheet from --draw.", hint="Specify the judge's column with --judge.")
    pairs |= (
        len(judge_columns) > 1
        or len(text_columns) > 1
        or any(isinstance(label_files.get_cell(row, name), list) for _, row in rows for name in judge_columns)
    )
    outputs = list(
        label_files.iter_rated_outputs(
            rows, human_columns=human_columns, judge_columns=judge_columns, text_columns=text_columns, pairs=pairs
        )
    )
    if all(output.human is None for output in outputs):
        hint = "Add labels, or change the --where filter." if where else "Add labels to that column."
        raise location.build_error(f"no row has a label in `{human_columns[0]}`.", hint=hint)
    if pairs:
        if {len(output.judge) for output in outputs} not in ({1}, {2}):
            raise location.build_error("every row must have the judge's winner in one order, or every row in both.")
        return compute_pair_calibration(outputs)
    _validate_ratings(outputs, location, pass_at=pass_at, scale=scale, is_sheet=not judge_columns)
    if judge_columns:
        return compute_rating_calibration(outputs, 0.5 if pass_at is None else pass_at)

    loaded_run = run if isinstance(run, Run) else load(run, home=home)
    judged = _select_judged_outputs(loaded_run, check)
    labels: dict[str, HumanLabels] = {}
    for (row_location, row), output in zip(rows, outputs, strict=True):
        key = to_text(label_files.get_cell(row, "key"))
        labels[key] = output.humans
        # The dashboard's sheets collect labels from many runs, and have a `run` column.
        if output.human is not None and key not in judged and not isinstance(label_files.get_cell(row, "run"), str):
            raise row_location.build_error(
                f"run {loaded_run.id} has no output with key `{key}`.",
                hint="Set --run to the run that the sheet was drawn from, or to a rescoring of it.",
            )
    calibration = calibrate_labels(labels, judged, RatingScale(*scale, pass_at or 0.0) if scale else None)
    if calibration is None:
        raise location.build_error(
            f"no label refers to an output of run {loaded_run.id}.", hint="Set --run to the run that was labelled."
        )
    save_calibration(calibration, judged, loaded_run, path)
    return calibration


def _validate_ratings(
    outputs: Sequence[RatedOutput],
    location: SourceLocation,
    *,
    pass_at: float | None,
    scale: tuple[float, float] | None,
    is_sheet: bool,
) -> None:
    """Raise `SuiteError` if graded ratings lack `pass_at` (or, for a sheet, `scale`), or lie outside `scale`."""
    ratings = {rating for output in outputs for rating in (*output.humans, *output.judge) if rating is not None}
    is_graded = bool(scale) or not ratings <= {0, 1}
    if is_graded and (pass_at is None or (is_sheet and not scale)):
        hint = "Set --pass-at to the lowest passing rating"
        hint += ", and --scale to the rubric's range." if is_sheet else "."
        raise location.build_error("the ratings are not all pass or fail.", hint=hint)
    if scale and (outliers := [rating for rating in ratings if not scale[0] <= rating <= scale[1]]):
        raise location.build_error(
            f"the rating {outliers[0]:g} is outside the scale {scale[0]:g} to {scale[1]:g}.",
            hint="Correct the rating or --scale.",
        )


def compute_output_key(result: Result) -> str:
    """Return the sheet key of a case's output, which is the same in every run that produced that output."""
    return f"k{compute_hash(result.case.id, result.output.text if result.output else '')}"


def group_by_rubric(run: Run, check: str | None = None) -> dict[str, JudgedOutputs]:
    """Return each rubric's scores, one for each distinct output of each case."""
    rubrics: dict[str, JudgedOutputs] = {}
    for result in run.results("passed", "failed", "scorer_error"):
        for score in flatten_scores(result.verdict.scores):
            if (
                result.output
                and score.rubric
                and score.status != "skipped"
                and check in (None, score.metric, score.name)
            ):
                rubrics.setdefault(score.rubric, {}).setdefault(compute_output_key(result), (result, score))
    return rubrics


def _select_judged_outputs(run: Run, check: str | None) -> JudgedOutputs:
    if not (rubrics := group_by_rubric(run, check)):
        name_filter = f" named `{check}`" if check else ""
        raise SuiteError(f"run {run.id} has no judged scores{name_filter}.", hint="Select another run with --run.")
    if len(rubrics) > 1:
        names = sorted({score.metric or score.name for judged in rubrics.values() for _, score in judged.values()})
        hint = f"Give each its own `metric`, and choose one with --check. Choose from: {', '.join(names)}."
        raise SuiteError(f"run {run.id} has {len(rubrics)} rubrics, but a calibration covers one.", hint=hint)
    return rubrics.popitem()[1]


def calibrate_labels(
    labels: Mapping[str, HumanLabels], judged: JudgedOutputs, scale: RatingScale | None = None
) -> Calibration | None:
    """Compare `labels` with the judge's scores. Return None if no output in `judged` has a label."""

    def to_rating(score: Score) -> float | None:
        if score.value is None:
            return None
        if scale is None:
            return float(bool(score.passed))
        rating = round(scale.minimum + score.value * (scale.maximum - scale.minimum), 9)
        if (rating >= scale.pass_at) != score.passed:
            raise SuiteError(
                f"--scale and --pass-at are not the rubric's: they would change the verdict for rating {rating:g}."
            )
        return rating

    unrated = (None,) * len(next(iter(labels.values()), ()))
    rows = [
        RatedOutput(
            result.case.id,
            labels.get(key, unrated),
            (to_rating(score),),
            (result.output.text if result.output else "",),
        )
        for key, (result, score) in judged.items()
    ]
    return (
        compute_rating_calibration(rows, scale.pass_at if scale else 0.5)
        if any(row.human is not None for row in rows)
        else None
    )


def get_suite_directory(run: Run, suite_index: int) -> Path:
    """Return the directory whose `calibrations/` the suite's runs read."""
    directory = find_common_directory([run.info.suites[suite_index].path])
    return directory if directory.is_dir() else Path.cwd()


def save_calibration(calibration: Calibration, judged: JudgedOutputs, run: Run, sheet: Path) -> None:
    """Write a calibration record beside the suite, unless the labels were insufficient for a verdict."""
    result, score = next(iter(judged.values()))
    if not (calibration.decided and score.rubric):
        return
    record = CalibrationRecord(
        format=1,
        check=score.metric or score.name,
        judges=sorted({call.judge for _, judged_score in judged.values() for call in judged_score.judged}),
        date=datetime.now(UTC).date().isoformat(),
        labels=sheet.name,
        n=calibration.n,
        agreement=calibration.agreement,
        kappa=calibration.kappa,
        usable=calibration.usable,
    )
    directory = get_suite_directory(run, result.trial.request.variant.suite)
    with open_atomic_writer(get_calibration_path(directory, score.rubric)) as file:
        file.write(encode_yaml(to_builtins(record)))


def build_sheet_row(key: str, result: Result) -> dict[str, object]:
    return {
        "key": key,
        "id": result.case.id,
        "input": result.trial.request.prompt or result.case.vars,
        "expected": result.case.expected,
        "output": result.output and result.output.text,
    }


def draw_for_rating(
    file: StrPath, size: int = 40, *, run: Run | StrPath = "last", check: str | None = None, home: StrPath | None = None
) -> int:
    """Write up to `size` random judged outputs to a CSV sheet without the judge's ratings. Return the row count."""
    validate_count("size", size, minimum=1)
    path = Path(file)
    if path.exists() or path.suffix.lower() != ".csv":
        raise SuiteError(f"{format_path(path)}: the sheet must be a new .csv file, so that no labels are overwritten.")
    judged = _select_judged_outputs(run if isinstance(run, Run) else load(run, home=home), check)
    sampled_keys = random.sample(sorted(judged), min(size, len(judged)))
    label_files.write_sheet(path, [build_sheet_row(key, judged[key][0]) | {"human": None} for key in sampled_keys])
    return len(sampled_keys)
