"""Blind labelling of a run's outputs, singly or in pairs. Labels are saved to sheets in `calibrations/`."""

import heapq
import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cachetools import LRUCache, cached

from goldgate.calibration import calibrate, label_files, pairwise
from goldgate.calibration.statistics import Calibration, RatedOutput, compute_pair_calibration
from goldgate.core.errors import StoreError
from goldgate.core.hashing import compute_hash
from goldgate.core.records import Case, Score
from goldgate.evaluation.run import Run
from goldgate.formats.source_location import SourceLocation
from goldgate.regression.compare import SelectedVariants, get_cache_key
from goldgate.results.store.runs import StoredRun
from goldgate.scorers.judges.calibration_status import read_calibration

ALL_CHECKS = "checks"
"""A pseudo-rubric: the combined verdict of a case's checks."""
_MAX_PAIRS = 2000


def _read_rows_by_key(path: Path) -> dict[str, dict[str, object]]:
    return {row["key"]: row for row in label_files.read_sheet(path, "key", "human")} if path.exists() else {}


def _read_labels(path: Path, *, pairs: bool) -> dict[str, float]:
    with SourceLocation(path):
        labels = {
            key: label_files.parse_rating(row["human"], "human", pairs=pairs)
            for key, row in _read_rows_by_key(path).items()
        }
    return {key: label for key, label in labels.items() if label is not None}


@dataclass(frozen=True)
class LabelSheet:
    """A CSV file of labels. `keys` are sorted hashes, so any prefix is a random sample that is stable across requests.

    `row` builds the sheet row for a key.
    """

    path: Path
    keys: list[str]
    pairs: bool
    row: Callable[[str], Mapping[str, object]]

    @cached_property
    def labels(self) -> dict[str, float]:
        """The labels of the outputs in `keys`."""
        labels = _read_labels(self.path, pairs=self.pairs)
        return {key: labels[key] for key in self.keys if key in labels}

    def save_label(self, key: str, label: str) -> None:
        values = {**self.row(key), "human": label}
        with label_files.edit_sheet(self.path, "key", "human") as rows:
            matching_rows = [row for row in rows if row["key"] == key]
            for row in matching_rows:
                row.update(values)
            if not matching_rows:
                rows.append(values)
        vars(self).pop("labels", None)


def _build_sheet_path(run: StoredRun, suite: int, *names: str) -> Path:
    name = re.sub(r"\W+", "-", " ".join(names), flags=re.ASCII).strip("-")
    # Names that are truncated or lose non-ASCII letters could collide, so they get a hash suffix.
    if len(name) > 80 or not "".join(names).isascii():
        name = f"{name[:80]}-{compute_hash(names)[:8]}".lstrip("-")
    return calibrate.get_suite_directory(Run(run), suite) / "calibrations" / f"{name}.csv"


# With `condition`, concurrent server threads that request one key compute it once.
@cached(
    LRUCache(maxsize=2),
    key=lambda run, rubric: (run.stored.state, rubric == ALL_CHECKS),
    condition=threading.Condition(),
)
def _load_judged_outputs(run: Run, rubric: str) -> dict[str, calibrate.JudgedOutputs]:
    """Return the outputs of every rubric or, if `rubric` is `ALL_CHECKS`, of that pseudo-rubric alone."""
    if rubric != ALL_CHECKS:
        return calibrate.group_by_rubric(run)
    verdicts = (
        (
            result,
            Score("all checks", "", "scored", result.verdict.score, result.status == "passed", result.verdict.reason),
        )
        for result in run.results("passed", "failed")
    )
    return {ALL_CHECKS: {calibrate.compute_output_key(result): (result, score) for result, score in verdicts}}


