"""The share of the traffic that is similar to a golden, and clusters of the rest."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from goldgate.production.review.similarity import RowIndexes, SimilarityIndex, find_nearest_neighbors
from goldgate.stats.agreement import compute_wilson_interval

_MAX_CENTRE_CANDIDATES = 2000


class CoverageRate(Struct, frozen=True):
    traces: int
    covered: int
    share: float
    interval: tuple[float, float]
    """Wilson's 95% interval, which allows for the traces being a sample of the traffic."""


def compute_coverage_rate(covered: NDArray[np.bool_]) -> CoverageRate:
    trace_count = len(covered)
    covered_count = int(covered.sum())
    share = covered_count / trace_count
    low, high = compute_wilson_interval(share, trace_count)
    return CoverageRate(trace_count, covered_count, share, (max(0.0, low), min(1.0, high)))


def find_clusters(
    index: SimilarityIndex, rows: RowIndexes, threshold: float, max_count: int
) -> Iterator[tuple[int, RowIndexes]]:
    """Yield the largest disjoint clusters of `rows`: each centre, and the rows that a golden made from it would cover.

    Centres are selected from an evenly spaced sample of `rows`.
    """
    sample = rows[np.unique(np.linspace(0, len(rows) - 1, min(len(rows), _MAX_CENTRE_CANDIDATES)).astype(np.intp))]
    if not len(sample):
        return
    similarity = np.vstack(list(map(index.build_comparator(sample), np.array_split(sample, 10))))
    is_neighbor = similarity >= threshold
    np.fill_diagonal(is_neighbor, val=True)
    is_unassigned = np.ones(len(sample), bool)
    centres: list[int] = []
    while is_unassigned.any() and len(centres) < max_count:
        sizes = np.where(is_unassigned, is_neighbor[:, is_unassigned].sum(axis=1), 0)
        similarity_sums = np.where(is_neighbor, similarity, 0)[:, is_unassigned].sum(axis=1)
        centre_index = int(np.where(sizes == sizes.max(), similarity_sums, -1).argmax())
        centres.append(int(sample[centre_index]))
        is_unassigned &= ~is_neighbor[centre_index]
    similarities, nearest_indexes = find_nearest_neighbors(index, rows, np.array(centres))
    clusters = [
        (centre, rows[((similarities >= threshold) & (nearest_indexes == centre_index)) | (rows == centre)])
        for centre_index, centre in enumerate(centres)
    ]
    yield from sorted(clusters, key=lambda cluster: -len(cluster[1]))
