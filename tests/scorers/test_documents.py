"""The checks on fenced blocks: each passes a valid document and fails a mutated one, and none passes invalid YAML."""

import json
import re
import sys

import pytest

import goldgate
from goldgate.formats import yaml12
from tests.support.project import ROOT, get_statuses, make_chat_response, make_error_response

FORM = """\
id: sign-up
type: form
fields:
  - {name: email, kind: email, sensitive: true}
  - {name: topic, kind: text}
"""
HOOK = """\
id: notify
type: webhook
body: {to: "{{ sign-up.email }}"}
"""
PERSONAL = "$[*].fields[?@.kind == 'email']"
FIELDS = "$[*].fields[*]"


def fence_blocks(*blocks, language="yaml"):
    return "\n".join(f"```{language}\n{block.rstrip()}\n```\n" for block in blocks)


VALID_DOCUMENT = "# Sign up\n\n" + fence_blocks(FORM, HOOK)
BUTTON = fence_blocks("id: go\ntype: button")


def build_check(type_suffix, value=None, **config):
    return {"type": f"blocks-{type_suffix}", "value": value, "config": config or None}


def run_checks(project, checks, *outputs):
    return project.run_results(tests=[{"providerOutput": output} for output in outputs], checks=checks)


def score_outputs(project, check, *outputs):
    return [result.verdict.scores[0] for result in run_checks(project, [check], *outputs)]


def score_conversation(project, server, check, *outputs):
    server.script = [make_chat_response(answer) for answer in outputs]
    turns = [f"turn {number}" for number in range(len(outputs))]
    suite = {"prompts": ["Write."], "providers": [server.model()], "evaluateOptions": {"cache": False}}
    return [
        result.verdict.scores[0] for result in project.run_results(**suite, tests=[{"turns": turns}], checks=[check])
    ]


MUTATIONS = [
    (
        build_check("schema", {"properties": {"fields": {"items": {"required": ["kind"]}}}}),
        (", kind: text", ""),
        'block 1 ("sign-up", line 3) at $[0].fields[1]: "kind" is a required property',
    ),
    (
        build_check("allowed", ["form", "webhook"]),
        ("type: webhook", "type: chart"),
        'block 2 ("notify", line 11) at $[1].type is "chart", not one of form, webhook',
    ),
    (build_check("allowed", ["form", "webhook"]), ("type: webhook", ""), 'block 2 ("notify", line 11) has no `type`'),
    (build_check("count", 2), ("# Sign up", BUTTON), "has 3 blocks (range: 2); the first extra item is block 3"),
    (
        build_check("count", {"min": 2, "max": 3}, path=FIELDS),
        ("  - {name: topic, kind: text}\n", ""),
        "`$[*].fields[*]` selects 1 item (range: 2 to 3); the last is block 1",
    ),
    (
        build_check("have", {"sensitive": True}, path=PERSONAL),
        ("sensitive: true", "sensitive: 'true'"),
        'block 1 ("sign-up", line 3) at $[0].fields[0].sensitive is "true", not true',
    ),
    (build_check("have", ["name", "kind"], path=FIELDS), ("kind: text", "kind: ~"), "at $[0].fields[1] has no `kind`"),
    (build_check("unique"), ("id: notify", "id: sign-up"), 'at $[1].id repeats "sign-up" from block 1'),
    (
        build_check("unique", path=f"{FIELDS}.name", within="block"),
        ("topic", "email"),
        "at $[0].fields[1].name repeats",
    ),
    (
        build_check("match", "^[a-z]+(-[a-z]+)*$"),
        ("id: notify", "id: Notify_Us"),
        'at $[1].id is "Notify_Us", which is not',
    ),
    (build_check("match", "^[a-z-]+$"), ("id: notify", "id: |\n  notify"), "at $[1].id is"),
    (build_check("format", "yaml"), (HOOK, '{"id": "notify"}\n'), 'block 2 ("notify", line 11) is JSON'),
    (
        build_check("format", "yaml", language="yaml"),
        (f"yaml\n{HOOK}", 'json\n{"a": 1}\n'),
        "block 2 (line 11) is JSON",
    ),
    (
        build_check("resolve"),
        ("sign-up.email", "sign-up.mail"),
        'block 2 ("notify", line 11) at $[1].body.to: {{ sign-up.mail }} names no field: "sign-up" has no "mail"',
    ),
    (build_check("resolve"), ("sign-up.email", "sign-up.type"), "names no field"),
    (build_check("resolve"), ("sign-up.email", "signup.email"), 'names no block: there is no "signup"'),
    (build_check("resolve"), ("email }}", "email }"), "is not closed"),
    (
        build_check("resolve"),
        ("# Sign up", "Use `{{form.field}}`.\nHello {{user.name}}"),
        "line 2: {{user.name}} names no",
    ),
    (
        build_check("resolve", ["sign-up.email"]),
        ("sign-up.email", "sign-up.topic"),
        "has no reference to sign-up.email",
    ),
    (
        build_check("in-order", ["sign-up", "notify"]),
        ("id: notify", "id: other"),
        'has no step "notify" after "sign-up"',
    ),
    (
        build_check("in-order", ["form", "webhook"], path="$[*].type"),
        ("# Sign up", fence_blocks("type: webhook")),
        'block 1 (line 1) at $[0].type is "webhook", which comes before "form"',
    ),
    (
        build_check("kept", "file://original.md"),
        ("id: notify", "id: tell"),
        'lacks "notify", which the original has in block 2 ("notify", line 11) at $[1].id',
    ),
    (build_check("kept", "file://original.md", path="$..name"), ("topic", "theme"), 'lacks "topic"'),
    (
        build_check("valid", "file://rules.py:validate"),
        ("topic", "TODO"),
        "has 1 error: block 1, path x [todo]: unfinished",
    ),
]
RULES = """
    def validate(text, strict=False):
        assert strict is False
        errors = [{"rule": "todo", "message": "unfinished", "block": 1, "path": "x"}] * text.count("TODO")
        return errors + [{"ruleId": "vague", "severity": "warning", "message": "vague"}] * text.count("maybe")
"""