class OutputLabelling:
    """The outputs of a run that one rubric judged, to be rated pass or fail."""

    def __init__(self, run: StoredRun, rubric: str) -> None:
        self.run = run
        self.rubric = rubric
        outputs_by_rubric = _load_judged_outputs(Run(run), rubric)
        if not outputs_by_rubric.get(rubric):
            raise StoreError(f"run {run.info.id} has no outputs that this rubric judged.")
        self.judged = outputs_by_rubric[rubric]
        first_outputs = {key: next(iter(judged.values())) for key, judged in outputs_by_rubric.items()}
        names = {
            key: (result.trial.request.variant.suite, score.metric or score.name)
            for key, (result, score) in first_outputs.items()
        }
        suite, self.name = names[rubric]
        # The sheet is named after the check, so that its labels outlive an edit of the rubric.
        is_ambiguous = list(names.values()).count(names[rubric]) > 1
        suffixes = [rubric] if is_ambiguous else []
        path = _build_sheet_path(run, suite, run.info.suites[suite].name, self.name, *suffixes)
        self.sheet = LabelSheet(path, sorted(self.judged), pairs=False, row=self._build_row)

    def _build_row(self, key: str) -> dict[str, object]:
        return calibrate.build_sheet_row(key, self.judged[key][0]) | {"run": self.run.info.id}

    def get_judge_score(self, key: str) -> float | None:
        passed = self.judged[key][1].passed
        return None if passed is None else float(passed)

    @property
    def recordable(self) -> bool:
        return self.rubric != ALL_CHECKS

    def is_recorded(self, calibration: Calibration) -> bool:
        record = read_calibration(self.sheet.path.parents[1], self.rubric)
        return record is not None and (record.n, record.agreement) == (calibration.n, calibration.agreement)

    def compute_calibration(self) -> Calibration | None:
        return calibrate.calibrate_labels({key: (label,) for key, label in self.sheet.labels.items()}, self.judged)

    def save_calibration(self) -> None:
        calibration = self.compute_calibration()
        if calibration is not None:
            calibrate.save_calibration(calibration, self.judged, Run(self.run), self.sheet.path)


def _build_pair_sheet_path(old: SelectedVariants, new: SelectedVariants) -> Path:
    names = (f"{run.info.id} {variants[0].index}" for run, variants in (old, new))
    return _build_sheet_path(new[0], new[1][0].suite, "pairs", *names)


def read_pair_labels(old: SelectedVariants, new: SelectedVariants) -> list[float]:
    return list(_read_labels(_build_pair_sheet_path(old, new), pairs=True).values())


@cached(
    LRUCache(maxsize=2), key=lambda old, new: (get_cache_key(old), get_cache_key(new)), condition=threading.Condition()
)
def _load_differing_pairs(old: SelectedVariants, new: SelectedVariants) -> dict[str, Case]:
    pair, old_columns = pairwise.get_single_pair(old, new)
    cases = (
        case
        for case in pairwise.iter_output_pairs(old[0], new[0], pair, old_columns)
        if case.vars["output"] != case.vars["other"]
    )
    keyed = ((f"k{compute_hash(case.id, case.vars)}", case) for case in cases)
    return dict(heapq.nsmallest(_MAX_PAIRS, keyed, key=lambda item: item[0]))


class PairLabelling:
    """The cases whose outputs differ between two runs. A label is 1 for the first run, 2 for the second, or a tie."""

    def __init__(self, old: SelectedVariants, new: SelectedVariants) -> None:
        self.cases = _load_differing_pairs(old, new)
        self.judgement = pairwise.find_judgement(old, new)
        self.verdicts = {case.id: case for case in self.judgement.cases} if self.judgement else {}
        self.sheet = LabelSheet(_build_pair_sheet_path(old, new), list(self.cases), pairs=True, row=self._build_row)

    def get_judge_score(self, key: str) -> float | None:
        verdict = self.verdicts.get(self.cases[key].id)
        return 1 + verdict.points if verdict else None

    def _build_row(self, key: str) -> dict[str, object]:
        case = self.cases[key]
        texts = {"input": case.vars["input"], "output_1": case.vars["other"], "output_2": case.vars["output"]}
        return {"key": key, "id": case.id, **texts, "judge": self.get_judge_score(key)}

    def compute_calibration(self) -> Calibration | None:
        rows = [
            RatedOutput(case.id, (label,), (self.get_judge_score(key),), (case.vars["other"], case.vars["output"]))
            for key, label in self.sheet.labels.items()
            for case in [self.cases[key]]
        ]
        return compute_pair_calibration(rows) if rows and self.judgement else None
