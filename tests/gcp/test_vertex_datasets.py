"""Import and export of Vertex AI's evaluation datasets."""

# ruff: noqa: F811
import json
from pathlib import Path

import pytest

from goldgate import GoldgateError, golden_sets
from goldgate.gcp.vertex import datasets
from tests.support.project import get_statuses, make_cases
from tests.support.vertex_fake import vertex  # noqa: F401

STEP = {"tool_name": "set_light", "tool_input": {"room": "hall", "on": True}}
ROWS = [
    {
        "id": "a",
        "category": "home",
        "prompt": "Light {{ the }} hall",
        "reference": "It is on",
        "reference_trajectory": [STEP],
        "baseline_model_response": "Done",
        "response": "It is on",
        "predicted_trajectory": [{"tool_name": "look", "tool_input": {}}, STEP],
        "bleu/score": 0.5,
    },
    {
        "id": "b",
        "prompt": "=1+1",
        "reference": "It is on",
        "reference_trajectory": [STEP],
        "baseline_model_response": "Switched it",
        "response": "No",
        "predicted_trajectory": [],
    },
]


def read_json_lines(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


@pytest.mark.slow
def test_golden_set_import_and_export_round_trip(project):
    project.write("rows.json", ROWS)
    assert "Released home v1.0" in project.run_cli("vertex", "import", "rows.json", "--name", "home").stdout
    first = golden_sets.read("home")[0]
    assert (first.input, first.expected_output) == (
        {"prompt": ROWS[0]["prompt"], "baseline_model_response": "Done"},
        "It is on",
    )
    assert first.expected_tool_calls == [{"name": "set_light", "arguments": STEP["tool_input"]}]
    assert (
        project.run_cli("vertex", "export", "--goldens", "home", "-o", "out.jsonl").stdout
        == "Wrote 2 rows to out.jsonl.\n"
    )
    assert read_json_lines("out.jsonl") == ROWS
    assert (
        "must be a new .jsonl file"
        in project.run_cli("vertex", "export", "--goldens", "home", "-o", "out.jsonl").stderr
    )


@pytest.mark.slow
def test_pandas_csv_imports_as_a_suite_whose_run_can_be_exported(project, vertex):
    import pandas

    pandas.DataFrame(ROWS).rename(columns=str.title).to_csv("rows.csv", index=False)
    assert project.run_cli("vertex", "import", "rows.csv", "--suite", "evals").returncode == 0
    results = list(project.run("evals").results())
    assert get_statuses(results) == ["passed", "failed"]
    assert [[score.value for score in result.verdict.scores] for result in results] == [[1, 1, 1], [0, 0, 0]]
    assert datasets.export_run("last", "run.jsonl") == (2, 0)
    assert read_json_lines("run.jsonl") == [
        {name: cell for name, cell in row.items() if "/" not in name} for row in ROWS
    ]
    assert "already exists" in project.run_cli("vertex", "import", "rows.csv", "--suite", "evals").stderr


def test_rows_without_prompts_import_as_a_suite(project, vertex):
    project.write("rows.csv", "response,reference\nIt is on,It is on\nNo,It is on\n")
    assert get_statuses(project.run(datasets.import_suite("rows.csv", "evals")).results()) == ["passed", "failed"]


def test_a_secret_in_a_prompt_is_not_exported(project, monkeypatch):
    monkeypatch.setenv("APP_TOKEN", "tok-1234567890")
    project.write_suite(prompts=["Use {{ env.APP_TOKEN }} to say {{text}}"])
    datasets.export_suite("goldgate.yaml", "suite.jsonl")
    (row,) = read_json_lines("suite.jsonl")
    assert "tok-1234567890" not in row["prompt"] and row["prompt"].endswith("to say hello")


def test_suite_export_needs_no_api_key_and_run_export_counts_missing_outputs(project):
    tests = [{"id": "x", "vars": {"text": "hi"}, "expected": {"n": 1}}]
    project.write_suite(prompts=["Say {{text}}"], providers=["anthropic:claude-sonnet-5"], tests=tests)
    assert datasets.export_suite("goldgate.yaml", "suite.jsonl") == 1
    assert read_json_lines("suite.jsonl") == [{"id": "x", "prompt": "Say hi", "reference": '{"n":1}', "text": "hi"}]
    project.run_results(
        providers=["recorded:answer", "echo"], tests=[*make_cases("a"), {"vars": {"text": "b", "answer": "c"}}]
    )
    assert "Choose with RUN:LABEL" in project.run_cli("vertex", "export", "--run", "last", "-o", "run.jsonl").stderr
    assert datasets.export_run("last:recorded:answer", "run.jsonl") == (1, 1)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("promt,reference\na,b\n", "rows.csv:2: this row has no `prompt`."),
        ("prompt,reference_trajectory\na,[]\nb,find\n", "rows.csv:3: `reference_trajectory` is"),
        ("prompt,reference\na,b\na,c\n", "rows.csv, case 2: the id"),
        ("prompt,reference\n", "holds no rows"),
    ],
)
def test_invalid_file_is_reported_and_nothing_is_written(project, text, expected_message):
    project.write("rows.csv", text)
    with pytest.raises(GoldgateError) as caught:
        datasets.import_goldens("rows.csv", "home")
    assert expected_message in str(caught.value)
    assert not Path("goldens").exists()
