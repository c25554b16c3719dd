"""Agreement and bias statistics of a judge's ratings against human labels."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from goldgate.stats import agreement
from goldgate.stats.samples import FloatArray

MIN_AGREEMENT = 0.8
MIN_KAPPA = 0.4
MIN_LABELS = 20
_MAX_CONFUSION_CELLS = 130  # above this, the matrix counts verdicts instead of ratings
_MAX_DISAGREEMENTS = 10
Interval = tuple[float, float]
type _VerdictFunction = Callable[[FloatArray], FloatArray]

_TRAITS: dict[str, Callable[[str], float]] = {
    "length": len,
    "formatting": lambda text: len(re.findall(r"(?m)^\s*(?:[-*•#]|\d+\.)|\*\*", text)),
    "formal tone": lambda text: (
        -len(re.findall(r"(?i)\w['\u2019](?:t|re|ll|ve|m|d)\b|!|\b(?:i|you|ok|okay|yeah|hey)\b", text))
        / (1 + len(text.split()))
    ),
}


class RatedOutput(Struct, frozen=True):
    """One output. For a pair, each rating names the better of the two, and `judge` has one for each order shown."""

    id: str
    humans: tuple[float | None, ...]
    judge: tuple[float | None, ...]
    texts: tuple[str, ...] = ()
    length: float | None = None

    @property
    def human(self) -> float | None:
        labels = [rating for rating in self.humans if rating is not None]
        return sum(labels) / len(labels) if labels else None


class Bias(Struct, frozen=True):
    """How much more the judge favours a trait than humans do: a correlation or, for position, the share minus 0.5."""

    trait: str
    size: float
    interval: Interval | None
    found: bool


class Disagreement(Struct, frozen=True):
    id: str
    human: float
    judge: float | None


class CorrectedMean(Struct, frozen=True):
    """The judge's mean over all outputs, and the estimated human mean."""

    judge_mean: float
    mean: float
    interval: Interval
    labels_alone: Interval


class Calibration(Struct, frozen=True):
    """Truthy only if the judge is `usable`. `agreement` and `kappa` compare pass/fail verdicts, or pair winners."""

    n: int
    agreement: float
    kappa: float | None
    usable: bool
    reasons: list[str]
    intervals: dict[str, Interval]
    confusion: list[tuple[float, float | None, int]]
    """Each entry is (human label, judge rating, count)."""
    worst: list[Disagreement]
    no_verdict: int
    """Labelled outputs that the judge did not rate. They count as disagreements."""
    biases: list[Bias]
    between_raters: float | None = None
    kappa_between_raters: float | None = None
    exact: float | None = None
    within_one: float | None = None
    pearson: float | None = None
    spearman: float | None = None
    kendall: float | None = None
    consistency: float | None = None
    """The share of pairs with the same winner in both orders."""
    corrected: CorrectedMean | None = None
    decided: bool = True
    """True if there are at least `MIN_LABELS` labels, with more than one verdict among them."""

    def __bool__(self) -> bool:
        return self.usable


def _nan_to_none(value: float) -> float | None:
    return None if math.isnan(value) else value


def _estimate_bias(trait: str, amounts: FloatArray, excess: FloatArray, control: FloatArray) -> list[Bias]:
    """Correlate the trait's `amounts` with the judge's `excess` over the human label. Return [] if undefined.

    A judge's errors regress to the middle of the scale, so the human label is partialled out as `control`.
    """
    if np.ptp(control) and np.ptp(amounts) and np.ptp(excess):
        amounts, excess = (
            np.round(side - np.polyval(np.polyfit(control, side, 1), control), 9).astype(float)
            for side in (amounts, excess)
        )
    size = agreement.compute_spearman(amounts, excess)
    if math.isnan(size):
        return []
    interval = agreement.compute_bootstrap_interval(agreement.compute_spearman, amounts, excess)
    return [Bias(trait, size, interval, found=bool(interval and interval[0] * interval[1] > 0))]


