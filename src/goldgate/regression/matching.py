"""Matches the variants and cases of two runs: by name, id and content, never by position."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from msgspec.structs import replace

from goldgate.core.hashing import compute_hash
from goldgate.core.outcome import RunColumns
from goldgate.core.records import Case, RunInfo, Variant
from goldgate.core.values import parse_json
from goldgate.stats.samples import BoolArray, IntArray

ExclusionReason = Literal["added", "removed", "golden_changed", "checks_changed", "not_judged"]

_VARIANT_MATCH_KEYS: Sequence[Callable[[Variant], Hashable]] = (
    lambda variant: (variant.target_label, variant.prompt_label),
    lambda variant: variant.target_label,
    lambda variant: variant.prompt_label,
    lambda variant: None,
)


@dataclass(frozen=True)
class VariantPair:
    """One variant from each run, and the indexes of the cases that can be compared between them."""

    label: str
    old: Variant
    new: Variant
    old_case_indexes: IntArray
    new_case_indexes: IntArray
    old_planned: IntArray
    new_planned: IntArray
    exclusions: Counter[ExclusionReason]


def match_variants(
    old: RunInfo, new: RunInfo, old_variants: list[Variant], new_variants: list[Variant]
) -> list[tuple[Variant, Variant]]:
    """Pair variants within a suite: by both labels, then by either, then the last unmatched one of each run."""
    is_single_suite = (
        len({variant.suite for variant in old_variants}) == len({variant.suite for variant in new_variants}) == 1
    )
    matched: list[tuple[Variant, Variant]] = []
    for key in _VARIANT_MATCH_KEYS:
        groups: defaultdict[Hashable, tuple[list[Variant], list[Variant]]] = defaultdict(lambda: ([], []))
        for side, (info, variants) in enumerate(((old, old_variants), (new, new_variants))):
            for variant in variants:
                if all(variant is not pair[side] for pair in matched):
                    groups[is_single_suite or info.suites[variant.suite].name, key(variant)][side].append(variant)
        matched += [(before[0], after[0]) for before, after in groups.values() if len(before) == len(after) == 1]
    return sorted(matched, key=lambda pair: pair[1].index)


def align_recorded_cases(
    old: RunColumns, new: RunColumns, old_cases: Iterable[Case], new_cases: Iterable[Case]
) -> RunColumns:
    """Return `old` with the candidate's id and hash for each case that differs only by a recorded output.

    A run excludes its own output column from a case's hash, but treats the other run's output column as an input.
    """
    old_output_columns, new_output_columns = (
        {name for suite in side.info.suites for name in suite.answers} for side in (old, new)
    )
    if old_output_columns == new_output_columns:
        return old

    def iter_keys(cases: Iterable[Case]) -> Iterator[tuple[str, int]]:
        key_counts: Counter[str] = Counter()
        for case in cases:
            inputs = {
                name: value
                for name, value in case.vars.items()
                if name not in old_output_columns and name not in new_output_columns
            }
            explicit_id = None if case.id.startswith(case.input_hash[:12]) else case.id
            key = compute_hash(explicit_id, inputs, case.prefix, case.suffix, case.expected, case.expected_tool_calls)
            key_counts[key] += 1
            yield key, key_counts[key]

    new_identities = dict(zip(iter_keys(new_cases), zip(new.ids, new.hashes, strict=True), strict=True))
    old_cases_by_key = zip(iter_keys(old_cases), old.ids, old.hashes, strict=True)
    identities = [new_identities.get(key, (name, case_hash)) for key, name, case_hash in old_cases_by_key]
    return replace(old, ids=[name for name, _ in identities], hashes=[case_hash for _, case_hash in identities])


def list_planned_cases(columns: RunColumns, variant: Variant) -> IntArray:
    """Return the indexes of the cases that were planned for `variant`."""
    is_planned = np.asarray(columns.suites) == variant.suite
    if any(columns.only_variants):
        is_planned &= np.array(
            [
                variant_filter is None or variant.index in parse_json(variant_filter)
                for variant_filter in columns.only_variants
            ]
        )
    return np.flatnonzero(is_planned)


def match_cases(
    label: str,
    old: RunColumns,
    new: RunColumns,
    *,
    variants: tuple[Variant, Variant],
    judged: tuple[BoolArray, BoolArray],
) -> VariantPair:
    """Pair the cases of `variants` by id. `judged` marks, for each run, the case indexes that have a usable result."""
    old_planned, new_planned = list_planned_cases(old, variants[0]), list_planned_cases(new, variants[1])
    old_index_by_id = {old.ids[case_index]: case_index for case_index in old_planned.tolist()}
    old_judged, new_judged = (flags.tolist() for flags in judged)
    exclusions: Counter[ExclusionReason] = Counter()
    index_pairs = []
    for case_index in new_planned.tolist():
        old_index = old_index_by_id.pop(new.ids[case_index], None)
        if old_index is None:
            exclusions["added"] += 1
        elif old.hashes[old_index] != new.hashes[case_index]:
            exclusions["golden_changed"] += 1
        elif old.checks[old_index] != new.checks[case_index]:
            exclusions["checks_changed"] += 1
        elif not (old_judged[old_index] and new_judged[case_index]):
            exclusions["not_judged"] += 1
        else:
            index_pairs.append((old_index, case_index))
    exclusions["removed"] = len(old_index_by_id)
    old_indexes, new_indexes = np.array(index_pairs, dtype=np.int64).reshape(-1, 2).T
    return VariantPair(
        label=label,
        old=variants[0],
        new=variants[1],
        old_case_indexes=old_indexes,
        new_case_indexes=new_indexes,
        old_planned=old_planned,
        new_planned=new_planned,
        exclusions=+exclusions,
    )