@pytest.fixture(autouse=True)
def write_fixture_files(project):
    project.write("original.md", VALID_DOCUMENT)
    project.write("rules.py", RULES)


@pytest.mark.parametrize(("check", "mutation", "reason"), MUTATIONS)
def test_valid_document_passes_and_a_mutation_is_reported(project, check, mutation, reason):
    negated = check | {"type": f"not-{check['type']}"}
    good, bad = (
        result.verdict.scores
        for result in run_checks(project, [check, negated], VALID_DOCUMENT, VALID_DOCUMENT.replace(*mutation))
    )
    assert [score.passed for score in (*good, bad[0])] == [True, False, False]
    assert reason in bad[0].reason
    assert bad[0].metric == check["type"]


ALIAS_BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
UNPARSABLE_OUTPUTS = [
    ("", "has no `yaml` or `json` block"),
    ("I cannot help with that.", "has no `yaml` or `json` block"),
    (fence_blocks(FORM, language="card") + fence_blocks(HOOK, language=""), "(its fences are `card`, unlabelled)"),
    (VALID_DOCUMENT + fence_blocks("id: [oops"), "block 3 (line 16) does not parse"),
    (VALID_DOCUMENT + fence_blocks("id: a\nid: b"), "the key `id` appears twice"),
    (VALID_DOCUMENT + fence_blocks("{id: a}", language="json"), "block 3 (line 16) does not parse"),
    (VALID_DOCUMENT + fence_blocks("!!python/object/apply:os.getcwd []"), "is not supported"),
    (VALID_DOCUMENT + fence_blocks("Only words."), 'holds "Only words.", not a mapping or list'),
    (VALID_DOCUMENT + fence_blocks(""), "block 3 (line 16) is empty"),
    (VALID_DOCUMENT + "```yaml\nid: cut\ntype: form", "block 3 (line 16) has no closing fence"),
    (VALID_DOCUMENT + "```yaml\nid: cut\n\n", "block 3 (line 16) has no closing fence"),
    (VALID_DOCUMENT + fence_blocks(ALIAS_BOMB), "aliases expand"),
    (VALID_DOCUMENT + fence_blocks("\n".join(ALIAS_BOMB.split("\n")[:6])), "past the limit of 100,000 values"),
    (VALID_DOCUMENT + fence_blocks(f"a: &a {'x' * 5000}\nb: [{'*a, ' * 1500}]"), "5,000,000 characters"),
    (VALID_DOCUMENT + fence_blocks(f"? {'k' * 400_000}\n: [{'1, ' * 20_000}]"), "5,000,000 characters"),
    (VALID_DOCUMENT + fence_blocks("[" * 50_000), "nest"),
    (VALID_DOCUMENT + fence_blocks("[" * 50_000, language="json"), "levels deep"),
    (VALID_DOCUMENT + "- " * 11 + "x\n\n" + fence_blocks("["), "nested past the limit of 20 levels"),
    (VALID_DOCUMENT + "x" * 1_000_000, "is longer than the limit of 1,000,000 characters"),
    (VALID_DOCUMENT + "-\n" * 20_000, "is longer than the limit of 20,000 lines"),
]


