"""Inter-rater agreement, and the correction of a judge's mean with a sample of human labels."""

import math
from collections.abc import Callable

import numpy as np

from goldgate.stats.intervals import compute_t_quantile
from goldgate.stats.samples import FloatArray

type Statistic = Callable[[FloatArray, FloatArray], float]
"""Returns NaN where undefined, such as the correlation of a constant array."""

_MAX_BOOTSTRAP_SIZE = 2000


def _build_contingency_table(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the count of each pair of values, with both axes sorted by value."""
    rows, columns = (np.unique(side, return_inverse=True)[1] for side in (first, second))
    shape = rows.max() + 1, columns.max() + 1
    return np.bincount(rows * shape[1] + columns, minlength=shape[0] * shape[1]).reshape(shape).astype(float)


def compute_kappa(first: FloatArray, second: FloatArray) -> float:
    """Return Cohen's unweighted kappa."""
    chance = sum(float(np.mean(first == value) * np.mean(second == value)) for value in np.unique(first))
    return (float(np.mean(first == second)) - chance) / (1 - chance) if chance < 1 else math.nan


def compute_pearson(first: FloatArray, second: FloatArray) -> float:
    if not (np.ptp(first) and np.ptp(second)):
        return math.nan
    first, second = first - first.mean(), second - second.mean()
    return float(first @ second) / math.sqrt(float(first @ first) * float(second @ second))


def _compute_ranks(values: FloatArray) -> FloatArray:
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - (counts - 1) / 2)[inverse], dtype=float)


def compute_spearman(first: FloatArray, second: FloatArray) -> float:
    return compute_pearson(_compute_ranks(first), _compute_ranks(second))


def compute_kendall(first: FloatArray, second: FloatArray) -> float:
    """Return Kendall's tau-b. An array with over 1,000 distinct values is binned by rank, to bound the table size."""
    first, second = (
        np.floor(_compute_ranks(side) * 1000 / len(side)) if len(np.unique(side)) > 1000 else side
        for side in (first, second)
    )
    table = _build_contingency_table(first, second)
    above = np.cumsum(table, axis=0) - table
    left = np.cumsum(above, axis=1) - above
    net_concordant = float((table * (2 * left + above - above.sum(axis=1, keepdims=True))).sum())
    untied = [(len(first) ** 2 - float(np.square(table.sum(axis=axis)).sum())) / 2 for axis in (0, 1)]
    return net_concordant / math.sqrt(untied[0] * untied[1]) if all(untied) else math.nan


def compute_bootstrap_interval(
    statistic: Statistic, first: FloatArray, second: FloatArray
) -> tuple[float, float] | None:
    """Return the seeded 95% percentile bootstrap interval, or None if `statistic` is mostly undefined.

    Resamples are capped at `_MAX_BOOTSTRAP_SIZE` values, and the interval is rescaled to the full size.
    """
    rng = np.random.default_rng(0)
    size = min(len(first), _MAX_BOOTSTRAP_SIZE)
    estimate = statistic(first, second)
    draws = np.array(
        [statistic(first[indexes], second[indexes]) for indexes in rng.integers(len(first), size=(400, size))]
    )
    if math.isnan(estimate) or np.isnan(draws).mean() > 0.5:
        return None
    low, high = estimate + (np.nanpercentile(draws, [2.5, 97.5]) - estimate) * math.sqrt(size / len(first))
    return float(low), float(high)


def compute_wilson_interval(proportion: float, size: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval of `proportion` in `size` observations."""
    z = compute_t_quantile(10**9)
    middle = proportion + z**2 / (2 * size)
    margin = z * math.sqrt(proportion * (1 - proportion) / size + z**2 / (4 * size**2))
    return (middle - margin) / (1 + z**2 / size), (middle + margin) / (1 + z**2 / size)


def compute_corrected_mean(human: FloatArray, judge: FloatArray, unlabelled: FloatArray) -> tuple[float, float, float]:
    """Return the estimated human mean and its 95% bounds, by prediction-powered inference with a tuned weight.

    `human` and `judge` rate one random sample, and `unlabelled` is the judge on the rest. A poor judge gets a weight
    near 0, so the result is hardly worse than the labels alone. See Angelopoulos, Duchi and Zrnic, "PPI++", 2023.
    """
    size, unlabelled_count = len(human), len(unlabelled)
    judge_variance = float(np.var(np.concatenate([judge, unlabelled]), ddof=1))
    weight = (
        max(0.0, float(np.cov(human, judge)[0, 1]) / ((1 + size / unlabelled_count) * judge_variance))
        if unlabelled_count > 1 and judge_variance
        else 0.0
    )
    residuals = human - weight * judge
    mean = float(residuals.mean())
    variance = float(np.var(residuals, ddof=2 if weight else 1)) / size
    if weight:
        mean += weight * float(unlabelled.mean())
        variance += weight**2 * judge_variance / unlabelled_count
    margin = compute_t_quantile(size - 1) * math.sqrt(variance)
    return mean, mean - margin, mean + margin
