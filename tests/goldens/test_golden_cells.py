"""Cells are read as their author sees them, and sets of format 1 keep the values that they released."""

import json
from datetime import date, datetime, time, timedelta

import msgspec
import openpyxl
import pytest
from msgspec.structs import replace

import goldgate
from goldgate import golden_sets
from goldgate.core.hashing import compute_hash
from goldgate.formats.record_files import read_records

TIMESTAMP = datetime.fromisoformat("2026-03-04T15:06:07")
DISPLAYED = [
    (2134, "00000", "02134"),
    (21341234, "00000\\-0000", "02134-1234"),
    (6175551234, "[<=9999999]###\\-####;\\(###\\)\\ ###\\-####", "(617) 555-1234"),
    (0.15, "0%", "15%"),
    (0.1234, "0.0%", "12.3%"),
    (12.5, "0.00", "12.50"),
    (2.675, "0.00", "2.68"),
    (0.5, "#.##", ".5"),
    (-0.001, "0.00", "0.00"),
    (0, "#,##0", "0"),
    (-1234567.5, "#,##0", "-1,234,568"),
    (1234567, '0.0,,"M"', "1.2M"),
    (-1234.5, '"$"#,##0.00', "-$1,234.50"),
    (-1234.5, "#,##0.00_);[Red](#,##0.00)", "(1,234.50)"),
    (1234.5, "#,##0.00\\ [$€-407]", "1,234.50 €"),
    (1234.5, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)', "$1,234.50"),
    (12345, "0.00E+00", "1.23E+04"),
    (0.00012, "0.0E+00", "1.2E-04"),
    (3, 'General" kg"', "3 kg"),
    (0.1 + 0.2, "General", "0.3"),
    (TIMESTAMP, "d mmm yyyy", "4 Mar 2026"),
    (TIMESTAMP, "[$-409]dddd, mmmm d, yyyy;@", "Wednesday, March 4, 2026"),
    (TIMESTAMP, "dd/mm/yyyy hh:mm", "04/03/2026 15:06"),
    (TIMESTAMP, "h:mm:ss AM/PM", "3:06:07 PM"),
    (date(2026, 3, 4), "mm-dd-yy", "2026-03-04"),
    (time(9, 30), "h:mm", "9:30"),
    (timedelta(hours=26, minutes=5), "[h]:mm:ss", "26:05:00"),
    (timedelta(seconds=75.5), "mm:ss.0", "01:15.5"),
]


def write_workbook(path, rows):
    """Write `rows` to `path`. A tuple is a value with its number format."""
    workbook = openpyxl.Workbook()
    for row_number, row in enumerate(rows, 1):
        for column_number, content in enumerate(row, 1):
            value, number_format = content if isinstance(content, tuple) else (content, "General")
            workbook.active.cell(row_number, column_number, value).number_format = number_format
    path.parent.mkdir(parents=True, exist_ok=True)
    workbook.save(path)
    return path


def test_workbook_cells_are_read_as_displayed(project):
    rows = [[f"q{index}", (value, number_format)] for index, (value, number_format, _) in enumerate(DISPLAYED)]
    golden_sets.import_file(write_workbook(project.directory / "a.xlsx", [["input", "expected"], *rows]), "s")
    assert [golden.expected_output for golden in golden_sets.read("s")] == [text for _, _, text in DISPLAYED]


@pytest.mark.parametrize("cell", [(1.5, "# ?/?"), (5, ";;;"), (TIMESTAMP, "[$-407]d. mmmm"), (12345, "##0.0E+0")])
def test_unsupported_number_format_names_the_cell(project, cell):
    with pytest.raises(goldgate.SuiteError, match=r"a\.xlsx:2: cell B2 .* unsupported number format"):
        golden_sets.import_file(write_workbook(project.directory / "a.xlsx", [["input", "expected"], ["q", cell]]), "s")


def test_weights_and_timestamps_keep_their_stored_values(project):
    rows = [["input", "Weight", "created_at"], ["q", (0.154, "0%"), (TIMESTAMP, "d/m/yy")]]
    golden_sets.import_file(write_workbook(project.directory / "a.xlsx", rows), "s")
    (golden,) = golden_sets.read("s")
    assert (golden.weight, golden.created_at) == (0.154, "2026-03-04T15:06:07Z")


def test_data_sets_and_test_files_read_displayed_text(project):
    write_workbook(project.directory / "data.xlsx", [["text"], [(2134, "00000")]])
    assert project.run_result(dataset="data.xlsx").output.value == "02134"
    rows = [["text", "__expected", "__threshold", "__metadata:weight"], [*[(0.154, "0%")] * 4]]
    write_workbook(project.directory / "tests.xlsx", rows)
    result = project.run_result(tests="file://tests.xlsx", defaultTest={})
    assert (result.output.value, result.status, result.case.threshold) == ("15%", "passed", 0.154)
    assert float(result.case.metadata["weight"]) == 0.154


def test_label_sheets_and_logs_read_stored_values(project):
    path = write_workbook(project.directory / "a.xlsx", [["cost", "time"], [(0.004, '"$"0.00'), (TIMESTAMP, "d/m")]])
    assert [row for _, row in read_records(path)] == [{"cost": "0.004", "time": "2026-03-04T15:06:07"}]


