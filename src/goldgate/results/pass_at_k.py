"""pass@k and pass^k: how often at least one of k attempts passes, and how often all k do."""

from collections import defaultdict
from math import comb

from msgspec import Struct

_MAX_K = 10


class Reliability(Struct, frozen=True):
    k: int
    pass_at_k: float
    pass_hat_k: float


class PassAtKAccumulator:
    """Accumulates one variant's trials in case order, keeping the total weight of each (attempts, passes) pair."""

    def __init__(self) -> None:
        self._weight_by_counts: defaultdict[tuple[int, int], float] = defaultdict(float)
        self._case_index = -1
        self._weight = 0.0
        self._attempt_count = 0
        self._pass_count = 0

    def add(self, case_index: int, weight: float, *, passed: bool) -> None:
        if case_index != self._case_index:
            self._finish_case()
            self._case_index = case_index
            self._weight = weight
        self._attempt_count += 1
        self._pass_count += passed

    def _finish_case(self) -> None:
        if self._attempt_count:
            self._weight_by_counts[self._attempt_count, self._pass_count] += self._weight
        self._attempt_count = self._pass_count = 0

    def compute_rates(self) -> list[Reliability]:
        """Return unbiased estimates: means over every choice of k of a case's attempts. Empty without repeats."""
        self._finish_case()
        weighted_counts = self._weight_by_counts.items()
        total_weight = sum(self._weight_by_counts.values())
        max_k = min([_MAX_K, *(attempts for attempts, _ in self._weight_by_counts)]) if weighted_counts else 0
        if max_k <= 1:
            return []
        return [
            Reliability(
                k,
                sum(weight * (1 - comb(n - passes, k) / comb(n, k)) for (n, passes), weight in weighted_counts)
                / total_weight,
                sum(weight * comb(passes, k) / comb(n, k) for (n, passes), weight in weighted_counts) / total_weight,
            )
            for k in range(1, max_k + 1)
        ]
