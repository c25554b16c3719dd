"""The records for a suite's `gate:` key, which defines a regression."""

from typing import Annotated

from msgspec import Meta, Struct

from goldgate.core.values import Proportion

NonNegativeFloat = Annotated[float, Meta(ge=0)]

DEFAULT_DROP = 0.03


class DropRule(Struct, frozen=True, forbid_unknown_fields=True, rename="camel", omit_defaults=True):
    """Limits on a score, which runs from 0 to 1: 3 points is 0.03. If both drops are set, the smaller applies."""

    max_drop: Proportion | None = None
    max_relative_drop: Proportion | None = None
    floor: Proportion | None = None

    def compute_threshold(self, baseline: float, otherwise: DropRule | None = None) -> float:
        """Return the largest allowed drop from `baseline`. The rule `otherwise` applies if this one sets no drop."""
        relative_drop = None if self.max_relative_drop is None else self.max_relative_drop * baseline
        if configured_drops := [drop for drop in (self.max_drop, relative_drop) if drop is not None]:
            return min(configured_drops)
        return otherwise.compute_threshold(baseline) if otherwise else DEFAULT_DROP


class GatePolicy(DropRule, frozen=True):
    """The inherited `DropRule` applies to the suite, and its drops to each category that sets none."""

    categories: dict[str, DropRule] = {}
    metrics: dict[str, DropRule] = {}
    must_pass: tuple[str | int, ...] = ()
    max_cost_per_case: NonNegativeFloat | None = None
    max_cost_increase: NonNegativeFloat | None = None
    max_latency_p95_ms: NonNegativeFloat | None = None
    max_latency_increase: NonNegativeFloat | None = None
    max_error_rate: Proportion = 0.0
    min_overlap: Proportion = 0.8
    baseline: str | None = None

    @property
    def limits_latency(self) -> bool:
        return self.max_latency_p95_ms is not None or self.max_latency_increase is not None
