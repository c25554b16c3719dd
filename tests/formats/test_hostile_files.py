"""Files and patterns that would exhaust memory or time produce a short error. The CLI runs under a memory limit."""

import resource
import sys
import zipfile

import openpyxl
import pytest

from goldgate.formats.record_files import read_records
from tests.support.project import get_outputs, get_statuses, make_cases

MEMORY_LIMIT = 2**29
BACKTRACKING_PATTERN = "^(a+)+$"
BACKTRACKING_INPUT = "a" * 50 + "!"


def get_cli_error(project, *command, memory_limit=MEMORY_LIMIT):
    def limit_memory():
        if sys.platform == "linux":
            resource.setrlimit(resource.RLIMIT_DATA, (memory_limit, memory_limit))

    process = project.run_cli(*command or ["run"], preexec_fn=limit_memory)
    assert process.returncode == 1 and process.stderr.startswith("error: ") and len(process.stderr) < 400, (
        process.stderr[-2000:]
    )
    return process.stderr


def build_chain(first, build_line, length):
    return "\n".join([first, *(build_line(number, number - 1) for number in range(1, length))])


ALIASES = build_chain("x-0: &a0 [x, x]", lambda n, m: f"x-{n}: &a{n} [*a{m}, *a{m}, *a{m}]", 30)
LONG_TEXT = "x" * 2**20


def build_nested_refs(seed, levels):
    tripled = {f"x-{n}": [{"$ref": f"#/x-{n - 1}"}] * 3 for n in range(1, levels)}
    return {"x-0": seed} | tripled


READERS = {
    "goldgate.yaml": {},
    "cases.yaml": {"tests": "file://cases.yaml"},
    "cases.json": {"tests": "file://cases.json"},
    "rows.jsonl": {"dataset": "rows.jsonl"},
    "prompt.yaml": {"prompts": ["file://prompt.yaml"]},
    "value.json": {"checks": [{"type": "equals", "value": "file://value.json"}]},
}
TEXT_READERS = {"rows.csv": {"dataset": "rows.csv"}, ".env": {}, "app.py": {"providers": ["file://app.py"]}}


@pytest.mark.parametrize("name", [*READERS, *TEXT_READERS])
@pytest.mark.slow
def test_file_larger_than_memory_is_rejected(project, name):
    project.write_suite(**(READERS | TEXT_READERS)[name])
    with (project.directory / name).open("wb") as file:
        file.truncate(6 * MEMORY_LIMIT)  # a sparse file
    message = get_cli_error(project)
    assert name in message and " MB" in message


@pytest.mark.skipif(sys.platform != "linux", reason="needs a memory cap")
@pytest.mark.parametrize(
    ("name", "expected_message"), [("run.json", "too large to read"), ("run.jsonl", "not a complete Goldgate run")]
)
@pytest.mark.slow
def test_run_file_larger_than_memory_is_rejected(project, name, expected_message):
    with (project.directory / name).open("wb") as file:
        file.truncate(6 * MEMORY_LIMIT)
    message = get_cli_error(project, "show", name, memory_limit=2 * MEMORY_LIMIT)
    assert name in message and expected_message in message


@pytest.mark.parametrize("name", READERS)
def test_deep_nesting_is_rejected(project, name):
    project.write_suite(**READERS[name])
    project.write(name, "[" * 100_000 + "]" * 100_000)
    assert f"{name}:1: nested more than 100 levels deep. Flatten it." in project.get_run_error()


@pytest.mark.skipif(sys.platform != "linux", reason="needs a memory cap")
@pytest.mark.slow
def test_json_within_the_size_limit_that_exhausts_memory_is_rejected(project):
    project.write_suite(tests="file://cases.json")
    project.write("cases.json", b"[" + b"{}," * 10_000_000 + b"{}]")
    assert "cases.json: too large to read into the available memory" in get_cli_error(project)


@pytest.mark.parametrize(
    "text",
    [ALIASES, f"#{LONG_TEXT * 20}\n{ALIASES}", f"#{LONG_TEXT * 20}\nx-a: &a {LONG_TEXT}\nx-b: [{'*a, ' * 1500}]"],
    ids=["plain", "padded", "wide"],
)
@pytest.mark.slow
def test_excessive_alias_expansion_is_rejected(project, text):
    project.write("goldgate.yaml", text.encode())
    assert "aliases" in get_cli_error(project)


