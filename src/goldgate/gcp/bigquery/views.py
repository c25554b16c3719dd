"""The views that reports read.

To add a view, write a function that builds its query and append a `ViewDefinition` to `VIEW_DEFINITIONS`.
`goldgate bigquery init` then creates it, and `goldgate bigquery links` lists it.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from goldgate.core.group_names import UNLABELLED
from goldgate.gcp.bigquery.schema import Dataset, View
from goldgate.gcp.bigquery.tables import RESULTS, RUNS

_VARIANT_COLUMNS = """run_id, run_created_at, run_verdict, gate_verdict, accepted_at, tags, git_commit, suite, variant,
  variant_index, system_version, prompt_version, model_version, golden_set, golden_version"""

# These match `StatusCounts` in `goldgate.results`: no error can raise the pass rate, and a target error scores 0.
_AGGREGATE_COLUMNS = """COUNT(*) AS total,
  COUNTIF(status = 'passed') AS passed,
  COUNTIF(status = 'failed') AS failed,
  COUNTIF(status = 'target_error') AS target_error,
  COUNTIF(status = 'scorer_error') AS scorer_error,
  COUNTIF(status = 'skipped') AS skipped,
  COUNTIF(status = 'not_run') AS not_run,
  SAFE_DIVIDE(SUM(IF(status = 'passed', weight, 0)), SUM(IF(status = 'skipped', 0, weight))) AS pass_rate,
  SAFE_DIVIDE(
    SUM(weight * IFNULL(overall_score, 0)), SUM(IF(status IN ('passed', 'failed', 'target_error'), weight, 0))
  ) AS mean_score,
  COUNTIF(status IN ('passed', 'failed')) / COUNT(*) AS coverage"""


def build_latest_runs_query(dataset: Dataset) -> str:
    """Return a query for one row per run. BigQuery allows concurrent inserts, so `runs` can hold duplicates."""
    return f"""SELECT * FROM {dataset.quote_table(RUNS.name)} WHERE TRUE
  QUALIFY ROW_NUMBER() OVER (PARTITION BY run_id ORDER BY load_id DESC, accepted_at DESC, gate_verdict DESC) = 1"""


def _build_whole_results_query(dataset: Dataset) -> str:
    label_columns = {name: f"IFNULL(r.{name}, '{UNLABELLED}') AS {name}" for name in ("category", "difficulty")}
    columns = ",\n  ".join(label_columns.get(name, f"r.{name}") for name in RESULTS.columns if name != "record")
    return f"""SELECT
  {columns},
  p.run_verdict, p.gate_verdict, p.accepted_at, ARRAY_TO_STRING(p.tags, ', ') AS tags, p.git_commit
FROM {dataset.quote_table(RESULTS.name)} AS r
JOIN (
  {build_latest_runs_query(dataset)}
) AS p ON p.run_id = r.run_id AND p.load_id = r.load_id
WHERE TRUE
QUALIFY COUNT(*) OVER (PARTITION BY r.run_created_at, r.run_id) = p.trials"""


def _build_scores_query(dataset: Dataset, group_column: str | None = None) -> str:
    key_columns = f"{_VARIANT_COLUMNS}, {group_column}" if group_column else _VARIANT_COLUMNS
    source = dataset.quote_table("whole_results")
    return f"SELECT\n  {key_columns},\n  {_AGGREGATE_COLUMNS}\nFROM {source}\nGROUP BY\n  {key_columns}"


def _build_gate_verdicts_query(dataset: Dataset) -> str:
    return f"""SELECT
  p.run_id, p.created_at AS run_created_at, p.baseline_run_id, p.gate_verdict, p.gate_reasons,
  ARRAY_TO_STRING(p.suites, ', ') AS suites, ARRAY_TO_STRING(p.tags, ', ') AS tags, p.git_commit,
  IFNULL(JSON_VALUE(g, '$.scope'), 'overall') AS scope,
  IFNULL(JSON_VALUE(g, '$.name'), 'overall') AS name,
  JSON_VALUE(g, '$.suite') AS suite,
  CAST(JSON_VALUE(g, '$.cases') AS INT64) AS cases,
  CAST(JSON_VALUE(g, '$.baseline') AS FLOAT64) AS baseline_pass_rate,
  CAST(JSON_VALUE(g, '$.candidate') AS FLOAT64) AS pass_rate,
  CAST(JSON_VALUE(g, '$.baseline_score') AS FLOAT64) AS baseline_mean_score,
  CAST(JSON_VALUE(g, '$.candidate_score') AS FLOAT64) AS mean_score,
  JSON_VALUE(g, '$.verdict') AS group_verdict,
  JSON_VALUE(g, '$.accepted') AS accepted_because
FROM (
  {build_latest_runs_query(dataset)}
) AS p
LEFT JOIN UNNEST(JSON_QUERY_ARRAY(p.gate_groups, '$')) AS g
WHERE p.gate_verdict IS NOT NULL"""


def _build_regression_alerts_query(dataset: Dataset) -> str:
    return f"""SELECT * FROM {dataset.quote_table("gate_verdicts")}
WHERE gate_verdict != 'pass' AND (scope = 'overall' OR group_verdict != 'pass')"""


class ViewDefinition(NamedTuple):
    name: str
    description: str
    build_query: Callable[[Dataset], str]
    has_report_link: bool = True


VIEW_DEFINITIONS = (
    ViewDefinition(
        "whole_results",
        "Each trial of each run that was pushed whole.",
        _build_whole_results_query,
        has_report_link=False,
    ),
    ViewDefinition("scores_by_version", "Each variant of each run, with its versions.", _build_scores_query),
    ViewDefinition(
        "scores_by_category",
        "Each category of each variant and run.",
        partial(_build_scores_query, group_column="category"),
    ),
    ViewDefinition(
        "scores_by_difficulty",
        "Each difficulty of each variant and run.",
        partial(_build_scores_query, group_column="difficulty"),
    ),
    ViewDefinition("gate_verdicts", "Each group of cases that each gate compared.", _build_gate_verdicts_query),
    ViewDefinition(
        "regression_alerts", "Each gate that did not pass, and the groups at fault.", _build_regression_alerts_query
    ),
)
"""In creation order: a view comes after the views that it selects from."""


def build_views(dataset: Dataset) -> list[View]:
    return [View(view.name, view.description, view.build_query(dataset)) for view in VIEW_DEFINITIONS]