def test_unparsable_output_fails_even_when_negated_or_skippable(project):
    base_checks = [
        *(check for check, _, _ in MUTATIONS if "language" not in (check["config"] or {})),
        build_check("new"),
    ]
    base_checks += [build_check("count", {"max": 9}), build_check("count", 0, path=PERSONAL)]
    checks = [*base_checks, *(check | {"type": f"not-{check['type']}"} for check in base_checks)]
    checks += [check | {"config": (check["config"] or {}) | {"skipIf": "no-match"}} for check in base_checks]
    for result, (_, reason) in zip(
        run_checks(project, checks, *(text for text, _ in UNPARSABLE_OUTPUTS)), UNPARSABLE_OUTPUTS, strict=True
    ):
        assert {(score.passed, score.value, reason in score.reason) for score in result.verdict.scores} == {
            (False, 0, True)
        }, reason


@pytest.mark.parametrize(
    "text",
    [
        VALID_DOCUMENT.replace("\n", "\r\n"),
        "\ufeff" + fence_blocks(FORM, HOOK),
        VALID_DOCUMENT.replace("```yaml", "``` YAML title=a").rstrip(),
        VALID_DOCUMENT.replace("```", "~~~").replace("yaml", "yml"),
        "".join(f"> {line}\n" for line in VALID_DOCUMENT.splitlines()),
        "1. Here:\n" + "".join(f"   {line}\n" for line in VALID_DOCUMENT.splitlines()),
        "- " * 10 + "deep\n\n" + VALID_DOCUMENT,
        f"<answer>\n{fence_blocks(FORM, HOOK)}</answer>",
        VALID_DOCUMENT + fence_blocks("print('{{ a.b }}')", language="python") + f"\n````text\n{BUTTON}````",
        fence_blocks(json.dumps(yaml12.parse_yaml(FORM)), language="json") + fence_blocks(HOOK),
    ],
)
def test_blocks_are_found_in_markdown_variants(project, text):
    checks = [build_check("count", 2), build_check("count", 2, path=FIELDS), build_check("resolve")]
    assert get_statuses(run_checks(project, checks, text)) == ["passed"]


def test_documented_suite_passes_and_fails_as_documented(project):
    page = (ROOT / "docs/guides/documents.md").read_text(encoding="utf-8")
    suite, failure = re.findall(r"(?ms)^```\w+\n(.*?)^```", page)[:2]
    project.write("goldgate.yaml", suite)
    assert project.run().passed
    project.write("goldgate.yaml", suite.replace("email, sensitive: true", "email, sensitive: false"))
    assert [result.verdict.reason for result in project.run().results()] == [failure.strip()]


def test_custom_language_and_zero_block_count(project):
    assert score_outputs(
        project, build_check("count", 1, language="Card"), fence_blocks(FORM, language="card") + VALID_DOCUMENT
    )[0].passed
    assert [
        score.passed for score in score_outputs(project, build_check("count", 0), "Words.", VALID_DOCUMENT, " ")
    ] == [True, False, False]


