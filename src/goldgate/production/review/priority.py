"""The review priority of traces, and the reasons for it."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from msgspec import Struct

from goldgate.production.review.similarity import RowIndexes, SimilarityIndex

ReasonKind = Literal["error", "refusal", "low_score", "far"]

_WEIGHTS: dict[ReasonKind, float] = {"error": 0.8, "refusal": 0.8, "low_score": 0.9, "far": 0.6}
_REPEAT_DISCOUNT = 0.9
"""Each selection multiplies the priority of the rest of its kind by this, so that one outage does not fill the list."""


class PriorityReason(Struct, frozen=True):
    kind: ReasonKind
    text: str
    strength: float = 1.0
    """From 0 to 1."""

    @property
    def review_priority(self) -> float:
        return _WEIGHTS[self.kind] * self.strength


def compute_review_priority(reasons: Sequence[PriorityReason]) -> float:
    """Return a priority from 0 to 1, which every reason increases."""
    return 1 - math.prod(1 - reason.review_priority for reason in reasons)


def select_traces(
    index: SimilarityIndex, rows: RowIndexes, reasons: Sequence[Sequence[PriorityReason]]
) -> Iterator[tuple[int, int]]:
    """Yield indexes into `rows` by descending priority, each with its number of near-duplicates.

    Every row has at least one reason, the strongest first. A tie goes to the earlier row.
    """
    priorities = np.array([compute_review_priority(row_reasons) for row_reasons in reasons])
    kinds = np.array([list(_WEIGHTS).index(row_reasons[0].kind) for row_reasons in reasons])
    is_pending = np.ones(len(rows), bool)
    compare = index.build_comparator(rows)
    while is_pending.any():
        best_index = int(np.where(is_pending, priorities, -1).argmax())
        is_pending[best_index] = False
        is_duplicate = is_pending & (compare(rows[best_index : best_index + 1])[0] >= index.duplicate_threshold)
        is_pending &= ~is_duplicate
        priorities[kinds == kinds[best_index]] *= _REPEAT_DISCOUNT
        yield best_index, int(is_duplicate.sum())
