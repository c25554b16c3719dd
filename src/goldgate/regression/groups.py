"""The groups of cases that a comparison reports, and the policy rule that applies to each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from msgspec import Struct

from goldgate.core.gate_policy import DropRule, GatePolicy
from goldgate.core.group_names import UNLABELLED, get_group_sort_key
from goldgate.regression.paired_results import PASS_RATE, SCORE, PairedResults
from goldgate.stats.samples import IntArray

GroupScope = Literal["overall", "suite", "category", "difficulty", "metric"]
type GroupKey = tuple[str | None, GroupScope, str]
MEASURE_NAMES = ("pass_rate", "score")


class Acceptance(Struct, frozen=True, forbid_unknown_fields=True):
    """An accepted drop in one group. It applies to one `baseline`, up to the sizes in `drops`."""

    baseline: str
    suite: str | None
    scope: GroupScope
    name: str
    drops: dict[str, float]
    reason: str
    date: str

    @property
    def group_key(self) -> GroupKey:
        return self.suite, self.scope, self.name


@dataclass
class Group:
    """A set of units. `column` holds its pass rate and `column + 1` its score. Without a `rule` it does not gate."""

    scope: GroupScope
    name: str
    suite: str | None
    units: IntArray
    column: int = PASS_RATE
    rule: DropRule | None = None
    policy: GatePolicy | None = None
    acceptance: Acceptance | None = None
    hypothesis_indexes: list[int] = field(default_factory=list)
    offsets: tuple[int, ...] = (PASS_RATE, SCORE)
    """The measures that it has, as offsets from `column`. A score-only metric has no pass rate."""

    @property
    def key(self) -> GroupKey:
        return self.suite, self.scope, self.name


def _split_by_label(labels: IntArray, names: Sequence[object], units: IntArray) -> Iterator[tuple[str, IntArray]]:
    order = units[np.argsort(labels[units], kind="stable")]
    codes, starts = np.unique(labels[order], return_index=True)
    units_by_name = {
        str(names[label]): group_units
        for label, group_units in zip(codes.tolist(), np.split(order, starts[1:]), strict=False)
    }
    if units_by_name.keys() != {UNLABELLED}:
        yield from ((name, units_by_name[name]) for name in sorted(units_by_name, key=get_group_sort_key))


def build_groups(paired_results: PairedResults) -> list[Group]:
    """Return the overall group first. With one variant pair it doubles as the suite group."""
    if not len(paired_results.weights):
        return []
    policies = [paired_results.new.info.suites[pair.new.suite].gate for pair in paired_results.pairs]
    # The overall group uses the largest threshold, so that a drop one suite allows cannot fail the total.
    loosest = max(policies, key=lambda policy: policy.compute_threshold(1.0))
    groups = [Group("overall", "overall", None, np.arange(len(paired_results.weights)), rule=loosest)]
    for index, (pair, policy) in enumerate(zip(paired_results.pairs, policies, strict=True)):
        units = np.flatnonzero(paired_results.unit_pairs == index)
        if not len(units):
            continue
        suite = pair.label if len(policies) > 1 else None
        if len(policies) > 1:
            groups.append(Group("suite", pair.label, suite, units, rule=policy))
        for name, group_units in _split_by_label(paired_results.categories, paired_results.category_names, units):
            category_rule = policy.categories.get(name, DropRule())
            groups.append(Group("category", name, suite, group_units, rule=category_rule, policy=policy))
        for name, group_units in _split_by_label(paired_results.difficulties, paired_results.difficulty_names, units):
            groups.append(Group("difficulty", name, suite, group_units))
        for name, column in paired_results.metrics.items():
            offsets = (PASS_RATE, SCORE) if paired_results.get_measured_units(column)[units].any() else (SCORE,)
            group_units = units[paired_results.get_measured_units(column + offsets[0])[units]]
            if len(group_units):
                rule = policy.metrics.get(name)
                groups.append(
                    Group("metric", name, suite, group_units, column=column, rule=rule, policy=policy, offsets=offsets)
                )
    return groups
