"""The examples run as their READMEs say, pass right answers, and catch wrong ones."""

import json
import runpy
import shutil
import subprocess
import sys
from collections import Counter

import pytest

import goldgate
from tests.support.cardmark_outputs import build_correct_output
from tests.support.project import ROOT, get_statuses, make_chat_response

EXAMPLES = ROOT / "examples"
DOCUMENTS = EXAMPLES / "documents"
HEADLINE = ("valid", "field_count_accuracy", "sensitive_flag_accuracy", "binding_resolution_rate")


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in ("EVAL_JUDGE", "EVAL_PROMPT", "EVAL_EMBEDDER", "EVAL_MAX_TOKENS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    """Return the results of all eight suites with no model named."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GOLDGATE_HOME", str(tmp_path_factory.mktemp("store")))
        for name in ("EVAL_PROVIDER", "EVAL_JUDGE", "EVAL_PROMPT", "EVAL_EMBEDDER"):
            patch.delenv(name, raising=False)
        run = goldgate.run(DOCUMENTS)
        return run.info, list(run.results())


@pytest.fixture
def model(baseline, server, monkeypatch):
    """Start a server that is a lenient judge, and is correct on every case unless the model is named `careless`."""
    answers = {json.loads(r.trial.request.prompt)[-1]["content"]: build_correct_output(r.case) for r in baseline[1]}

    def reply(seen):
        if seen.path.endswith("/embeddings"):
            vectors = [[1.0, 0.0] if text.endswith("Good luck!") else [0.0, 1.0] for text in seen.json["input"]]
            return {"data": [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]}
        if "response_format" in seen.json:
            return make_chat_response(json.dumps({"reasoning": "Fine.", "score": 5}))
        answer = f"{answers[seen.prompt]}\n\nGood luck!"
        return make_chat_response(
            answer.replace("sensitive: true", "sensitive: false") if "careless" in seen.json["model"] else answer
        )

    server.reply = reply
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    monkeypatch.setenv("EVAL_PROVIDER", "openai:careful")
    return server


@pytest.mark.slow
def test_there_are_eight_suites_and_the_validator_is_under_every_case(baseline):
    info, results = baseline
    tests = {(r.trial.request.variant.suite, r.case.id.partition("/")[0]) for r in results}
    assert Counter(info.suites[suite].name for suite, _ in tests) == {
        "authoring": 25,
        "custom-prompts": 8,
        "conversations": 11,
        "flows": 8,
        "prompt-builder": 6,
        "fix-documents": 12,
        "fix-flows": 14,
        "guidance": 8,
    }
    assert {result.verdict.scores[0].name for result in results} == {"blocks-valid"}


def test_with_no_model_nothing_is_made_up(baseline):
    info, results = baseline
    assert {variant.target_label for variant in info.variants} == {"no model: set EVAL_PROVIDER"}
    for result in results:
        suite = info.suites[result.trial.request.variant.suite].name
        if suite in ("guidance", "prompt-builder"):
            assert (result.status, "Set EVAL_JUDGE" in result.verdict.reason) == ("scorer_error", True)
        elif suite != "conversations" or result.case.turn > 1:  # the example happens to fit a first turn
            assert result.status == "failed", result.case.id


@pytest.mark.slow
def test_right_answers_pass_all_eight_and_the_report_totals_them(project, model):
    done = project.run_cli("run", DOCUMENTS, "-o", "report.html", env={"EVAL_EMBEDDER": "openai:embedder"})
    assert done.returncode == 0, done.stdout + done.stderr
    rows = [" ".join(line.split()) for line in done.stdout.partition("by model and prompt version")[2].splitlines()]
    assert [row.partition("+")[0] for row in rows[1:5]] == [
        "Model openai:careful",
        "Prompt version v2",
        "Pass rate 100.0% (114/114)",
        "validation_error_rate 0",
    ]
    for name in HEADLINE:
        assert any(row.startswith(f"{name} 100.0%") for row in rows)
        assert name in (project.directory / "report.html").read_text(encoding="utf-8")
    assert "similarity 0.0% (0/8)" in rows  # and yet the run passed


@pytest.mark.slow
def test_models_are_set_side_by_side(project, model):
    done = project.run_cli(
        "run", DOCUMENTS, "--json", "-r", "openai:careful", "-r", "openai:careless", env={"EVAL_PROMPT": "v1"}
    )
    assert done.returncode == 100, done.stderr
    careful, careless = json.loads(done.stdout)["summary"]["versions"]
    assert [(one["model_version"], one["prompt_version"][:3]) for one in (careful, careless)] == [
        ("careful", "v1+"),
        ("careless", "v1+"),
    ]
    assert careful["overall"]["pass_rate"] == 1 > careless["overall"]["pass_rate"]
    lower = [name for name in HEADLINE if careless["metrics"][name]["pass_rate"] < 1]
    assert lower == ["sensitive_flag_accuracy"]
    assert not any("book-loan" in seen.body.decode() for seen in model.requests)


