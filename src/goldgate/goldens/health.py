"""Checks whether a golden set can detect a regression and resembles production traffic."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from goldgate.core.group_names import UNLABELLED, normalize_name
from goldgate.core.hashing import compute_hash
from goldgate.core.values import format_count, map_leaves, to_text
from goldgate.goldens.golden import Golden

MIN_GOLDENS = 50
MIN_GOLDENS_PER_CATEGORY = 20
TOO_EASY_PASS_RATE = 0.95
RECOMMENDED_SOURCE_SHARES = {"real traffic": 0.60, "expert": 0.25, "synthetic": 0.15}
_MAX_SHARE_DEVIATION = 0.15
_SOURCE_PREFIXES = {
    "production": ("prod", "traffic", "real", "log"),
    "predecessor": ("predecessor", "legacy", "previous"),
    "expert": ("expert", "sme"),
    "synthetic": ("synth", "generat", "model"),
}


class Concern(Struct, frozen=True):
    kind: Literal["size", "thin", "duplicates", "edge_cases", "too_easy", "never_passed", "sources"]
    message: str
    goldens: list[str] = []


class CategoryHealth(Struct, frozen=True):
    name: str
    goldens: int
    edge_cases: int
    smallest_drop: float
    """The drop in pass rate when the golden with the lowest weight fails."""


class RunHistory(Struct, frozen=True):
    """The results of the stored runs of a set."""

    runs: int = 0
    latest_pass_rate: float | None = None
    never_passed: frozenset[str] = frozenset()
    """The goldens that have failed, and have passed in none of the runs."""


class Health(Struct, frozen=True):
    goldens: int
    retired: int
    categories: list[CategoryHealth]
    sources: dict[str, float]
    runs: int
    latest_pass_rate: float | None
    concerns: list[Concern]


@lru_cache(256)
def _classify_source(source: str) -> str:
    normalized = normalize_name(source)
    return next((name for name, prefixes in _SOURCE_PREFIXES.items() if normalized.startswith(prefixes)), "unknown")


def assess_health(all_goldens: Sequence[Golden], history: RunHistory) -> Health:
    goldens = [golden for golden in all_goldens if golden.is_active]
    groups: defaultdict[str, list[Golden]] = defaultdict(list)
    for golden in goldens:
        groups[golden.category or UNLABELLED].append(golden)
    categories = [
        CategoryHealth(
            name=name,
            goldens=len(members),
            edge_cases=sum(golden.difficulty == "edge_case" for golden in members),
            smallest_drop=min(golden.weight for golden in members) / sum(golden.weight for golden in members),
        )
        for name, members in sorted(groups.items())
    ]
    source_counts = Counter(_classify_source(to_text(golden.metadata.get("source") or "")) for golden in goldens)
    sources = {name: source_counts[name] / max(1, len(goldens)) for name in (*_SOURCE_PREFIXES, "unknown")}
    concerns = [
        *_check_coverage(goldens, categories),
        *_check_duplicates(goldens),
        *_check_run_history(goldens, history),
        *_check_source_mix(sources),
    ]
    return Health(
        goldens=len(goldens),
        retired=len(all_goldens) - len(goldens),
        categories=categories,
        sources=sources,
        runs=history.runs,
        latest_pass_rate=history.latest_pass_rate,
        concerns=concerns,
    )


def _check_coverage(goldens: Sequence[Golden], categories: Sequence[CategoryHealth]) -> Iterator[Concern]:
    if len(goldens) < MIN_GOLDENS:
        yield Concern(
            "size", f"With {format_count(len(goldens), 'golden')}, scores are noisy. Aim for {MIN_GOLDENS} or more."
        )
    small_categories = [
        f"{category.name} ({category.smallest_drop * 100:.1f} points)"
        for category in categories
        if category.goldens < MIN_GOLDENS_PER_CATEGORY
    ]
    if small_categories:
        problem = f"These categories have fewer than {MIN_GOLDENS_PER_CATEGORY} goldens, and cannot detect a drop below"
        yield Concern("thin", f"{problem}: {', '.join(small_categories)}.")
    if without_edge_cases := [category.name for category in categories if not category.edge_cases]:
        yield Concern("edge_cases", f"No golden has the difficulty edge_case in: {', '.join(without_edge_cases)}.")


def _check_duplicates(goldens: Sequence[Golden]) -> Iterator[Concern]:
    goldens_by_input: defaultdict[str, list[Golden]] = defaultdict(list)
    for golden in goldens:
        normalized_input = map_leaves(
            golden.input, lambda leaf: " ".join(leaf.casefold().split()) if isinstance(leaf, str) else leaf
        )
        goldens_by_input[compute_hash(normalized_input)].append(golden)
    for duplicates in goldens_by_input.values():
        if len(duplicates) == 1:
            continue
        if len({compute_hash(golden.expected_output) for golden in duplicates}) > 1:
            message = "These have the same input, but expect different outputs. Retire all but one."
        else:
            message = "These have the same input. Retire all but one."
        yield Concern("duplicates", message, [golden.golden_id for golden in duplicates])


def _check_run_history(goldens: Sequence[Golden], history: RunHistory) -> Iterator[Concern]:
    if history.latest_pass_rate is not None and history.latest_pass_rate >= TOO_EASY_PASS_RATE:
        yield Concern(
            "too_easy",
            f"{history.latest_pass_rate:.1%} passed in the latest run, so the set has become too easy. "
            "Add harder cases.",
        )
    if never_passed_ids := [golden.golden_id for golden in goldens if golden.golden_id in history.never_passed]:
        problem = (
            f"{format_count(len(never_passed_ids), 'golden')} passed in none of {format_count(history.runs, 'run')}."
        )
        yield Concern("never_passed", f"{problem} Check the expected output.", never_passed_ids)


def _check_source_mix(sources: dict[str, float]) -> Iterator[Concern]:
    shares = sources | {"real traffic": sources["production"] + sources["predecessor"]}
    if any(abs(shares[name] - share) > _MAX_SHARE_DEVIATION for name, share in RECOMMENDED_SOURCE_SHARES.items()):
        mix = ", ".join(
            f"{shares[name]:.0%} {name} (guide: {share:.0%})" for name, share in RECOMMENDED_SOURCE_SHARES.items()
        )
        message = f"The mix is {mix}."
        if shares["unknown"]:
            message += f" {shares['unknown']:.0%} have no `source` among {', '.join(_SOURCE_PREFIXES)}."
        yield Concern("sources", message)
