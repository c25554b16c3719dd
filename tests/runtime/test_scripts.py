"""JavaScript, TypeScript and Python in every suite key that accepts code."""

import json
import subprocess
import sys

import pytest

import goldgate
from tests.support.project import (
    get_outputs,
    get_statuses,
    is_alive,
    make_cases,
    make_chat_response,
    make_numbered_cases,
    wait_until,
)

pytestmark = pytest.mark.usefixtures("node")


def make_javascript_check(value, **options):
    return {"type": "javascript", "value": value, **options}


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("output === 'hello' && context.vars.text === output", ("passed", 1)),
        ("const a = ';'; a.length / 4;", ("passed", 0.25)),
        ("if (output) {\n  return { pass: false, score: 0.5, reason: 'r' };\n}", ("failed", 0.5)),
        ("await Promise.resolve(context.provider.id() === 'echo')", ("passed", 1)),
        ("(text) => text.length === 5", ("passed", 1)),
        ("({ pass: true, score: NaN, reason: '' })", ("scorer_error", None)),
        ("output", ("scorer_error", None)),
        ("null.a", ("scorer_error", None)),
    ],
)
def test_inline_javascript(project, code, expected):
    result = project.run_result(checks=[make_javascript_check(code)])
    assert (result.status, result.verdict.score) == expected


def test_negation_inverts_a_numeric_score(project):
    assert (
        project.run_result(checks=[make_javascript_check("0.25", type="not-javascript", threshold=0.5)]).verdict.score
        == 0.75
    )


@pytest.mark.parametrize(
    "faulty_code",
    [
        "while (true) {}",
        "await new Promise(() => {})",
        "process.exit(0)",
        "process.kill(process.pid, 'SIGKILL')",
        "throw new Error('no')",
        "setTimeout(() => { throw new Error('late') }); await new Promise((go) => setTimeout(go, 100))",
    ],
)
@pytest.mark.parametrize("role", ["check", "provider"])
@pytest.mark.slow
def test_hanging_or_crashing_script_fails_only_its_own_trial(project, faulty_code, role):
    body = "console.log('noise'); await new Promise((go) => setTimeout(go, 20)); "
    body += f"if (text === 'case 3') {{ {faulty_code} }}"
    project.write("s.mjs", f"export default async (text) => {{ {body}; return true }}")
    suite_keys = (
        {"checks": [make_javascript_check("file://s.mjs")]} if role == "check" else {"providers": ["file://s.mjs"]}
    )
    results = project.run_results(tests=make_numbered_cases(8), evaluateOptions={"timeoutMs": 1000}, **suite_keys)
    assert get_statuses(results) == [
        *["passed"] * 3,
        "scorer_error" if role == "check" else "target_error",
        *["passed"] * 4,
    ]


def test_one_process_serves_every_call_and_keeps_module_state(project):
    project.write("state.cjs", "module.exports = { calls: 0 }")
    provider = """
        const state = require('./state.cjs');
        module.exports = class {
          constructor(options) { this.mark = options.config.mark }
          id() { return 'counter' }
          async callApi() { state.calls += 1; return { output: this.mark + process.pid } }
        };
    """
    project.write("provider.cjs", provider)
    project.write("check.mjs", "import state from './state.cjs'; export default () => state.calls > 0")
    providers = [{"id": "file://provider.cjs", "config": {"mark": mark}} for mark in "ab"]
    results = project.run_results(
        providers=providers, tests=make_numbered_cases(50), checks=[make_javascript_check("file://check.mjs")]
    )
    assert (set(get_statuses(results)), len(set(get_outputs(results)))) == ({"passed"}, 2)


def test_edited_workspace_package_is_used_by_the_next_run(project, server):
    project.write("packages/rules/package.json", {"name": "@shop/rules", "type": "module", "exports": "./index.js"})
    (project.directory / "node_modules/@shop").mkdir(parents=True)
    (project.directory / "node_modules/@shop/rules").symlink_to(project.directory / "packages/rules")
    project.write("evals/check.mjs", "import { limit } from '@shop/rules'; export default (o) => o.length <= limit")
    statuses = []
    for limit in (9, 3):
        project.write("packages/rules/index.js", f"export const limit = {limit}")
        statuses.append(
            project.run_result(
                providers=[server.model()], checks=[make_javascript_check("file://evals/check.mjs")]
            ).status
        )
    assert (statuses, len(server.requests)) == (["passed", "failed"], 1)