def _compute_inter_rater_agreement(
    rows: Sequence[RatedOutput], to_verdicts: _VerdictFunction
) -> tuple[float | None, float | None]:
    """Return agreement and kappa, each averaged over all pairs of human raters."""
    labels = np.array([row.humans for row in rows], dtype=float)
    pair_statistics = []
    for columns in combinations(range(labels.shape[1]), 2):
        shared_labels = labels[:, columns][~np.isnan(labels[:, columns]).any(axis=1)]
        if len(shared_labels):
            first, second = to_verdicts(shared_labels[:, 0]), to_verdicts(shared_labels[:, 1])
            pair_statistics.append((np.mean(first == second), agreement.compute_kappa(first, second)))
    if not pair_statistics:
        return None, None
    mean_agreement, mean_kappa = np.mean(pair_statistics, axis=0)
    return float(mean_agreement), _nan_to_none(float(mean_kappa))


def _list_unusable_reasons(label_count: int, agreement_rate: float, kappa: float, *, labels_vary: bool) -> list[str]:
    reasons = []
    if label_count < MIN_LABELS:
        reasons.append(f"Too few labels: got {label_count}, need at least {MIN_LABELS}.")
    if agreement_rate < MIN_AGREEMENT - 1e-12:
        reasons.append(f"Agreement is {agreement_rate:.1%}, below {MIN_AGREEMENT:.0%}.")
    if not labels_vary:
        reasons.append("The labels cannot test the judge: they all have the same verdict.")
    elif kappa < MIN_KAPPA - 1e-12:
        reasons.append(f"Kappa is {kappa:.2f}, below {MIN_KAPPA}: chance explains much of the agreement.")
    return reasons


def _compute_agreement(rows: Sequence[RatedOutput], to_verdicts: _VerdictFunction) -> Calibration:
    """Return the statistics common to single outputs and pairs. Each order of a pair counts as one rating."""
    observations = [(row.id, row.human or 0.0, rating) for row in rows for rating in row.judge]
    human = np.array([label for _, label, _ in observations], dtype=float)
    judge = np.array([rating for _, _, rating in observations], dtype=float)
    human_verdicts = to_verdicts(human)
    judge_verdicts = np.where(np.isnan(judge), -1.0, to_verdicts(judge))
    agreement_rate = float(np.mean(human_verdicts == judge_verdicts))
    kappa = agreement.compute_kappa(human_verdicts, judge_verdicts)
    intervals = {"agreement": agreement.compute_wilson_interval(agreement_rate, len(rows))}
    if kappa_interval := agreement.compute_bootstrap_interval(agreement.compute_kappa, human_verdicts, judge_verdicts):
        intervals["kappa"] = kappa_interval
    labels_vary = bool(np.ptp(human_verdicts))
    reasons = _list_unusable_reasons(len(rows), agreement_rate, kappa, labels_vary=labels_vary)

    gaps = np.where(human_verdicts != judge_verdicts, np.nan_to_num(np.abs(human - judge), nan=np.inf), 0.0)
    worst_indexes = np.argsort(-gaps, kind="stable")[:_MAX_DISAGREEMENTS]
    cell_counts = Counter((label, rating) for _, label, rating in observations)
    if len(cell_counts) > _MAX_CONFUSION_CELLS:
        cell_counts = Counter(
            (float(human_verdicts[index]), None if rating is None else float(judge_verdicts[index]))
            for index, (_, _, rating) in enumerate(observations)
        )
    sorted_cells = sorted(cell_counts, key=lambda cell: (cell[0], cell[1] is None, cell[1]))
    between_raters, kappa_between_raters = _compute_inter_rater_agreement(rows, to_verdicts)
    return Calibration(
        n=len(rows),
        agreement=agreement_rate,
        kappa=_nan_to_none(kappa),
        usable=not reasons,
        reasons=reasons,
        intervals=intervals,
        confusion=[(*cell, cell_counts[cell]) for cell in sorted_cells],
        worst=[Disagreement(*observations[index]) for index in worst_indexes if gaps[index]],
        no_verdict=int(np.isnan(judge).sum()),
        biases=[],
        between_raters=between_raters,
        kappa_between_raters=kappa_between_raters,
        decided=len(rows) >= MIN_LABELS and labels_vary,
    )


