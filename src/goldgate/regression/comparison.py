"""The result of comparing two runs. Field names are JSON keys and are stored."""

from typing import Literal

from msgspec import Struct

from goldgate.regression.gate_conditions import VerdictReason
from goldgate.regression.groups import GroupScope
from goldgate.regression.matching import ExclusionReason
from goldgate.regression.sequential_test import Decision
from goldgate.results.pass_at_k import Reliability

Movement = Literal["broke", "fixed", "flaky"]


class Difference(Struct, frozen=True):
    """One group's pass rate and mean score in both runs. Intervals are 95% intervals of candidate minus baseline."""

    scope: GroupScope
    name: str
    suite: str | None
    """The suite and variant, where there are several."""
    cases: int
    baseline: float | None
    candidate: float | None
    """None for a score-only metric, which has no pass rate."""
    interval: tuple[float, float] | None
    baseline_score: float
    candidate_score: float
    score_interval: tuple[float, float] | None
    verdict: Decision | None
    """None for a group that does not gate."""
    regressed: bool
    accepted: str | None
    """The reason given for accepting its drop."""

    @property
    def change(self) -> float:
        """Candidate minus baseline pass rate, or 0 for a score-only metric."""
        return 0.0 if self.baseline is None or self.candidate is None else self.candidate - self.baseline


class CaseChange(Struct):
    id: str
    suite: str | None
    category: str | None
    baseline: tuple[int, int]
    candidate: tuple[int, int]
    """Pass count and trial count."""
    at: tuple[int, int, int, int]
    """Variant index and case index in the baseline, then in the candidate."""
    baseline_output: str | None = None
    candidate_output: str | None = None
    reason: str | None = None
    input: str | None = None
    expected: str | None = None


class VariantChange(Struct, frozen=True):
    """One variant pair. Each tuple is (baseline, candidate)."""

    suite: str
    variant: str
    cost_per_case: tuple[float | None, float | None]
    latency_p50_ms: tuple[float | None, float | None]
    latency_p95_ms: tuple[float | None, float | None]
    pass_rate: tuple[float | None, float | None]
    reliability: tuple[list[Reliability], list[Reliability]]


class Sampling(Struct, frozen=True):
    """The extra trials that the gate ran, and their cost."""

    candidate_trials: int = 0
    baseline_trials: int = 0
    cost: float = 0.0
    baseline_renewable: bool = False


class Comparison(Struct, frozen=True):
    """The verdict and its supporting data. Truthy only if `verdict` is `pass`."""

    verdict: Decision
    reasons: list[VerdictReason]
    baseline: str | None
    candidate: str
    overall: Difference | None = None
    suites: list[Difference] = []
    categories: list[Difference] = []
    difficulties: list[Difference] = []
    metrics: list[Difference] = []
    counts: dict[Movement, int] = {}
    cases: dict[Movement, list[CaseChange]] = {}
    """A bounded list for each movement. Cases in regressed groups come first."""
    left_out: dict[ExclusionReason, int] = {}
    differed: list[str] = []
    variants: list[VariantChange] = []
    sampling: Sampling | None = None
    """None for a comparison that made no calls."""
    single_samples: bool = False

    def __bool__(self) -> bool:
        return self.verdict == "pass"