@pytest.mark.parametrize(
    ("name", "code", "expected_message"),
    [
        ("a.mjs", "export const other = 1", "exports no function by default. It exports: other"),
        ("a.mjs", "import 'not-installed'", "Install or build it"),
        ("a.cjs", "module.exports = (", "SyntaxError"),
    ],
)
def test_load_error_is_reported_before_any_call(project, server, name, code, expected_message):
    project.write(name, code)
    assert expected_message in project.get_suite_error(
        providers=[server.model()], checks=[make_javascript_check(f"file://{name}")]
    )
    assert server.requests == []


@pytest.mark.parametrize(
    ("name", "code", "has_hint"),
    [
        ("a.py", "import not_installed", True),
        ("a.cjs", "require('not-installed')", True),
        ("a.mjs", "throw new Error('Cannot find module in the catalogue')", False),
    ],
)
def test_install_hint_depends_on_the_error_kind(project, name, code, has_hint):
    project.write(name, code)
    assert ("Install " in project.get_suite_error(providers=[f"file://{name}"])) == has_hint


def test_script_host_does_not_import_the_fingerprint_package():
    source = "import sys, goldgate.runtime.scripts.host; sys.exit('goldgate.runtime.fingerprints' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", source]).returncode == 0


def test_suite_without_javascript_does_not_require_node(project, monkeypatch):
    monkeypatch.setenv("GOLDGATE_NODE", "no-such-node")
    assert project.run_result(checks=[{"type": "python", "value": "True"}]).status == "passed"
    assert "needs Node.js" in project.get_suite_error(checks=[make_javascript_check("true")])


def test_blocked_worker_exits_when_the_run_is_killed(project):
    project.write("s.cjs", "module.exports = () => { require('fs').symlinkSync(`${process.pid}`, 'pid'); for (;;); }")
    project.write_suite(checks=[make_javascript_check("file://s.cjs")])
    process = project.start("run")
    wait_until((project.directory / "pid").is_symlink)
    process.kill()
    process.communicate()
    wait_until(lambda: not is_alive(int((project.directory / "pid").readlink().name)))


class TestPromptFunctions:
    @pytest.mark.parametrize(
        ("reference", "code"),
        [
            (
                "p.mjs",
                "export default ({vars}) => ({prompt: vars.text + ' {{n}}', config: {seed: 7}})",
            ),
            ("p.py:write", "def write(c): return {'prompt': c['vars']['text'] + ' {{n}}', 'config': {'seed': 7}}"),
        ],
    )
    def test_result_is_rendered_and_may_include_config(self, project, server, reference, code):
        project.write(reference.partition(":")[0], code)
        project.run_results(
            prompts=[f"file://{reference}"], providers=[server.model()], tests=[{"vars": {"text": "a\n", "n": 1}}]
        )
        assert (server.requests[0].prompt, server.requests[0].json["seed"]) == ("a\n 1", 7)

    def test_data_and_outputs_in_the_result_are_not_rendered(self, project, server):
        project.write("p.mjs", "export default ({vars}) => vars.text + (vars._conversation ?? []).map((t) => t.output)")
        project.write("rows.json", [{"text": "{{ 1 + 1 }}"}, {"text": "{% if %}"}])
        server.reply = make_chat_response("{{ 2 + 2 }}")
        project.run_results(prompts=["file://p.mjs"], providers=[server.model()], dataset="rows.json")
        assert [request.prompt for request in server.requests] == ["{{ 1 + 1 }}", "{% if %}{{ 2 + 2 }}"]

    def test_result_cannot_read_the_environment(self, project, monkeypatch):
        monkeypatch.setenv("PLANTED", "x")
        project.write("p.mjs", "export default () => '<{{ env.PLANTED }}>'")
        assert project.run_result(prompts=["file://p.mjs"]).output.value == "<>"