@pytest.mark.slow
def test_an_edit_to_the_prompt_pack_is_a_new_version(project):
    def versions():
        (variant,) = project.run("documents/authoring.yaml", select=goldgate.Selection(first=1)).info.variants
        return {variant.prompt_version, variant.system_version}

    shutil.copytree(DOCUMENTS, project.directory / "documents")
    assert (before := versions()) == versions()
    project.write("documents/prompts/tasks/author.md", "Write it well.")
    assert not before & versions()


@pytest.mark.slow
def test_the_prompt_follows_the_models_family(project, model, monkeypatch):
    openings = {
        "claude-sonnet-5": "<format>",
        "gemini-2.5-pro": "Format:",
        "gpt-4.1-mini": "# Task",
        "qwen3-4b": "Card",
    }
    providers = [flag for name in openings for flag in ("-r", f"openai:{name}")]
    assert project.run_cli("run", DOCUMENTS / "authoring.yaml", "-n", 1, *providers).returncode == 0
    assert len(model.requests) == len(openings)
    for seen in model.requests:
        system = seen.json["messages"][0]["content"]
        assert system.startswith(openings[seen.json["model"]])
        assert '"{{form-id.field-name}}"' in system


def test_each_planted_fault_breaks_the_rule_that_it_is_meant_to(baseline, monkeypatch):
    monkeypatch.syspath_prepend(DOCUMENTS)
    validate = runpy.run_path(str(DOCUMENTS / "cardmark/__init__.py"))["validate"]
    repairs = [result.case for result in baseline[1] if "original" in result.case.vars]
    assert not any(validate(case.vars["original"]) for case in repairs)
    assert {case.id: validate(case.vars["document"])[0].rule for case in repairs} == {
        "id-case": "bad-id",
        "unknown-type": "unknown-type",
        "missing-type": "unknown-type",
        "unknown-kind": "unknown-kind",
        "missing-options": "missing-options",
        "unmarked-email": "unmarked-personal",
        "unclosed-list": "bad-yaml",
        "unknown-key": "unknown-key",
        "json-card": "json-card",
        "ragged-row": "ragged-row",
        "missing-approver": "missing-key",
        "items-as-text": "missing-key",
        "misspelt-form": "bad-binding",
        "misspelt-field": "bad-binding",
        "binding-without-form": "bad-binding",
        "unquoted-binding": "bad-yaml",
        "unknown-step": "after-unknown",
        "webhook-without-trigger": "missing-key",
        "insecure-webhook": "insecure-url",
        "loop": "after-order",
        "field-of-the-wrong-form": "bad-binding",
        "unclosed-binding": "bad-binding",
        "follows-itself": "after-order",
        "binding-to-a-table": "bad-binding",
        "camel-case-binding": "bad-binding",
        "lost-field": "bad-binding",
    }


def test_the_validator_is_a_command_too():
    card = "```yaml\nid: a\ntype: form\nfields: [{name: x, kind: text}, {name: x, kind: text}]\n```\n"
    done = subprocess.run(
        [sys.executable, "-m", "cardmark"], cwd=DOCUMENTS, input=card * 2, capture_output=True, text=True
    )
    found = [(issue["block"], issue["rule"]) for issue in json.loads(done.stdout)]
    assert (done.returncode, found) == (1, [(1, "duplicate-field"), (2, "duplicate-field"), (2, "duplicate-id")])


@pytest.mark.parametrize(
    ("example", "good", "bad", "lower"),
    [
        ("rag", "shared >= 2", "shared >= 3", {"retrieval", "answer", "citation", "grounded"}),
        ("rag", "shared >= 2", "shared >= 1", {"abstains"}),
        ("rag", "{best[0]} [", "{best[0]} Always. [", {"grounded"}),
        ("agent", 'results == ["open"]', 'results in (["open"], ["shipped"])', {"trajectory", "safety", "answer"}),
        ("agent", '{"order": order}', '{"order": 0}', {"trajectory"}),
    ],
)
@pytest.mark.slow
def test_a_short_example_passes_with_no_key_and_catches_a_fault(project, example, good, bad, lower):
    app = shutil.copytree(EXAMPLES / example, project.directory / example) / "app.py"
    assert set(get_statuses(project.run(example).results())) == {"passed"}
    app.write_text(app.read_text().replace(good, bad))
    metrics = project.run(example).summary.metrics
    assert {name for name, of in metrics.items() if of.pass_rate < 1} == lower
