"""Describes the configuration differences between two runs."""

from collections.abc import Iterator
from pathlib import Path

from goldgate.core.directories import format_path
from goldgate.core.records import RunInfo
from goldgate.core.values import format_count
from goldgate.regression.matching import VariantPair
from goldgate.regression.paired_results import PairedResults


def list_config_changes(paired_results: PairedResults) -> list[str]:
    old, new = paired_results.old.info, paired_results.new.info
    changes: list[str] = []
    for pair in paired_results.pairs:
        prefix = f"{pair.label}: " if len(paired_results.pairs) > 1 else ""
        changes.extend(prefix + change for change in _iter_pair_changes(pair, old, new))
    for variant in paired_results.added_variants:
        changes.append(f"only in the candidate: {new.suites[variant.suite].name}: {variant.label}")
    if _format_commit(old) != _format_commit(new):
        changes.append(f"commit {_format_commit(old)} → {_format_commit(new)}")
    return changes


def _format_commit(info: RunInfo) -> str:
    short_hash = (info.commit or "none")[:8]
    return f"{short_hash} (dirty)" if info.dirty else short_hash


def _format_target(target: str) -> str:
    """Shorten a script's absolute path, which is how a script from the command line is stored."""
    return f"file://{format_path(Path(target.removeprefix('file://')))}" if target.startswith("file:///") else target


def _iter_pair_changes(pair: VariantPair, old: RunInfo, new: RunInfo) -> Iterator[str]:
    before, after = pair.old, pair.new
    suites = old.suites[before.suite], new.suites[after.suite]
    for name, old_value, new_value in (
        ("system", before.system_version, after.system_version),
        ("provider", _format_target(before.target), _format_target(after.target)),
        ("model", before.model_version, after.model_version),
        ("prompt", before.prompt_version, after.prompt_version),
        ("goldens", *(f"{suite.goldens or ''} {suite.golden_version}".strip() for suite in suites)),
    ):
        if old_value != new_value:
            yield f"{name} {old_value or 'none'} → {new_value or 'none'}"
    if before.prompt != after.prompt and before.prompt_version == after.prompt_version:
        yield f"the text of prompt {after.prompt_version}"
    if before.call and after.call:
        old_options, new_options = before.call["options"], after.call["options"]
        if changed := sorted(
            key for key in {*old_options, *new_options} - {"model"} if old_options.get(key) != new_options.get(key)
        ):
            yield f"model settings: {', '.join(changed)}"
    if pair.exclusions["checks_changed"]:
        yield f"the checks of {format_count(pair.exclusions['checks_changed'], 'case')}"