class TestTransforms:
    def test_rescore_applies_the_current_transform_to_the_raw_output(self, project):
        def write_transform_suite(transform):
            project.write_suite(tests=[{"vars": {"text": "ab"}, "options": {"transform": transform}}])

        write_transform_suite("output.nope.nope")
        assert get_statuses(project.run().results()) == ["target_error"]
        for transform, expected in (("output.toUpperCase()", "AB"), ("output + '!'", "ab!"), (None, "ab")):
            write_transform_suite(transform)
            assert get_outputs(goldgate.rescore("last").results("passed")) == [expected]

    def test_computed_variables_are_stored_for_rescoring(self, project):
        project.write("v.py", "def get_var(name, prompt, others): return {'output': others['text'] * 2}")
        test = {"vars": {"text": "a", "twice": "file://v.py", "both": "{{twice}}{{more}}"}}
        test["options"] = {"transformVars": "({ more: vars.text.toUpperCase() })"}
        assert project.run_result(prompts=["{{both}}"], tests=[test]).output.value == "aaA"
        project.write_suite(
            prompts=["{{both}}"], tests=[test], checks=[{"type": "starts-with", "value": "{{twice}}{{more}}"}]
        )
        assert goldgate.rescore("last").passed


def test_generated_tests_may_contain_functions(project):
    generator_source = "export default (c) => c.words.map((text) => ({vars: {text}, "
    generator_source += "assert: [{type: 'javascript', value: (o) => o > 'b'}]}))"
    project.write("make.mjs", generator_source)
    assert get_statuses(
        project.run_results(tests=[{"path": "file://make.mjs", "config": {"words": ["a", "c"]}}], defaultTest={})
    ) == ["failed", "passed"]


@pytest.mark.parametrize(
    ("code", "expected_message"), [("[]", "must return a list"), ("[{asert: []}]", "test 1 from make.cjs: unknown key")]
)
def test_generator_with_invalid_result_is_rejected(project, code, expected_message):
    project.write("make.cjs", f"module.exports = () => {code}")
    assert expected_message in project.get_suite_error(tests=[*make_cases("a"), "file://make.cjs"])


class TestHooks:
    def test_hooks_run_in_order_and_share_state(self, project):
        hooks = """
            import { writeFileSync } from 'node:fs';
            const seen = [];
            export function hook(moment, context) {
              seen.push(moment);
              if (moment === 'beforeAll') context.suite.defaultTest.assert.push({ type: 'contains', value: '{{tag}}' });
              if (moment === 'beforeEach') context.test.vars.tag = `#${seen.length}`;
              if (moment === 'afterEach') context.result.namedScores.length = context.result.response.output.length;
              if (moment === 'afterAll') writeFileSync('seen.json', JSON.stringify([seen, context.results.length]));
            }
        """
        project.write("hooks.mjs", hooks)
        project.write_suite(
            extensions=["file://hooks.mjs:hook"], prompts=["{{text}}{{tag}}"], tests=make_cases("a", "b")
        )
        run = project.run(concurrency=1)
        assert (get_outputs(run.results("passed")), run.summary.metrics["length"].mean_score) == (["a#2", "b#4"], 3)
        hook_names = ["beforeAll", *["beforeEach", "afterEach"] * 2, "afterAll"]
        assert json.loads((project.directory / "seen.json").read_text()) == [hook_names, 2]

    @pytest.mark.parametrize(
        ("hook_name", "exit_code"), [("beforeAll", 1), ("beforeEach", 100), ("afterEach", 100), ("afterAll", 101)]
    )
    @pytest.mark.slow
    def test_hook_error_gives_a_nonzero_exit_code(self, project, hook_name, exit_code):
        project.write("hooks.py", f"def {hook_name}(context): raise ValueError('broken')")
        project.write_suite(extensions=[f"file://hooks.py:{hook_name}"])
        process = project.run_cli("run")
        assert (process.returncode, "ValueError: broken" in process.stdout + process.stderr) == (exit_code, True)

    def test_run_with_a_hook_and_no_checks_does_not_pass(self, project):
        project.write("hooks.py", "def beforeEach(context): return context")
        project.write_suite(extensions=["file://hooks.py:beforeEach"], defaultTest={})
        assert not project.run()
