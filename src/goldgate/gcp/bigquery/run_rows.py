"""Conversion of a run to rows of the `results` and `runs` tables."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING

from msgspec.structs import replace

from goldgate.core.outcome import compute_named_metrics, flatten_scores
from goldgate.core.records import Case, Verdict
from goldgate.core.values import encode, truncate_text
from goldgate.gcp.bigquery.run_tables import PushedRun
from goldgate.gcp.json_types import JsonObject
from goldgate.reports.exporters.json_run import iter_exported_trials
from goldgate.results.store.runs import StoredRun
from goldgate.results.summary import Summary

if TYPE_CHECKING:
    from goldgate.regression.comparison import Comparison

_MAX_TEXT_LENGTH = 2000


def _compute_revision(run: StoredRun) -> str:
    """Return a string that sorts later after `run` has been resumed."""
    counts = run.count_statuses()
    return f"{run.info.seconds:012.3f}-{sum(counts.values()) - counts['not_run']:010}"


def build_run_row(run: StoredRun, summary: Summary, gate: Comparison | None) -> PushedRun:
    info = run.info
    row = PushedRun(
        run_id=info.id,
        created_at=datetime.fromisoformat(info.created),
        load_id=_compute_revision(run),
        trials=summary.overall.total,
        run_verdict=summary.verdict,
        pass_rate=summary.overall.pass_rate,
        suites=[suite.name for suite in info.suites],
        tags=list(info.tags),
        git_commit=info.commit,
    )
    if gate is None:
        return row
    groups = [gate.overall, *gate.suites, *gate.categories, *gate.difficulties, *gate.metrics]
    return replace(
        row,
        gate_verdict=gate.verdict,
        baseline_run_id=gate.baseline,
        gate_reasons=" ".join(reason.message for reason in gate.reasons),
        gate_groups=encode([group for group in groups if group]).decode(),
    )


def _compute_score_components(verdict: Verdict) -> dict[str, float | None]:
    """Return the score of each metric, and of each check with no metric. A second `contains` is `contains_2`."""
    components = {name: score for name, (_, score, _) in compute_named_metrics(verdict).items()}
    name_counts = Counter(components.keys())
    for score in flatten_scores(verdict.scores):
        if not score.metric:
            name_counts[score.name] += 1
            occurrence = name_counts[score.name]
            components[score.name if occurrence == 1 else f"{score.name}_{occurrence}"] = score.value
    return components


def iter_result_rows(run: StoredRun, load_id: str) -> Iterator[JsonObject]:
    """Yield a row for each trial. `record` is the trial in the run file format, from which the run is restored."""
    info = run.info
    case = Case()
    variant_columns = [
        {
            "run_id": info.id,
            "run_created_at": info.created,
            "load_id": load_id,
            "suite": info.suites[variant.suite].name,
            "variant": variant.label,
            "variant_index": variant.index,
            "system_version": variant.system_version,
            "prompt_version": variant.prompt_version,
            "model_version": variant.model_version,
            "golden_set": info.suites[variant.suite].goldens,
            "golden_version": info.suites[variant.suite].golden_version,
        }
        for variant in info.variants
    ]
    for result, record in iter_exported_trials(run):
        case = record.case or case  # the planned case, which is what a summary counts
        output = result.output
        yield variant_columns[record.variant] | {
            "golden_id": case.id,
            "position": record.position,
            "repeat_index": record.repeat,
            "category": case.category or None,
            "difficulty": case.difficulty or None,
            "weight": case.weight,
            "status": record.status,
            "overall_score": record.verdict.score,
            "score_components": _compute_score_components(record.verdict),
            "reason": truncate_text(record.verdict.reason, _MAX_TEXT_LENGTH),
            "output": output and truncate_text(output.text, _MAX_TEXT_LENGTH),
            "latency_ms": output and output.latency_ms,
            "cost": output and output.cost,
            "record": encode({"goldgate": record}).decode(),
        }
