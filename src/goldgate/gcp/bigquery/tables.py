"""The tables that Goldgate creates in BigQuery. Their columns are a released format."""

from goldgate.gcp.bigquery.schema import Table


def build_goldens_table(name: str) -> Table:
    columns = {
        "golden_id": "STRING NOT NULL",
        "version": "STRING NOT NULL",
        "category": "STRING",
        "difficulty": "STRING",
        "input": "JSON NOT NULL",
        "expected_output": "JSON",
        "expected_tool_calls": "ARRAY<STRING>",
        "metadata": "JSON",
        "created_at": "TIMESTAMP NOT NULL",
        "is_active": "BOOL NOT NULL",
    }
    return Table(
        name=name,
        description="One row for each golden in each version.",
        columns=columns,
        cluster_columns=("version", "golden_id"),
    )


RELEASES = Table(
    name="golden_releases",
    description="Each version of each table of goldens, exactly as it was released.",
    columns={
        "golden_table": "STRING NOT NULL",
        "version": "STRING NOT NULL",
        "load_id": "STRING NOT NULL",
        "released_at": "TIMESTAMP NOT NULL",
        "note": "STRING",
        "position": "INT64 NOT NULL",
        "record": "STRING NOT NULL",
    },
    cluster_columns=("golden_table", "version"),
)

RESULTS = Table(
    name="results",
    description="One row for each trial. Read it through whole_results, which leaves out unfinished pushes.",
    columns={
        "run_id": "STRING NOT NULL",
        "run_created_at": "TIMESTAMP NOT NULL",
        "load_id": "STRING NOT NULL",
        "suite": "STRING NOT NULL",
        "variant": "STRING NOT NULL",
        "variant_index": "INT64 NOT NULL",
        "system_version": "STRING",
        "prompt_version": "STRING",
        "model_version": "STRING",
        "golden_set": "STRING",
        "golden_version": "STRING",
        "golden_id": "STRING NOT NULL",
        "position": "INT64 NOT NULL",
        "repeat_index": "INT64 NOT NULL",
        "category": "STRING",
        "difficulty": "STRING",
        "weight": "FLOAT64 NOT NULL",
        "status": "STRING NOT NULL",
        "overall_score": "FLOAT64",
        "score_components": "JSON",
        "reason": "STRING",
        "output": "STRING",
        "latency_ms": "FLOAT64",
        "cost": "FLOAT64",
        "record": "STRING NOT NULL",
    },
    cluster_columns=("run_id", "suite", "system_version", "golden_id"),
    partition_column="run_created_at",
)

RUNS = Table(
    name="runs",
    description="One row for each run, written once all its results are loaded.",
    columns={
        "run_id": "STRING NOT NULL",
        "created_at": "TIMESTAMP NOT NULL",
        "load_id": "STRING NOT NULL",
        "trials": "INT64 NOT NULL",
        "run_verdict": "STRING NOT NULL",
        "pass_rate": "FLOAT64",
        "suites": "ARRAY<STRING>",
        "tags": "ARRAY<STRING>",
        "git_commit": "STRING",
        "accepted_at": "TIMESTAMP",
        "gate_verdict": "STRING",
        "baseline_run_id": "STRING",
        "gate_reasons": "STRING",
        "gate_groups": "STRING",
    },
    cluster_columns=("run_id",),
)

TRACES = Table(
    name="traces",
    description="The measurements of every trace. Of rows with one app and id, the highest revision holds.",
    columns={
        "app": "STRING NOT NULL",
        "id": "STRING NOT NULL",
        "timestamp": "TIMESTAMP NOT NULL",
        "revision": "INT64 NOT NULL",  # the send time, in microseconds since the Unix epoch
        "moved": "BOOL",
        "model": "STRING",
        "failed": "BOOL",
        "refused": "BOOL",
        "length": "INT64",
        "latency_ms": "FLOAT64",
        "input_tokens": "INT64",
        "output_tokens": "INT64",
        "cost": "FLOAT64",
        "tools": "ARRAY<STRING>",
        "sampled": "BOOL",
        "scores": "STRING",
    },
    cluster_columns=("app", "model", "timestamp"),
    partition_column="timestamp",
    requires_partition_filter=True,
)

TRACE_CONTENTS = Table(
    name="trace_contents",
    description="The sampled traces, redacted, as JSON. Of rows with one app and id, the highest revision holds.",
    columns={
        "app": "STRING NOT NULL",
        "id": "STRING NOT NULL",
        "timestamp": "TIMESTAMP NOT NULL",
        "revision": "INT64 NOT NULL",
        "content": "STRING NOT NULL",
    },
    cluster_columns=("app", "id"),
    partition_column="timestamp",
    requires_partition_filter=True,
)