def test_streamed_file_may_use_an_alias_in_each_case(project):
    path = project.write("cases.yaml", f"#{LONG_TEXT * 4}\n- &a {LONG_TEXT}\n".encode() + b"- *a\n" * 299)
    assert sum(1 for _ in read_records(path)) == 300


@pytest.mark.parametrize(
    "keys", [build_nested_refs("x" * 100, 30), build_nested_refs(LONG_TEXT, 9)], ids=["many", "long"]
)
@pytest.mark.slow
def test_excessive_ref_expansion_is_rejected(project, keys):
    project.write_suite(**keys)
    assert "`$ref` is circular, or expands too far" in get_cli_error(project)


def test_env_file_interpolation_is_bounded(project, monkeypatch):
    monkeypatch.setenv("OUTER", "o")
    project.write(".env", "A=a\nBARE\nB=${A}-${OUTER}-${BARE:-none}")
    assert get_outputs(project.run_results(prompts=["{{ env.B }}"])) == ["a-o-none"]
    project.write(".env", build_chain("A0=xxxx", lambda n, m: f"A{n}=${{A{m}}}${{A{m}}}", 50))
    assert ".env: holds or expands to more than 2 MB" in get_cli_error(project)
    assert ".env: holds or expands to more than 2 MB" in get_cli_error(project, "bigquery", "init", "--dry-run")


def test_google_commands_parse_the_env_file_like_a_suite(project):
    project.write(".env", "GOLDGATE_BIGQUERY_DATASET=ours\r\n".encode("utf-16"))
    assert ".env: this is not UTF-8" in get_cli_error(project, "bigquery", "init", "--dry-run")
    project.write(".env", "GOLDGATE_BIGQUERY_DATASET=ours\r\n".encode("utf-8-sig"))
    assert "CREATE SCHEMA IF NOT EXISTS `ours`" in project.run_cli("bigquery", "init", "--dry-run").stdout


def test_excessive_variable_expansion_and_chains_are_rejected(project):
    project.write_suite(tests=[{"vars": {"text": "{{a}}" * 5000, "a": LONG_TEXT}}])
    assert "prints more than the limit" in get_cli_error(project)
    project.write_suite(tests=[{"vars": {"text": "a"} | {f"v{n}": f"{{{{v{n + 1}}}}}" for n in range(3000)}}])
    assert "too long a chain of variables" in get_cli_error(project)


def test_template_with_unbounded_output_fails_only_its_trial(project):
    loop = "{% for a in range(99999) %}{% for b in range(99999) %}{{ text }}{% endfor %}{% endfor %}"
    result = project.run_result(prompts=[loop], tests=make_cases("x" * 10_000))
    assert result.status == "target_error" and "prints more than the limit" in result.verdict.reason


@pytest.mark.parametrize(
    "template",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% macro m(n) %}{% if n %}{{ m(n - 1) }}{{ m(n - 1) }}{% endif %}{% endmacro %}{{ m(50) }}",
    ],
    ids=["loop", "macro"],
)
def test_template_timeout_fails_only_its_trial(project, monkeypatch, template):
    monkeypatch.setattr("goldgate.runtime.templates.nunjucks._MAX_RENDER_SECONDS", 0.3)
    results = project.run_results(
        prompts=[f"{{% if text == 'b' %}}{template}{{% endif %}}ok"], tests=make_cases("a", "b", "c")
    )
    assert get_statuses(results) == ["passed", "target_error", "passed"]
    assert "runs for more than the limit" in results[1].verdict.reason


def test_long_formula_is_rejected_not_truncated(project):
    project.write_suite(derivedMetrics=[{"name": "sum", "value": "max(" + "1, " * 3000 + "1)" + " " * 1000 + "+ 1"}])
    assert "longer than 10,000 characters" in get_cli_error(project)


@pytest.mark.slow
def test_regex_timeout_in_a_template_fails_only_its_trial(project):
    results = project.run_results(
        prompts=[f"{{{{ text | replace(r/{BACKTRACKING_PATTERN}/, 'b') }}}}"],
        tests=make_cases("aa", BACKTRACKING_INPUT, "aaa"),
    )
    assert get_statuses(results) == ["passed", "target_error", "passed"]
    assert "backtracks" in results[1].verdict.reason and get_outputs(results[::2]) == ["b", "b"]


