"""Reading case files: common dialects, and errors for invalid or oversized files."""

import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.project import get_outputs

PLAIN_CSV = 'id,text,expected,difficulty\n1,"a, b; c",x,easy\n2,né,y,edge_case\n'
EXPECTED_ROWS = [("1", "a, b; c", "x", "easy"), ("2", "né", "y", "edge_case")]


def load_rows(project, name, content):
    project.write(name, content if isinstance(content, bytes) else content.encode())
    results = project.run_results(dataset=name)
    return [(result.case.id, result.output.value, result.case.expected, result.case.difficulty) for result in results]


@pytest.mark.parametrize(
    "content",
    [
        PLAIN_CSV,
        "\ufeff" + PLAIN_CSV.replace("\n", "\r\n"),
        PLAIN_CSV.replace("\n", "\r"),
        'id;text;expected;difficulty\n1;"a, b; c";x;easy\n2;né;y;edge_case',
        "id\ttext\texpected\tdifficulty\n1\ta, b; c\tx\teasy\n2\tné\ty\tedge_case\n",
        'sep=;\nid;text;expected;difficulty\n1;"a, b; c";x;easy\n2;né;y;edge_case',
        'ID ,Text ,Expected Output,DIFFICULTY\n1,"a, b; c",x,Easy\n2,né,y,Edge case\n',
        'id, text, expected, difficulty\n1, "a, b; c", x, easy\n2, né, y, edge_case\n',
        "Cases for May,,,\n,,,\n" + PLAIN_CSV,
        "Cases for May\n\n" + PLAIN_CSV,
        "# Exported: today, 9:00\n# Source: the wiki\n" + PLAIN_CSV,
        PLAIN_CSV.replace("\n2", "\n\n  \n2") + ",,,\n,,,\n",
        PLAIN_CSV.replace("\n", ",\n"),
    ],
)
def test_csv_dialects_parse_to_the_same_rows(project, content):
    assert load_rows(project, "rows.CSV", content) == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "r.jsonl",
            '\ufeff{"id": 1, "text": "a, b; c", "expected": "x", "difficulty": "easy"}\r\n \r\n'
            '{"ID": 2, "Text": "né", "Expected": "y", "Difficulty": "EDGE-CASE"}',
        ),
        (
            "r.jsonl",
            '[\n{"id": 1, "text": "a, b; c", "expected": "x", "difficulty": "easy"},\n'
            '{"id": 2, "text": "né", "expected": "y", "difficulty": "edge_case"}]',
        ),
        (
            "r.yml",
            "- {golden_id: 1, input: {text: 'a, b; c'}, expected_output: x, difficulty: easy}\n"
            "- {golden_id: 2, input: {Text: né}, expected_output: y, difficulty: edge_case}\n---\n",
        ),
    ],
)
def test_json_and_yaml_variants_parse_to_the_same_rows(project, name, content):
    assert load_rows(project, name, content) == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("r.csv", PLAIN_CSV + "3,a,b,c,d\n", "r.csv:4: this row has 5 cells but the header has 4"),
        ("r.csv", PLAIN_CSV + "3,a\n", "r.csv:4: this row has 2 cells"),
        ("r.csv", PLAIN_CSV + '3,"a,b,c\n4,d,e,f\n', "r.csv:4: not valid CSV"),
        ("r.csv", "id,text,n\n1,a,2\nTotal,,2", "r.csv:3: this row holds totals"),
        ("r.csv", "id,text,n\n,,(ms)\n1,a,2", "r.csv:2: this row holds units"),
        ("r.csv", "text,text\na,b", "r.csv:1: two columns are named `text`"),
        ("r.csv", "Group,,Values\nid,text,n\n1,a,2", "r.csv:2: column 2 has values but no name"),
        ("r.csv", PLAIN_CSV.encode("cp1252"), "r.csv: this is not UTF-8 text"),
        ("r.csv", PLAIN_CSV.encode("utf-16"), "r.csv: this is not UTF-8 text"),
        ("r.jsonl", '{"text": "a"}\n\n{"text": "b",}\n', "r.jsonl:3: not valid JSON"),
        ("r.jsonl", '{"text": "a"}\n"b"\n', "r.jsonl:2: each row must be a mapping"),
        ("r.jsonl", '{"text": ' + "[" * 100_000, "r.jsonl:1: nested more than 100"),
        ("r.json", '[\n{"text": "a"},\n{text: "b"}]', "r.json:3: not valid JSON"),
        ("r.yaml", "- text: a\n  text: b", "r.yaml:2: the key `text` appears twice"),
        ("r.yaml", "- text: a\n- text: {{b}}", "r.yaml:2: a key must be plain text"),
        ("r.yaml", "- text: a\n- text: b: c", "r.yaml:2: not valid YAML"),
        ("r.yaml", "- text: a\n---\n- text: b", "r.yaml:3: a second YAML document"),
        ("r.yaml", "- text: !!python/object/apply:os.getcwd []", "r.yaml:1: the tag"),
        ("r.yaml", "- " + "[" * 100_000, "r.yaml:1: nested more than 100"),
        ("r.yaml", "- &a [*a]", "has no anchor above it"),
        (
            "r.yaml",
            "- a0: &a0 x\n" + "".join(f"  a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)),
            "aliases expand",
        ),
        ("r.txt", "a", "r.txt: cases are read from"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_file_error_has_the_path_and_line(project, name, content, expected_message):
    project.write(name, content if isinstance(content, bytes) else content.encode())
    assert expected_message in project.get_suite_error(dataset=name)


def test_missing_file_or_column_suggests_the_closest_match(project):
    project.write("rows.csv", "text,answer\na,b")
    assert "Did you mean `rows.csv`?" in project.get_suite_error(dataset="row.csv")
    assert "Did you mean `answer`?" in project.get_suite_error(
        dataset={"path": "rows.csv", "columns": {"expected": "anser"}}
    )


def test_dataset_and_tests_files_are_not_interchangeable(project):
    project.write("rows.jsonl", '{"text": "a"}')
    project.write("tests.jsonl", '{"vars": {"text": "a"}}')
    assert "name this file under `dataset`" in project.get_suite_error(tests="file://rows.jsonl")
    assert "under `tests`" in project.get_suite_error(dataset="tests.jsonl")


def test_expected_output_is_not_a_variable(project):
    project.write("rows.csv", "text,answer,topic\na,b,Billing\nc,d,billing ")
    results = project.run_results(dataset={"path": "rows.csv", "columns": {"expected": "answer", "category": "topic"}})
    assert [(result.case.vars, result.case.expected, result.case.category) for result in results] == [
        ({"text": "a"}, "b", "Billing"),
        ({"text": "c"}, "d", "Billing"),
    ]


def test_yaml_scalars_follow_version_1_2(project):
    scalars = ["no", "on", "010", "0x1F", "1e3", "1_000", "12:30", "2031-04-05", "True", "~", "'7'", "!!str 8"]
    project.write("rows.yaml", "\n".join(f"- text: {value}" for value in scalars))
    outputs = get_outputs(project.run_results(dataset="rows.yaml", prompts=["{{ text | dump }}"]))
    assert outputs == [
        '"no"',
        '"on"',
        "10",
        "31",
        "1000",
        '"1_000"',
        '"12:30"',
        '"2031-04-05"',
        "true",
        "null",
        '"7"',
        '"8"',
    ]


def test_promptfoo_csv_defines_checks(project):
    project.write(
        "t.csv", "Text;__Expected;__expected2;__metadata:Category;__threshold\n007;007;not-contains: 0;spies;0,5"
    )
    result = project.run_result(tests="t.csv", defaultTest={})
    assert (result.status, result.verdict.score, result.case.category) == ("passed", 0.5, "spies")


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [("text,__expectd\na,b", "`__expected`"), ("text,__expected\na,Contains: a", "`contains:`")],
)
def test_typo_in_a_promptfoo_csv_is_rejected(project, content, expected_message):
    project.write("t.csv", content)
    assert expected_message in project.get_suite_error(tests="t.csv")


CELL = st.text(st.sampled_from('ab ,;\t"\n|#é'), max_size=8)


@settings(max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=5), st.sampled_from(",;\t"))
@pytest.mark.slow
def test_csv_cells_round_trip_with_any_separator(project, cells, separator):
    rows = [[str(number), *row] for number, row in enumerate(cells)]
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator).writerows([["n", "text", "more"], *rows])
    project.write("rows.csv", buffer.getvalue().encode())
    assert [list(result.case.vars.values()) for result in project.run_results(dataset="rows.csv")] == rows
