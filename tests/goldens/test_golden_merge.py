"""An import is a three-way merge: it never reverts an edit of the set without asking."""

import json
import os
import pty
import shutil
import subprocess

import openpyxl
import pytest
import yaml
from msgspec.structs import replace

import goldgate
from goldgate import golden_sets
from tests.support.project import COMMAND, NoteRecorder

HEADER = "id,input,expected\n"
SOURCE = HEADER + "a,qa,old\nb,qb,old\nc,qc,old\nd,qd,old\n"


def import_text(project, text, file_name="source.csv", **options):
    return golden_sets.import_file(project.write(file_name, text), "s", **{"watcher": NoteRecorder(), **options})


def read_goldens():
    assert not golden_sets.diff("s")
    return {golden.golden_id: golden for golden in golden_sets.read("s")}


def read_active_outputs():
    return {key: golden.expected_output for key, golden in read_goldens().items() if golden.is_active}


def revise_golden(golden_id, note=None, **fields):
    golden_sets.revise("s", [replace(read_goldens()[golden_id], **fields)], note=note)


def replace_in_file(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def read_set_files(project):
    return {path: path.read_bytes() for path in (project.directory / "goldens").rglob("*") if path.is_file()}


def list_conflicts(project, *arguments, **options):
    files_before = read_set_files(project)
    with pytest.raises(golden_sets.MergeConflictError) as caught:
        import_text(project, *arguments, **options)
    assert read_set_files(project) == files_before
    return [(conflict.golden_id, conflict.field) for conflict in caught.value.conflicts]


def downgrade_to_format_1(project):
    path = project.directory / "goldens/s/set.yaml"
    manifest = yaml.safe_load(path.read_text())
    path.write_text(json.dumps({"format": 1, "columns": manifest.get("columns", {}), "versions": manifest["versions"]}))
    shutil.rmtree(project.directory / "goldens/s/imports")


@pytest.fixture
def imported(project):
    import_text(project, SOURCE)
    return project


@pytest.mark.parametrize("file_name", ["source.csv", "source (2).csv", "source.tsv"])
def test_import_keeps_corrections_tags_retirements_and_additions(imported, file_name):
    revise_golden("a", expected_output="corrected")
    revise_golden("b", metadata={"tags": ["urgent"]})
    revise_golden("c", is_active=False)
    replace_in_file(imported.directory / "goldens/s/source.csv", "d,qd,old", "hand,qh,by hand,,\nd,qd,unreleased")
    text = SOURCE.replace("b,qb,old", "b,qb,updated") + "e,qe,new\n"
    _, changes = import_text(imported, text.replace(",", "\t") if file_name.endswith("tsv") else text, file_name)
    assert read_active_outputs() == {"a": "corrected", "b": "updated", "d": "unreleased", "e": "new", "hand": "by hand"}
    assert read_goldens()["b"].metadata == {"tags": ["urgent"]}
    assert sorted(changes.added) == ["e", "hand"]
    import_text(imported, text + "f,qf,new\n")
    assert read_active_outputs()["a"] == "corrected"


def test_conflict_lists_three_values_and_is_resolved_per_golden(imported):
    revise_golden("a", expected_output="set a")
    revise_golden("b", expected_output="set b")
    text = SOURCE.replace("qa,old", "qa,file a").replace("qb,old", "qb,file b")
    assert list_conflicts(imported, text) == [("a", "expected_output"), ("b", "expected_output")]
    arguments = "goldens", "import", "source.csv", "--name", "s"
    result = imported.run_cli(*arguments)
    assert result.returncode == 1
    assert '`a` expected_output: base "old", set "set a", file "file a"' in result.stderr
    assert imported.run_cli(*arguments, "--prefer", "file", "--prefer", "a=set").returncode == 0
    assert read_active_outputs() == {"a": "set a", "b": "file b", "c": "old", "d": "old"}


def test_conflict_resolved_for_the_set_does_not_recur(imported):
    revise_golden("a", expected_output="set")
    for value in ("first", "second"):
        text = SOURCE.replace("qa,old", f"qa,{value}")
        release, changes = import_text(imported, text, prefer="set")
        assert (release.version, bool(changes)) == ("v1.1", False)
    import_text(imported, text + "e,qe,new\n")
    assert read_active_outputs()["a"] == "set"


@pytest.mark.parametrize("extension", ["csv", "jsonl", "yaml"])
def test_export_is_merged_against_the_exported_version(imported, extension):
    revise_golden("a", expected_output="exported", metadata={"tags": ["x"]})
    golden_sets.export("s", path := imported.directory / f"review.{extension}")
    revise_golden("a", expected_output="later")
    golden_sets.revise("s", [replace(read_goldens()["b"], golden_id="added", input="q")])
    replace_in_file(path, "qb", "reviewed")
    _, changes = golden_sets.import_file(path, "s")
    assert (changes.changed, changes.retired) == ({"b": {"input": ("qb", "reviewed")}}, [])
    replace_in_file(path, "reviewed", "reviewed again")
    golden_sets.import_file(path, "s")
    import_text(imported, SOURCE + "e,qe,new\n")
    assert (read_goldens()["a"].expected_output, read_goldens()["b"].input) == ("later", "reviewed again")


def test_two_reviewers_of_one_export_keep_each_others_edits(imported):
    for name, old in (("ann.csv", "qa"), ("bo.csv", "qb")):
        golden_sets.export("s@v1.0", name)
        replace_in_file(imported.directory / name, old, name)
        golden_sets.import_file(name, "s")
    assert [golden.input for golden in read_goldens().values()] == ["ann.csv", "bo.csv", "qc", "qd"]
    golden_sets.export("s@v1.0", "ann.csv")
    assert list_conflicts(imported, (imported.directory / "ann.csv").read_bytes(), "ann.csv") == [("a", "input")]


def test_copy_without_a_column_leaves_that_field(project):
    import_text(project, "id,input,expected,category,owner\na,qa,old,billing,ann\n")
    import_text(project, HEADER + "a,qa,new\n", "extract.csv")
    golden = read_goldens()["a"]
    assert (golden.expected_output, golden.category, golden.metadata) == ("new", "billing", {"owner": "ann"})


def test_stale_copy_under_a_new_name_is_a_conflict(imported):
    import_text(imported, SOURCE.replace("qa,old", "qa,new"), "week-2.csv")
    assert list_conflicts(imported, SOURCE, "week-1 copy.csv") == [("a", "expected_output")]


def test_unrelated_file_with_the_same_ids_is_a_conflict(imported):
    assert list_conflicts(imported, HEADER + "a,other,old\nb,another,old\n", "other.csv")[:2] == [
        ("a", "input"),
        ("b", "input"),
    ]


@pytest.mark.parametrize("file_name", ["source.csv", "renamed.csv"])
def test_deleted_row_retires_its_golden_unless_it_was_edited(imported, file_name):
    revise_golden("a", expected_output="corrected")
    text = HEADER + "c,qc,old\nd,qd,old\n"
    assert list_conflicts(imported, text, file_name) == [("a", "expected_output")]
    import_text(imported, text, file_name, prefer="set")
    assert read_active_outputs() == {"a": "corrected", "c": "old", "d": "old"}
    import_text(imported, text + "b,qb,old\n", file_name)
    assert sorted(read_active_outputs()) == ["a", "b", "c", "d"]


def test_row_deleted_from_an_export_is_retired_once(imported):
    golden_sets.export("s", path := imported.directory / "review.jsonl")
    text = "".join(path.read_text().splitlines(keepends=True)[1:])
    assert import_text(imported, text, path.name)[1].retired == ["a"]
    revise_golden("a", is_active=True)
    assert import_text(imported, text.replace("qb", "edited"), path.name)[1].retired == []


def test_extract_retires_nothing(imported):
    import_text(imported, HEADER + "a,qa,new\n", "extract.csv")
    assert read_active_outputs() == {"a": "new", "b": "old", "c": "old", "d": "old"}


def test_extract_imported_again_retires_and_erases_nothing(project):
    import_text(project, "id,input,expected,category\na,qa,A,x\nb,qb,B,x\nc,qc,C,y\nd,qd,D,y\ne,qe,E,y\n")
    for rows in ("a,qa,A2\nb,qb,B2\n", "b,qb,B3\n", "b,qb,B4\nc,qc,C2\nd,qd,D2\n", "e,qe,E2\n"):
        import_text(project, HEADER + rows, "fix.csv")
    for rows in ("c,qc,z\n", "c,qc,z\nd,qd,z\ne,qe,z\n", "e,qe,w\n"):
        import_text(project, "id,input,category\n" + rows, "tags.csv")
    assert read_active_outputs() == {"a": "A2", "b": "B4", "c": "C2", "d": "D2", "e": "E2"}
    assert [golden.category for golden in read_goldens().values()] == ["x", "x", "z", "z", "w"]
    assert [path.name for path in golden_sets.open_set("s").files] == ["source.csv"]


def test_extract_of_an_extract_retires_nothing(project):
    import_text(project, SOURCE + "e,qe,old\n")
    import_text(project, HEADER + "a,qa,new\nb,qb,new\n", "first.csv")
    assert import_text(project, HEADER + "a,qa,newer\n", "second.csv")[1].retired == []


def test_new_file_that_lacks_columns_and_rows_is_a_conflict(imported):
    text = "id,input,category\nc,qc,z\nd,qd,z\n"
    assert list_conflicts(imported, text, "tags.csv") == [("a", "is_active"), ("b", "is_active")]
    import_text(imported, text, "tags.csv", prefer="set")
    import_text(imported, "id,input,category\na,qa,z\nc,qc,z\n", "tags.csv")
    assert read_active_outputs() == dict.fromkeys("abcd", "old")


@pytest.mark.parametrize("file_name", ["source.csv", "renamed.csv"])
def test_renamed_expected_column_stops_the_import(imported, file_name):
    text = SOURCE.replace("expected", "answer_en").replace("qa,old", "qa,new")
    with pytest.raises(golden_sets.ExpectedColumnError) as caught:
        import_text(imported, text, file_name)
    assert caught.value.candidates == ["answer_en"]
    import_text(imported, text, file_name, columns={"expected": "answer_en"})
    assert read_active_outputs() == {"a": "new", "b": "old", "c": "old", "d": "old"}


@pytest.mark.parametrize("text", [SOURCE.replace(",old", ","), "id,input\na,qa\nb,qb\nc,qc\nd,qd\n"])
def test_erasing_every_expected_output_requires_no_expected(imported, text):
    with pytest.raises(golden_sets.ExpectedColumnError):
        import_text(imported, text)
    import_text(imported, text, no_expected=True)
    assert read_active_outputs() == dict.fromkeys("abcd")


def test_empty_expected_column_beside_a_likely_one_stops_the_import(project):
    text = "id,input,expected_output,Answer\na,qa,,A\n"
    with pytest.raises(golden_sets.ExpectedColumnError) as caught:
        import_text(project, text)
    assert caught.value.candidates == ["Answer"]
    import_text(project, text, columns={"expected": "Answer"})
    assert read_active_outputs() == {"a": "A"}


@pytest.mark.parametrize("file_name", ["source.csv", "copy.csv"])
def test_row_added_after_a_copy_was_made_is_a_conflict(imported, file_name):
    import_text(imported, SOURCE + "e,qe,new\nf,qf,new\n")
    text = SOURCE.replace("qa,old", "qa,new")
    assert list_conflicts(imported, text, file_name) == [("e", "is_active"), ("f", "is_active")]
    assert import_text(imported, text + "f,qf,new\n", file_name)[1].retired == ["e"]


def test_absent_is_active_column_does_not_reactivate(project):
    import_text(project, "id,input,expected,is_active\na,qa,A,false\nb,qb,B,true\n")
    assert list_conflicts(project, HEADER + "a,qa,A\nb,qb,B2\n") == [("a", "is_active")]
    for value in ("B2", "B3"):
        import_text(project, HEADER + f"a,qa,A\nb,qb,{value}\n", "renamed.csv")
        assert read_active_outputs() == {"b": value}


@pytest.mark.parametrize("is_format_1", [False, True])
@pytest.mark.parametrize("options", [{"prefer": "file"}, {"replace": True}])
def test_file_with_the_same_name_and_no_shared_id_is_a_conflict(imported, options, is_format_1):
    if is_format_1:
        downgrade_to_format_1(imported)
    text = HEADER + "m,qm,M\n"
    assert list_conflicts(imported, text) == [(golden_id, "is_active") for golden_id in "abcd"]
    import_text(imported, text, **options)
    assert read_active_outputs() == {"m": "M"}


def test_inputs_of_rows_without_ids_can_be_edited_and_remapped(project):
    import_text(project, "question,expected\nfirst,A\nsecond,B\n")
    for rows in ("first,A\nsecond?,B\n", "first,A\nSecond?,B\n", "1st,A\n2nd,B\n"):
        import_text(project, "question,expected\n" + rows)
    import_text(project, "question,expected\n1st,A\n2nd,B\n3rd,C\n", columns={"input": "question"})
    assert [golden.input for golden in read_goldens().values() if golden.is_active] == ["1st", "2nd", "3rd"]
    assert len(list_conflicts(project, "question,expected\nunrelated,X\n")) == 3


def test_stale_copy_under_the_same_name_is_a_conflict(imported):
    import_text(imported, SOURCE.replace("qb,old", "qb,corrected"))
    text = SOURCE.replace("qa,old", "qa,new")
    assert list_conflicts(imported, text) == [("b", "expected_output")]
    import_text(imported, text, prefer="set")
    assert read_active_outputs() == {"a": "new", "b": "corrected", "c": "old", "d": "old"}


def test_golden_deleted_from_the_set_stays_retired(imported):
    replace_in_file(imported.directory / "goldens/s/source.csv", "a,qa,old\n", "")
    golden_sets.bump("s")
    import_text(imported, SOURCE + "e,qe,new\n")
    assert sorted(read_active_outputs()) == ["b", "c", "d", "e"]


def test_goldens_without_ids_are_matched_by_input(project):
    text = "Question,Answer\nfirst,old\nsecond,old\n"
    import_text(project, text, columns={"input": "Question", "expected": "Answer"})
    first_id, second_id = read_goldens()
    revise_golden(first_id, input="First?")
    revise_golden(second_id, expected_output="corrected")
    import_text(project, text.replace("first,old", "first,new"), "renamed.csv")
    assert [(golden.input, golden.expected_output) for golden in read_goldens().values()] == [
        ("First?", "new"),
        ("second", "corrected"),
    ]
    assert list_conflicts(project, "Question,Answer\nfirst,new\nSecond?,old\n", "renamed.csv") == [
        (second_id, "expected_output")
    ]


def test_workbook_that_cannot_be_edited_is_stored_as_json_lines(imported):
    revise_golden("a", expected_output="corrected")
    workbook = openpyxl.Workbook()
    for line in (SOURCE + "e,qe,new").splitlines():
        workbook.active.append(line.split(","))
    workbook.active.add_chart(openpyxl.chart.BarChart(), "F3")
    for golden_id in "fg":
        workbook.active.append([golden_id, golden_id, "new"])
        workbook.save("source.xlsx")
        golden_sets.import_file("source.xlsx", "s", watcher=NoteRecorder())
        assert (read_active_outputs()["a"], read_active_outputs()[golden_id]) == ("corrected", "new")
        assert [path.name for path in golden_sets.open_set("s").files] == ["source.jsonl"]


def test_replace_names_what_it_discards_before_writing(imported):
    revise_golden("a", expected_output="corrected")
    text = HEADER + "a,qa,old\nb,qb,new\n"
    assert list_conflicts(imported, text, replace=True) == [("a", "expected_output")]
    import_text(imported, text, replace=True, prefer="file", watcher=(notes := NoteRecorder()))
    assert notes.seen[0] == "--replace retires 2 goldens: c, d."
    assert read_active_outputs() == {"a": "old", "b": "new"}


def test_format_1_base_is_derived_from_the_release_history(imported):
    revise_golden("a", note="Correct a", expected_output="corrected")
    downgrade_to_format_1(imported)
    revise_golden("b", expected_output="corrected")
    import_text(imported, HEADER + "a,qa,old\nb,qb,old\nc,qc,new\n")
    assert read_active_outputs() == {"a": "corrected", "b": "corrected", "c": "new"}


def test_format_1_release_that_may_be_an_import_makes_a_conflict(imported):
    replace_in_file(imported.directory / "goldens/s/source.csv", "a,qa,old\n", "a,qa,corrected\nhand,qh,old\n")
    golden_sets.bump("s")
    downgrade_to_format_1(imported)
    text = SOURCE.replace("qb,old", "qb,new")
    assert list_conflicts(imported, text) == [("a", "expected_output"), ("hand", "is_active")]


def test_interrupted_format_1_import_does_not_retire_its_goldens(imported):
    import_text(imported, SOURCE + "e,qe,new\n")
    imported.write("goldens/s/source.csv", SOURCE)
    downgrade_to_format_1(imported)
    assert list_conflicts(imported, SOURCE + "e,qe,new\n") == [("e", "is_active")]
    import_text(imported, SOURCE + "e,qe,new\n", prefer="file")
    assert read_active_outputs()["e"] == "new"


def test_revise_from_a_stale_read_keeps_newer_edits(imported):
    stale = read_goldens()["a"]
    revise_golden("a", expected_output="newer")
    golden_sets.revise("s", [replace(stale, category="billing")])
    assert (read_goldens()["a"].expected_output, read_goldens()["a"].category) == ("newer", "billing")
    with pytest.raises(goldgate.SuiteError, match='base "old", set "newer", file "mine"'):
        golden_sets.revise("s", [replace(stale, expected_output="mine")])


@pytest.mark.parametrize(
    "column",
    [
        *("Answer", "Ground Truth", "ideal_response", "expectedAnswer", "Label", "Answer (EN)"),
        *("reference_text", "target_text", "Desired result", "references", "targets"),
    ],
)
def test_likely_expected_column_stops_the_import(project, column):
    with pytest.raises(golden_sets.ExpectedColumnError) as caught:
        import_text(project, f"input,{column},response_time,answer_id\nq,x,1,2\n")
    assert caught.value.candidates == [column]
    assert f"expected={column}" in str(caught.value) and "--no-expected" in str(caught.value)
    assert not (project.directory / "goldens").exists()


def test_no_expected_is_remembered(project):
    import_text(project, "input,Answer\nq,x\n", no_expected=True)
    import_text(project, "input,Answer\nq,x\nr,y\n")
    assert list(read_active_outputs().values()) == [None, None]


@pytest.mark.parametrize(("choice", "expected"), [("1", "x"), ("0", None)])
def test_terminal_prompts_for_the_expected_column(project, choice, expected):
    project.write("source.csv", "input,Answer\nq,x\n")
    controller, terminal = pty.openpty()
    try:
        os.write(controller, f"{choice}\n".encode())
        command = [*COMMAND, "goldens", "import", "source.csv", "--name", "s"]
        subprocess.run(command, stdin=terminal, stderr=terminal, stdout=subprocess.DEVNULL, check=True, timeout=120)
        assert b"There is no expected column" in os.read(controller, 4096)
    finally:
        os.close(controller)
        os.close(terminal)
    assert list(read_active_outputs().values()) == [expected]