def test_json_in_an_extra_column_is_parsed(project):
    golden_sets.import_file(project.write("a.csv", 'input,documents,note\nq,"[""d1""]",[draft] 1\n'), "s")
    golden_sets.import_file(project.write("b.csv", 'question,documents\nq,"{""k"": 1}"\n'), "s")
    first, second = golden_sets.read("s")
    assert first.metadata == {"documents": ["d1"], "note": "[draft] 1"}
    assert second.input == {"question": "q", "documents": {"k": 1}}


def test_long_yaml_exponent_is_read_and_written_as_a_number(project):
    text = "- {input: a, expected: 1e100}\n- {input: b, expected: '1e100'}\n- {input: c, expected: 12e4567}\n"
    golden_sets.import_file(project.write("a.yaml", text), "s")
    first, second, third = golden_sets.read("s")
    assert [first.expected_output, second.expected_output, third.expected_output] == [1e100, "1e100", "12e4567"]
    golden_sets.revise("s", [replace(first, expected_output="2e200"), replace(second, expected_output=2e-200)])
    golden_sets.export("s", "export.yaml")
    golden_sets.import_file("export.yaml", "copy")
    assert [golden.expected_output for golden in golden_sets.read("copy")] == ["2e200", 2e-200, "12e4567"]


LEGACY_ROWS = [["input", "expected", "documents"], [(2134, "00000"), (0.15, "0%"), '["d1"]'], ["half", (1.5, "# ?/?")]]


@pytest.fixture
def legacy_goldens(project):
    """Create a set of format 1 whose seal no longer matches, as after a checkout with other line endings."""
    write_workbook(project.directory / "goldens/s/a.xlsx", LEGACY_ROWS)
    project.write("goldens/s/b.yaml", "- {input: large, expected: 1e100}")
    values = [("2134", "0.15", {"documents": '["d1"]'}), ("half", "1.5", {}), ("large", "1e100", {})]
    goldens = [
        golden_sets.Golden(
            compute_hash(text)[:12], "v1.0", None, None, text, expected, None, metadata, "2026-01-01Z", True
        )
        for text, expected, metadata in values
    ]
    project.write("goldens/s/versions/v1.0.jsonl", b"\n".join(map(msgspec.json.encode, goldens)))
    release = {"version": "v1.0", "released_at": "2026-01-01", "goldens": 3, "hash": compute_hash(goldens), "seal": "0"}
    project.write("goldens/s/set.yaml", json.dumps({"format": 1, "columns": {}, "versions": [release]}))
    return goldens


def test_format_1_cells_are_not_edits_before_or_after_another_release(project, legacy_goldens):
    assert not golden_sets.diff("s")
    _, changes = golden_sets.revise("s", [replace(golden, category="x") for golden in legacy_goldens])
    assert list(changes.changed.values()) == [{"category": (None, "x")}] * 3
    assert (changes.added, bool(golden_sets.diff("s"))) == ([], False)


def test_new_and_changed_cells_of_a_format_1_set_are_read_as_displayed(project, legacy_goldens):
    rows = [LEGACY_ROWS[0], [(2134, "00000"), (0.2, "0%"), '["d1"]'], LEGACY_ROWS[2], [(501, "00000"), "new"]]
    write_workbook(project.directory / "goldens/s/a.xlsx", rows)
    golden_sets.bump("s")
    pairs = [(golden.input, golden.expected_output) for golden in golden_sets.read("s")]
    assert pairs == [("2134", "20%"), ("half", "1.5"), ("00501", "new"), ("large", "1e100")]


def test_importing_again_keeps_unchanged_format_1_cells(project, legacy_goldens):
    golden_sets.import_file(
        project.write("b.yaml", "- {input: large, expected: 1e100}\n- {input: c, expected: x}"), "s"
    )
    assert [golden.expected_output for golden in golden_sets.read("s")] == ["0.15", "1.5", "1e100", "x"]
    rows = [*LEGACY_ROWS, ["new", (0.15, "0%")]]
    _, changes = golden_sets.import_file(write_workbook(project.directory / "a.xlsx", rows), "s")
    assert (len(changes.added), changes.changed, changes.retired) == (1, {}, [])
    rows[1] = [(2134, "00000"), (0.2, "0%"), '["d1"]']
    _, changes = golden_sets.import_file(write_workbook(project.directory / "a.xlsx", rows), "s")
    assert list(changes.changed.values()) == [{"expected_output": ("0.15", "20%")}]


def test_importing_again_does_not_restore_a_retired_format_1_golden_under_a_new_id(project, legacy_goldens):
    golden_sets.revise("s", [replace(legacy_goldens[0], is_active=False)])
    rows = [*LEGACY_ROWS[:2], ["half", "1.5"]]
    for text in ("new", "newer"):
        rows.append([text, "x"])
        _, changes = golden_sets.import_file(write_workbook(project.directory / "a.xlsx", rows), "s")
        assert (changes.added, changes.changed, changes.retired) == ([compute_hash(text)[:12]], {}, [])