def compute_rating_calibration(all_rows: Sequence[RatedOutput], pass_at: float) -> Calibration:
    """Calibrate single ratings. At least one row must have a label; unlabelled rows feed the corrected mean."""
    rows = [row for row in all_rows if row.human is not None]
    calibration = _compute_agreement(rows, lambda ratings: (ratings >= pass_at - 1e-9).astype(float))
    rows = [row for row in rows if row.judge[0] is not None]
    if len(rows) < 3:
        return calibration
    human, judge = np.array([(row.human, row.judge[0]) for row in rows], dtype=float).T
    shares = {"exact": np.mean(np.abs(human - judge) < 1e-9), "within_one": np.mean(np.abs(human - judge) <= 1 + 1e-9)}
    statistics: dict[str, float | None] = {name: float(share) for name, share in shares.items()}
    intervals = calibration.intervals | {
        name: agreement.compute_wilson_interval(float(share), len(rows)) for name, share in shares.items()
    }
    correlations = {
        "pearson": agreement.compute_pearson,
        "spearman": agreement.compute_spearman,
        "kendall": agreement.compute_kendall,
    }
    for name, statistic in correlations.items():
        statistics[name] = _nan_to_none(statistic(human, judge))
        if interval := agreement.compute_bootstrap_interval(statistic, human, judge):
            intervals[name] = interval
    traits = (
        {name: [measure_trait(row.texts[0]) for row in rows] for name, measure_trait in _TRAITS.items()}
        if rows[0].texts
        else {}
    )
    traits |= {"length": [row.length or 0.0 for row in rows]} if any(row.length for row in rows) else {}
    biases = [
        bias
        for name, amounts in traits.items()
        for bias in _estimate_bias(name, np.array(amounts, float), judge - human, human)
    ]
    unlabelled = np.array(
        [row.judge[0] for row in all_rows if row.human is None and row.judge[0] is not None], dtype=float
    )
    corrected = None
    if len(unlabelled):
        mean, low, high = agreement.compute_corrected_mean(human, judge, unlabelled)
        _, labels_low, labels_high = agreement.compute_corrected_mean(human, judge, unlabelled[:0])
        corrected = CorrectedMean(
            judge_mean=float(np.mean([*judge, *unlabelled])),
            mean=mean,
            interval=(low, high),
            labels_alone=(labels_low, labels_high),
        )
    return replace(calibration, intervals=intervals, biases=biases, corrected=corrected, **statistics)


def compute_pair_calibration(all_rows: Sequence[RatedOutput]) -> Calibration:
    """Calibrate pairwise ratings. A rating is 1 or 2 for the winning output, or 1.5 for a tie."""
    rows = [row for row in all_rows if row.human is not None]
    calibration = _compute_agreement(rows, lambda ratings: np.sign(ratings - 1.5) + 1)
    biases: list[Bias] = []
    consistency = None
    judge = np.array([row.judge for row in rows], dtype=float)
    if judge.shape[1] == 2:
        consistency = sum(row.judge[0] == row.judge[1] for row in rows) / len(rows)
        first_position_wins = np.sum(judge == [1, 2])
        decided_count = np.sum((judge == 1) | (judge == 2))
        if decided_count:
            share = float(first_position_wins / decided_count)
            low, high = agreement.compute_wilson_interval(share, int(decided_count))
            biases.append(Bias("first position", share - 0.5, (low - 0.5, high - 0.5), found=low > 0.5 or high < 0.5))
    if len(rows[0].texts) == 2:
        excess = np.nan_to_num(judge, nan=1.5).mean(axis=1) - np.array([row.human for row in rows], dtype=float)
        for name, measure_trait in _TRAITS.items():
            trait_signs = np.sign([measure_trait(row.texts[1]) - measure_trait(row.texts[0]) for row in rows]).astype(
                float
            )
            biases += _estimate_bias(name, trait_signs, excess, np.array([row.human for row in rows], dtype=float))
    return replace(calibration, biases=biases, consistency=consistency)
