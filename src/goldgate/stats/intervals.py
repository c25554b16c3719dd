"""Confidence intervals for weighted means."""

import math
from statistics import NormalDist

import numpy as np

from goldgate.stats.samples import FloatArray, IntArray

_Z = NormalDist().inv_cdf(0.975)
_EXACT_T_QUANTILES = {1: 12.706205, 2: 4.302653, 3: 3.182446, 4: 2.776445, 5: 2.570582}


def compute_t_quantile(degrees_of_freedom: int) -> float:
    """Return the 97.5% quantile of Student's t to four digits, by series expansion. SciPy takes 0.7 s to import."""
    z = _Z
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return _EXACT_T_QUANTILES.get(degrees_of_freedom) or z + sum(
        term / degrees_of_freedom**power for power, term in enumerate(terms, 1)
    )


def compute_clustered_interval(
    values: FloatArray, weights: FloatArray, clusters: IntArray
) -> tuple[float, float] | None:
    """Return the cluster-robust 95% interval of a weighted mean, or None with fewer than two clusters."""
    shares = weights / weights.sum()
    mean = float(shares @ values)
    cluster_count = int(np.count_nonzero(np.bincount(clusters)))
    if cluster_count < 2:
        return None
    residuals = np.bincount(clusters, shares * (values - mean))
    margin = compute_t_quantile(cluster_count - 1) * math.sqrt(
        float(residuals @ residuals) * cluster_count / (cluster_count - 1)
    )
    return mean - margin, mean + margin