def test_values_can_come_from_the_rows_of_a_data_set(project):
    rows = [
        {"text": VALID_DOCUMENT, "fields": "2", "types": types}
        for types in ("form, webhook", ["form", "webhook"], "form")
    ]
    project.write("rows.json", rows)
    checks = [build_check("count", "{{ fields }}", path=FIELDS), build_check("allowed", "{{ types }}")]
    assert get_statuses(project.run_results(dataset="rows.json", checks=checks)) == ["passed", "passed", "failed"]


def test_score_is_the_fraction_of_valid_items(project):
    assert score_outputs(project, build_check("have", {"sensitive": True}, path=FIELDS), VALID_DOCUMENT)[0].value == 0.5
    assert (
        score_outputs(project, build_check("resolve"), VALID_DOCUMENT + "{{notify}} {{sign-up.topic}} {{a.b}}")[0].value
        == 0.75
    )


def test_references_in_another_syntax_and_layout(project):
    text = fence_blocks(
        "name: user\nprops: {age: number}\nout: [{key: total}]", "name: hi\ntext: ${user.age} ${env.HOME}"
    )
    config = {"delimiters": ["${", "}"], "key": "name", "targets": ["$[*].props", "$[*].out[*].key"], "ignore": "env"}
    actual = score_outputs(
        project, build_check("resolve", **config), text, text + "${user.total}", text + "${user.props}"
    )
    assert [score.passed for score in actual] == [True, True, False]


def test_blocks_kept_counts_unparsable_blocks_of_the_original(project):
    project.write("original.md", fence_blocks(FORM, "id: [notify"))
    actual = score_outputs(project, build_check("kept", "file://original.md"), VALID_DOCUMENT, fence_blocks(FORM))
    assert [(score.passed, score.reason) for score in actual][1] == (False, "has 1 block, and the original has 2")
    assert actual[0].passed
    project.write("original.md", fence_blocks(FORM, "id: Bad_Id"))
    assert score_outputs(project, build_check("kept", "file://original.md", ignore="Bad_Id"), VALID_DOCUMENT)[0].passed
    assert score_outputs(project, build_check("kept"), VALID_DOCUMENT)[0].status == "error"


class TestChecksThatDoNotApply:
    SENSITIVE = build_check("have", {"sensitive": True}, path=PERSONAL, skipIf="no-match") | {"metric": "flags"}

    def test_selecting_nothing_fails_unless_the_suite_allows_it(self, project):
        (score,) = score_outputs(
            project, build_check("have", {"sensitive": True}, path="$[*].feilds[*]"), VALID_DOCUMENT
        )
        assert not score.passed
        assert "`$[*].feilds[*]` selects nothing in 2 blocks. To allow that, set `skipIf: no-match`" in score.reason

    def test_pass_rate_excludes_skipped_cases(self, project):
        outputs = [VALID_DOCUMENT, VALID_DOCUMENT.replace(", sensitive: true", ""), BUTTON, BUTTON + " ", "No."]
        project.write_suite(
            tests=[{"providerOutput": text} for text in outputs],
            checks=[self.SENSITIVE, {"type": "regex", "value": "."}],
            derivedMetrics=[{"name": "wrong", "value": "1 - flags / flags__count"}],
        )
        run = project.run()
        assert get_statuses(run.results()) == ["passed", "failed", "passed", "passed", "failed"]
        assert [result.verdict.score for result in run.results()] == [1, 0.5, 1, 1, 0.5]
        flags = run.summary.metrics["flags"]
        assert (flags.passed, flags.failed, flags.skipped, flags.pass_rate, flags.mean_score) == (1, 2, 2, 1 / 3, 1 / 3)
        assert run.summary.variants[0].derived == {"wrong": pytest.approx(2 / 3)}

    def test_a_target_error_counts_against_the_metric(self, project, server):
        server.reply = lambda request: make_error_response(400)
        project.write_suite(providers=[server.model()], checks=[self.SENSITIVE])
        assert project.run().summary.metrics["flags"].pass_rate == 0

    @pytest.mark.parametrize(
        "wrap",
        [
            lambda check: check,
            lambda check: check | {"type": "not-blocks-have"},
            lambda check: {"type": "assert-set", "assert": [check]},
        ],
    )
    def test_a_run_in_which_nothing_applied_has_no_verdict(self, project, wrap):
        project.write_suite(tests=[{"providerOutput": BUTTON, "threshold": 0}], checks=[wrap(self.SENSITIVE)])
        run = project.run()
        assert (run.summary.verdict, get_statuses(run.results())) == ("incomplete", ["skipped"])
        assert run.summary.metrics["flags"].pass_rate is None

    def test_prose_can_be_allowed_but_not_an_empty_or_broken_answer(self, project):
        actual = score_outputs(
            project, build_check("unique", skipIf="no-blocks"), "Which fields?", " ", fence_blocks("["), VALID_DOCUMENT
        )
        assert [score.passed for score in actual] == [None, False, False, True]

    @pytest.mark.slow
    def test_exports_and_max_score_exclude_a_skipped_check(self, project):
        checks = [self.SENSITIVE, {"type": "contains", "value": "button"}, {"type": "max-score"}]
        project.write_suite(prompts=[BUTTON, fence_blocks("id: other")], checks=checks)
        assert project.run_cli("run", "-o", "out.json", "-o", "out.csv", "-o", "out.html").returncode == 100
        first, second = json.loads((project.directory / "out.json").read_text())["results"]["results"]
        assert (first["success"], first["score"], first["namedScores"], second["success"]) == (True, 1, {}, False)
        assert all(part["pass"] for part in first["gradingResult"]["componentResults"])