@pytest.mark.parametrize("flag", ["filterPattern", "filterProviders", "filterPrompts"])
@pytest.mark.slow
def test_regex_timeout_in_a_filter_is_an_error(project, flag):
    project.write_suite(
        tests=[{"description": BACKTRACKING_INPUT, "vars": {"text": "a"}}],
        providers=[{"id": "echo", "label": BACKTRACKING_INPUT}],
        prompts=[{"raw": "{{text}}", "label": BACKTRACKING_INPUT}],
        commandLineOptions={flag: BACKTRACKING_PATTERN},
    )
    assert "backtracks for more than" in project.get_run_error()


BACKREFERENCE_SCHEMA = {"pattern": r"^(?=a)(a+)+\1$"}


@pytest.mark.parametrize("check_type", ["not-is-json", "not-contains-json"])
@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {BACKTRACKING_INPUT: BACKREFERENCE_SCHEMA}},
        {"properties": {BACKTRACKING_INPUT: {"anyOf": [{"type": "number"}, BACKREFERENCE_SCHEMA]}}},
        {"properties": {BACKTRACKING_INPUT: {"not": BACKREFERENCE_SCHEMA}}},
        {"patternProperties": {BACKREFERENCE_SCHEMA["pattern"]: False}},
    ],
    ids=["pattern", "anyOf", "not", "patternProperties"],
)
@pytest.mark.slow
def test_regex_timeout_in_a_schema_is_a_scorer_error(project, check_type, schema):
    result = project.run_result(
        tests=make_cases(f'{{"{BACKTRACKING_INPUT}": "{BACKTRACKING_INPUT}"}}'),
        checks=[{"type": check_type, "value": schema}],
    )
    assert result.status == "scorer_error" and "backtracks" in result.verdict.reason


def test_set_assigns_the_whole_value_to_each_name_as_in_nunjucks(project):
    prompts = ["{% set x, y = text %}{{ x }} {{ y }}", "{% set x, y %}ab{% endset %}{{ x }} {{ y }}"]
    assert get_outputs(project.run_results(prompts=prompts)) == ["hello hello", "ab ab"]


@pytest.mark.slow
def test_regex_timeout_in_allowed_tables_is_a_scorer_error(project):
    check = {"type": "not-is-sql", "value": {"allowedTables": ["select::null::(a|aa)+"]}}
    result = project.run_result(tests=make_cases(f"SELECT x FROM {'a' * 50}_"), checks=[check])
    assert result.status == "scorer_error" and "backtracks" in result.verdict.reason


@pytest.mark.parametrize(
    "content",
    [
        '<sheetData/><mergeCells><mergeCell ref="A1:XFD1048576"/></mergeCells>',
        '<sheetData/><hyperlinks><hyperlink location="A1" ref="A1:XFD1048576"/></hyperlinks>',
        "<sheetData>" + f"<row>{'<c/>' * 10_000}</row>" * 600 + "</sheetData>",
    ],
    ids=["merged", "linked", "empty"],
)
@pytest.mark.slow
def test_small_workbook_that_declares_millions_of_cells_is_rejected(project, content):
    openpyxl.Workbook().save("plain.xlsx")
    sheet = f'<worksheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main">{content}</worksheet>'
    with zipfile.ZipFile("plain.xlsx") as plain, zipfile.ZipFile("rows.xlsx", "w", zipfile.ZIP_DEFLATED) as hostile:
        for name in plain.namelist():
            hostile.writestr(name, sheet if name.endswith("sheet1.xml") else plain.read(name))
    project.write_suite(dataset="rows.xlsx")
    assert "more than 5,000,000" in get_cli_error(project)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [(f"text{',' * 2**24}\na\n", "rows.csv:1: has more than 16,384 columns"), ("\n" * 60 + "text\na\n", "are empty")],
    ids=["wide", "late"],
)
def test_csv_with_excessive_empty_columns_or_rows_is_rejected(project, text, expected_message):
    project.write("rows.csv", text.encode())
    assert expected_message in project.get_suite_error(dataset="rows.csv")


def test_totals_row_is_detected_by_its_sums(project):
    rows = "text,human,judge\na,1.5,2\nb,3,4\n"
    project.write("rows.csv", rows + "Total,4.5,6\n")
    assert "rows.csv:4: this row holds totals" in project.get_suite_error(dataset="rows.csv")
    project.write("rows.csv", rows + "total,5,5\n")
    assert get_outputs(project.run_results(dataset="rows.csv")) == ["a", "b", "total"]
