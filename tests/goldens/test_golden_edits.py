"""An edit is written to the file that holds the golden, and preserves the rest of that file."""

import html
import re

import openpyxl
import pytest
from msgspec.structs import replace

import goldgate
from goldgate import golden_sets

FILES = {
    "a.csv": '\ufeffOur cases\r\n\r\nID;Question;Answer;owner\r\none;Hi;hello;ann\r\n\r\ntwo;"a;b";x;bo\r\n',
    "a.tsv": "id\tQuestion\tAnswer\towner\none\tHi\thello\tann\ntwo\ta;b\tx\tbo\n",
    "a.jsonl": '{"id": "one", "Question": "Hi", "Answer": "hello", "owner": "ann"}\n\n'
    '{"id": "two",  "Question": "a;b"}\n',
    "a.json": '[{"id": "one", "Question": "Hi", "Answer": "hello"}, {"id": "two", "Question": "a;b"}]',
    "a.yaml": "# Ours\n- id: one\n  Question: Hi\n  Answer: hello # why\n  metadata: &m {k: no}\n"
    "- {id: two, Question: a;b, metadata: *m}\n",
}
EDITS = [
    {"expected_output": "=1+1"},
    {"expected_output": 30},
    {"expected_output": "30"},
    {"expected_output": {"a": ["x\ny", None]}, "input": '{"looks": "like JSON"}'},
    {"expected_output": None, "input": 'two\nlines; "quoted"'},
    {"category": "billing", "difficulty": "edge_case", "expected_tool_calls": ["find", {"name": "pay"}]},
    {"is_active": False},
    {"is_active": True, "metadata": {"owner": "cy", "tags": ["urgent"], "source": "expert"}},
]


def clear_version(golden):
    return replace(golden, version="")


def import_sample_file(project, name):
    if name == "a.xlsx":
        workbook = openpyxl.Workbook()
        for row in (["Our cases"], [], ["id", "Question", "Answer"], ["one", "Hi", "hello"], ["two", "a;b", "x"]):
            workbook.active.append(row)
        workbook.create_sheet("Notes")["A1"] = "kept"
        workbook.save(project.directory / name)
    else:
        project.write(name, FILES[name].encode())
    golden_sets.import_file(name, "set", columns={"input": "Question", "expected": "Answer"})
    return project.directory / "goldens/set" / name


@pytest.mark.parametrize("name", [*FILES, "a.xlsx"])
@pytest.mark.slow
def test_edit_is_released_and_changes_no_other_golden(project, name):
    path = import_sample_file(project, name)
    first, other = golden_sets.read("set")
    for minor_version, edit in enumerate(EDITS, 1):
        expected = replace(golden_sets.read("set")[0], **edit)
        assert golden_sets.revise("set", [expected])[0].version == f"v1.{minor_version}"
        assert list(map(clear_version, golden_sets.read("set"))) == [clear_version(expected), clear_version(other)]
        assert not golden_sets.diff("set")
    assert (golden_sets.read("set@v1.0")[0], golden_sets.open_set("set").files) == (first, [path])
    if name == "a.xlsx":
        assert openpyxl.load_workbook(path)["Notes"]["A1"].value == "kept"
    else:
        preserved_fragments = {
            "a.csv": "\ufeffOur cases\r\n\r\nID;Question;Answer;owner;",
            "a.yaml": "# Ours",
            "a.jsonl": '"two",  "Q',
        }
        assert preserved_fragments.get(name, "Question").encode() in path.read_bytes()


def test_generated_id_is_kept_when_the_input_changes(project):
    project.write("a.csv", "city,country,expected\nOslo,NO,1\nRome,IT,2\n")
    golden_sets.import_file("a.csv", "set")
    oslo, rome = golden_sets.read("set")
    golden_sets.revise("set", [replace(oslo, input={"city": "Bergen", "country": "NO"})])
    assert [(golden.golden_id, golden.input["city"]) for golden in golden_sets.read("set")] == [
        (oslo.golden_id, "Bergen"),
        (rome.golden_id, "Rome"),
    ]
    before = (project.directory / "goldens/set/a.csv").read_bytes()
    with pytest.raises(goldgate.SuiteError, match=r"does not fit the columns of goldens/set/a\.csv"):
        golden_sets.revise("set", [replace(rome, input={"town": "Rome"})])
    assert (project.directory / "goldens/set/a.csv").read_bytes() == before


def test_workbook_with_a_chart_is_not_rewritten(project):
    path = import_sample_file(project, "a.xlsx")
    workbook = openpyxl.load_workbook(path)
    workbook["Notes"].add_chart(openpyxl.chart.BarChart(), "C3")
    workbook.save(path)
    before = path.read_bytes()
    with pytest.raises(goldgate.SuiteError, match="spreadsheet program"):
        golden_sets.revise("set", [replace(golden_sets.read("set")[0], category="new")])
    assert path.read_bytes() == before


@pytest.mark.slow
def test_dashboard_adds_tags_retires_and_accepts_goldens(project, site):
    import_sample_file(project, "a.csv")
    project.write("goldens/set/drafts.yaml", "- {id: draft, input: Maybe, is_active: false}")
    assert "not released" in site.get_page("/goldens/set")
    new_golden_form = {"golden_id": "three", "input": "a\r\nb", "input_kind": "text", "is_active": "on"}
    for path, form in (
        ("/goldens/set", {"id": "draft", "action": "accept"}),
        ("/goldens/set", {"id": ["one", "two"], "action": "tag", "tag": "urgent"}),
        ("/goldens/set", {"id": "two", "action": "retire"}),
        ("/goldens/set/case", new_golden_form),
    ):
        assert site.send_request(path, form).status == 303
    assert [
        (golden.golden_id, golden.input, golden.is_active, golden.metadata.get("tags"))
        for golden in golden_sets.read("set@v1.4")
    ] == [
        ("one", "Hi", True, ["urgent"]),
        ("two", "a;b", False, ["urgent"]),
        ("three", "a\nb", True, None),
        ("draft", "Maybe", True, None),
    ]
    assert re.findall(r'name="id" value="(\w+)"', site.get_page("/goldens/set?tag=urgent&state=active")) == ["one"]
    assert "already" in site.send_request("/goldens/set/case", new_golden_form).text
    assert (
        "left active" in site.send_request("/goldens/set", {"id": ["one", "three", "draft"], "action": "retire"}).text
    )
    assert "3 goldens, and 1 retired" in site.get_page("/goldens/set/health")


@pytest.mark.slow
def test_concurrent_edit_is_not_overwritten(project, site):
    import_sample_file(project, "a.jsonl")
    revision = re.search(r'name="seen" value="(\w+)"', site.get_page("/goldens/set/case?id=one"))[1]
    golden_sets.revise("set", [replace(golden_sets.read("set")[0], expected_output="theirs")])
    form = {"seen": revision, "input": "Hi", "input_kind": "text", "expected_output": "mine & more", "is_active": "on"}
    response = site.send_request("/goldens/set/case?id=one", form)
    assert (response.status, "has changed since" in response.text, "mine & more" in html.unescape(response.text)) == (
        400,
        True,
        True,
    )
    assert golden_sets.read("set")[0].expected_output == "theirs"