class TestAcrossTurns:
    def test_references_reach_earlier_turns_but_not_later_ones(self, project, server):
        actual = score_conversation(
            project,
            server,
            build_check("resolve"),
            fence_blocks(HOOK),
            fence_blocks(FORM) + fence_blocks("["),
            fence_blocks(HOOK),
        )
        assert [score.passed for score in actual] == [False, False, True]

    def test_steps_are_in_order(self, project, server):
        steps = build_check("in-order", ["sign-up", "notify"])
        assert score_conversation(project, server, steps, fence_blocks(FORM), BUTTON, fence_blocks(HOOK))[-1].passed
        last = score_conversation(project, server, steps, fence_blocks(HOOK), fence_blocks(FORM), fence_blocks(HOOK))[
            -1
        ]
        assert (last.passed, last.reason) == (
            False,
            'block 1 ("notify", line 1) at $[0].id in turn 1 is "notify", which comes before "sign-up"',
        )

    def test_block_repeated_from_an_earlier_turn_fails(self, project, server):
        actual = score_conversation(project, server, build_check("new"), fence_blocks(FORM), BUTTON, VALID_DOCUMENT)
        assert [(score.status, score.passed) for score in actual] == [
            ("skipped", None),
            ("scored", True),
            ("scored", False),
        ]
        assert actual[2].reason == 'block 1 ("sign-up", line 3) at $[0].id repeats "sign-up" from turn 1'

    def test_ids_are_unique_in_a_conversation(self, project, server):
        actual = score_conversation(
            project, server, build_check("unique", within="conversation"), fence_blocks(FORM), BUTTON, VALID_DOCUMENT
        )
        assert [score.passed for score in actual] == [True, True, False]

    def test_blocks_kept_compares_with_the_previous_turn(self, project, server):
        actual = score_conversation(
            project, server, build_check("kept"), VALID_DOCUMENT, VALID_DOCUMENT + BUTTON, VALID_DOCUMENT
        )
        assert [score.passed for score in actual] == [None, True, False]

    def test_the_validator_can_see_earlier_turns(self, project, server):
        project.write("rules.py", "def validate(text, earlier): return ['again'] * earlier.count(text)")
        valid = build_check("valid", "python:rules:validate", earlierTurns=True)
        assert [
            score.passed for score in score_conversation(project, server, valid, VALID_DOCUMENT, BUTTON, VALID_DOCUMENT)
        ] == [
            True,
            True,
            False,
        ]

    def test_each_output_is_parsed_once(self, project, server, monkeypatch):
        parsed, parse = [], yaml12.parse_yaml
        monkeypatch.setattr(yaml12, "parse_yaml", lambda text: parsed.append(text) or parse(text))
        outputs = [f"id: parsed-once-{number}\n" for number in range(3)]
        members = [build_check("new"), build_check("unique", within="conversation"), build_check("count", 1)]
        score_conversation(project, server, {"type": "assert-set", "assert": members}, *map(fence_blocks, outputs))
        assert parsed == outputs


class TestValidators:
    def write_command(self, project, body):
        project.write("lint.py", f"import json, sys, time\nfrom rules import validate\n{body}")
        return f"exec: {sys.executable} lint.py"

    @pytest.mark.parametrize("form", ["file", "module", "command", "javascript"])
    def test_errors_warnings_and_excluded_rules(self, project, request, form):
        value = {"file": "file://rules.py:validate", "module": "python:rules:validate"}.get(form)
        if form == "command":
            value = self.write_command(project, "print(json.dumps(i := validate(sys.stdin.read()))); sys.exit(bool(i))")
        elif form == "javascript":
            request.getfixturevalue("node")
            value = "file://rules.mjs"
            project.write(
                "rules.mjs",
                """const all = (text, word, code) => text.split(word).slice(1).map(() => ({code, message: word}));
                export default text => ({errors: all(text, 'TODO', 'todo'), warnings: all(text, 'maybe', 'vague')});""",
            )
        configs = [{}, {"maxWarnings": 1}, {"maxWarnings": 0, "exclude": ["todo", "vague"]}]
        texts = [VALID_DOCUMENT + suffix for suffix in ("", "maybe", "maybe maybe", "TODO")]
        actual = run_checks(project, [build_check("valid", value, **config) for config in configs], *texts)
        assert [[score.passed for score in result.verdict.scores] for result in actual] == [
            [True, True, True],
            [True, True, True],
            [True, False, True],
            [False, False, True],
        ]

    @pytest.mark.parametrize(
        "body",
        [
            "1 / 0",
            "return None",
            "return True",
            "return {}",
            "return [7]",
            "return {'ok': False, 'issues': []}",
            "return {'errors': 2, 'warnings': []}",
            "return {'warnings': [], 'problems': ['a']}",
        ],
    )
    def test_function_crash_or_invalid_report_is_a_scorer_error(self, project, body):
        project.write("rules.py", f"def validate(text):\n    {body}")
        negated = {"type": "not-blocks-valid", "value": "file://rules.py:validate"}
        assert get_statuses(run_checks(project, [negated], VALID_DOCUMENT)) == ["scorer_error"]

    @pytest.mark.parametrize("body", ["1 / 0", "print('[]'); sys.exit(1)", "print('fine')", "time.sleep(60)"])
    def test_command_crash_timeout_or_invalid_report_is_a_scorer_error(self, project, body):
        valid = build_check("valid", self.write_command(project, body)) | {
            "timeoutMs": 300 if "sleep" in body else None
        }
        assert get_statuses(run_checks(project, [valid], VALID_DOCUMENT)) == ["scorer_error"]

    def test_python_function_is_a_validator(self):
        valid = goldgate.Check("blocks-valid", lambda text: ["no button"] * ("button" not in text))
        cases = [goldgate.Case({"input": text}) for text in (BUTTON, VALID_DOCUMENT)]
        run = goldgate.run(goldgate.Suite(cases=cases, targets="echo", checks=[valid]))
        assert get_statuses(run.results()) == ["passed", "failed"]

    def test_editing_the_validator_changes_the_fingerprint(self, project):
        valid = build_check("valid", "python:rules:validate")
        (before,) = score_outputs(project, valid, VALID_DOCUMENT)
        project.write("rules.py", "def validate(text): return []")
        assert score_outputs(project, valid, VALID_DOCUMENT)[0].fingerprint != before.fingerprint


def test_deep_values_within_the_limits_are_compared(project):
    block = "a: " + "[" * 95 + "x" + "]" * 95
    actual = score_outputs(project, build_check("unique", path="$..a"), fence_blocks(block), fence_blocks(block, block))
    assert [score.passed for score in actual] == [True, False]


@pytest.mark.slow
def test_backtracking_patterns_terminate(project):
    text = fence_blocks(f"id: {'a' * 60}!")
    checks = [
        build_check("match", "^(a|aa)+$"),
        build_check("match", r"^(a|aa)+\1$"),
        build_check("count", 1, path="$[?match(@.id, '(a|aa)+')]"),
    ]
    (result,) = run_checks(project, checks, text)
    assert [score.passed for score in result.verdict.scores] == [False, None, None]
    assert "backtracks too much" in result.verdict.reason


@pytest.mark.parametrize(
    ("check", "message"),
    [
        (build_check("count", 1, path="fields[*]"), "is not a JSONPath"),
        (build_check("count", 1, path="$[?@.type = 'form']"), "is not a JSONPath"),
        (build_check("count", 1, path="$[?@.id =~ /a/]"), "is not a JSONPath"),
        (build_check("count", 1, path="$.fields[*]"), "Write `$[*].fields[*]`"),
        (build_check("count", 1, path="$[?match(@.id, '[a')]"), "is not a valid pattern for `match()`"),
        (build_check("count", 1, paht="$[*]"), "Did you mean `path`?"),
        (build_check("count", {"min": 3, "max": 2}), "no greater than"),
        (build_check("count"), "has no `value`"),
        (build_check("match", "(a"), "is not a valid regular expression"),
        (build_check("schema", {"requried": ["id"]}), "Did you mean `required`?"),
        (build_check("schema", {"type": "mapping"}), "not a valid JSON Schema"),
        (build_check("allowed", []), "expected a name"),
        (build_check("have", {}), "at least one property"),
        (build_check("format", "toml"), "toml"),
        (build_check("unique", skipIf="always"), "always"),
        (build_check("resolve", delimiters=["", "}"]), "open and close"),
        (build_check("resolve", targets=["name"]), "is not a JSONPath"),
        (build_check("kept", "the original"), "has no fenced block"),
        (build_check("valid", "rules"), "names no validator"),
        (build_check("valid", "file://rules.py:lint"), "no function `lint`"),
        (build_check("valid", "python:no_such_package:validate"), "Install it"),
        (build_check("valid", "exec: no-such-linter"), "is not an executable"),
    ],
)
def test_invalid_check_is_rejected_before_any_call(project, server, check, message):
    error_message = project.get_suite_error(providers=[server.model()], checks=[check])
    assert message in error_message
    assert error_message.startswith("goldgate.yaml:")
    assert not server.requests


@pytest.mark.parametrize(
    ("report", "status"),
    [
        ({"issues": [], "error": "the rules did not load"}, "scorer_error"),
        ({"issues": [], "errors": 3}, "scorer_error"),
        ({"errors": [], "warnings": "long title"}, "scorer_error"),
        ({"issues": [{"message": "tidy", "severity": "info"}], "ok": False}, "scorer_error"),
        ({"issues": ["bad"], "errors": 1, "warnings": 0}, "failed"),
        ({"issues": [{"message": "long", "severity": "warning"}], "errors": 0, "warnings": 1, "error": None}, "passed"),
    ],
)
def test_report_with_an_unlisted_error_is_a_scorer_error(project, report, status):
    project.write("rules.py", f"def validate(document):\n    return {report!r}")
    assert get_statuses(run_checks(project, [build_check("valid", "file://rules.py:validate")], VALID_DOCUMENT)) == [
        status
    ]


def test_json_with_a_comment_or_trailing_comma_is_neither_format(project):
    loose = fence_blocks('# the form\n{"id": "a"}'), fence_blocks('[\n  {"id": "a"},\n]')
    flow = fence_blocks('# {"id": "a"}\n{id: a}')
    assert [score.passed for score in score_outputs(project, build_check("format", "yaml"), *loose, flow)] == [
        False,
        False,
        True,
    ]
    assert [score.passed for score in score_outputs(project, build_check("format", "json"), *loose)] == [False, False]


def test_a_reference_in_a_key_must_resolve(project):
    outputs = (fence_blocks(FORM, f"id: b\nrow: {{'{{{{sign-up.{name}}}}}': 1}}") for name in ("email", "fax"))
    assert [score.passed for score in score_outputs(project, build_check("resolve", skipIf="no-match"), *outputs)] == [
        True,
        False,
    ]
