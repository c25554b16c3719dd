"""A custom judge prompt must show the output and print only defined variables."""

import re

import pytest

import goldgate
from goldgate.production.scoring.online import score
from goldgate.production.storage.lookup import get_trace
from tests.support.project import get_statuses, make_cases, make_chat_response
from tests.support.trace_sample import make_trace, record_traces

VERDICT = '{"pass": true, "score": 1}'


@pytest.fixture(params=["check", "default_options", "test_options", "file", "messages", "rubric", "rubric_file"])
def write_suite(request, project, server):
    """Return a function that writes a suite with `prompt` in one of the locations that accept one."""
    server.reply = make_chat_response(VERDICT)

    def write(prompt, tests=None, **options):
        check, tests = {"type": "llm-rubric", "value": "is polite"}, tests or make_cases("hello")
        rubric = {"prompt": prompt, "scale": [0, 1]}
        options["provider"] = server.model()
        match request.param:
            case "check":
                check["rubricPrompt"] = prompt
            case "default_options":
                options["rubricPrompt"] = prompt
            case "test_options":
                tests = [test | {"options": {"rubricPrompt": prompt}} for test in tests]
            case "file":
                check["rubricPrompt"] = f"file://{project.write('prompt.txt', prompt).name}"
            case "messages":
                check["rubricPrompt"] = [{"role": "system", "content": "Grade."}, {"role": "user", "content": prompt}]
            case "rubric":
                check = {"type": "judge", "value": rubric}
            case "rubric_file":
                check = {"type": "judge", "value": f"file://{project.write('rubric.json', rubric).name}"}
        project.write_suite(
            providers=[server.model()], tests=tests, defaultTest={"assert": [check], "options": options}
        )

    return write


@pytest.mark.parametrize(
    ("prompt", "expected_message"),
    [
        ("Grade {{ text }}", "never shows"),
        ("Grade {# {{ output }} #}", "never shows"),
        ("{% raw %}{{ output }}{% endraw %}", "never shows"),
        ("{% if output %}Grade it{% endif %}", "never shows"),
        ("{{ output | length }} {{ output.field }}", "never shows"),
        ("{% if verbose %}{{ output }}{% endif %}", "never shows"),
        ("{{ output }} {{ txet }}", "prints `txet`, which this case does not define. Did you mean `text`?"),
        ("{{ output }} {{ txet | trim }}", "prints `txet`, which this case does not define. Did you mean `text`?"),
        ("{{ output }} {{- txet | join(' or ') | dump -}}", "prints `txet`"),
        ("{{ output }} {{ text.body }}", "prints `text.body`"),
        ('{{ output }} {{ text["body"] | upper }}', "prints `text["),
        ("{{ output }} {% for item in [text] %}{{ item.name }}{% endfor %}", "prints `item.name`"),
        ("{{ output }} {{ expected }}", "prints `expected`"),
        ("{{ output }} {{ reference.text }}", "prints `reference`"),
    ],
)
@pytest.mark.slow
def test_an_incomplete_prompt_is_rejected_before_any_call(project, server, write_suite, prompt, expected_message):
    write_suite(prompt)
    message = project.get_run_error()
    assert re.match(r"goldgate\.yaml:\d+: ", message)
    assert expected_message in message
    assert server.requests == []


def test_a_variable_that_one_case_lacks_is_rejected(project, server, write_suite):
    write_suite("{{ output }} {{ notes }}", tests=[{"vars": {"text": "a", "notes": "b"}}, *make_cases("c")])
    assert "{{ notes or '' }}" in project.get_run_error()
    assert server.requests == []


@pytest.mark.parametrize(
    "prompt",
    [
        "{{ output }} {{ text }} {{ a or '' }} {{ b | default('') }} {% if c %}{{ c }}{% endif %}",
        "{{ output }} {{ text | trim }} {{ text.length }} {{ text.a or '' }} {{ a | trim | d('') }} {{ a|trim if a }}",
        "{{ output }} {% if text.a %}{{ text.a | trim }}{% endif %} {# {{ b.c }} #} {% raw %}{{ d.e }}{% endraw %}",
        "{% set parts = output.split('Answer:') %}{{ parts[1] }}",
        "{% if output %}{{ output | upper | truncate(100) }}{% else %}(empty){% endif %}",
        "{% set shown = output %}{% for line in shown.split('\\n') %}{{ line }}{% endfor %}",
        '{{ output.split("Answer:")[1] }}',
    ],
)
@pytest.mark.slow
def test_a_complete_prompt_is_accepted(project, server, write_suite, prompt):
    server.script = [make_chat_response("Answer: forty")]
    write_suite(prompt)
    assert project.run().passed
    assert "forty" in server.requests[-1].prompt.lower()


@pytest.mark.parametrize(("name", "expected_status"), [("notes", "passed"), ("other", "scorer_error")])
def test_a_variable_from_a_transform_is_validated_during_the_trial(project, server, name, expected_status):
    server.reply = make_chat_response(VERDICT)
    check = {"type": "llm-rubric", "rubricPrompt": "{{ output }} {{ notes }}", "provider": server.model()}
    tests = [{"vars": {"text": "a"}, "options": {"transformVars": f"({{...vars, {name}: 'b'}})"}}]
    assert project.run_result(tests=tests, checks=[check]).status == expected_status


def test_a_rubric_prompt_sees_what_its_needs_list(project, server):
    server.reply = make_chat_response("SCORE: 5")
    rubric = {"prompt": "{{ input }}|{{ answer }}|{{ reference }}|{{ context }}", "needs": ["expected", "context"]}
    tests = [{"vars": {"text": "a", "context": "c"}, "expected": "b"}]
    project.run_result(tests=tests, checks=[{"type": "judge", "value": rubric, "provider": server.model()}])
    assert server.requests[0].prompt == "a|a|b|[1] c"


def test_the_rubric_variable_is_undefined_without_a_value(project, server):
    check = {"type": "llm-rubric", "rubricPrompt": "{{ output }} {{ rubric }}", "provider": server.model()}
    assert "prints `rubric`" in project.get_suite_error(checks=[check])


def test_a_function_is_rejected_as_a_rubric_prompt(project):
    check = {"type": "llm-rubric", "provider": "echo", "rubricPrompt": lambda output: output}
    suite = goldgate.Suite(cases=[{"input": "a"}], targets="echo", checks=[check])
    assert "cannot be a `rubricPrompt`" in project.get_run_error(suite)


def test_a_rubric_from_a_script_is_validated_before_the_judge_is_called(project, server):
    project.write("rubric.py", "def get_assert(output, context):\n    return {'prompt': '{{ output }} {{ notes }}'}")
    result = project.run_result(checks=[{"type": "judge", "value": "file://rubric.py", "provider": server.model()}])
    assert (result.status, server.requests) == ("scorer_error", [])


def test_a_scripted_verdict_for_echo_never_reaches_another_judge(project, server):
    server.reply = make_chat_response('{"pass": false}')
    checks = [
        {"type": "llm-rubric", "value": VERDICT},
        {"type": "llm-rubric", "value": "x", "provider": server.model()},
    ]
    options = {"provider": "echo", "rubricPrompt": "{{ rubric }}"}
    tests = [{"vars": {"text": "hello"}, "assert": [check]} for check in checks]
    assert get_statuses(project.run_results(tests=tests, defaultTest={"options": options})) == ["passed", "failed"]
    assert "hello" in server.requests[0].prompt
    assert sum("`echo`" in note for note in project.notes) == 2


def test_a_trace_supplies_the_prompts_variables_or_is_skipped(project, server):
    server.reply = make_chat_response(VERDICT)
    provider = server.model(inputCost=0, outputCost=0)
    project.write_suite(
        checks=[{"type": "llm-rubric", "rubricPrompt": "{{ output }} {{ policy }}", "provider": provider}]
    )
    record_traces(
        make_trace("with", output="hello", metadata={"policy": "be kind"}), make_trace("without", output="bye")
    )
    score()
    assert [request.prompt for request in server.requests] == ["hello be kind"]
    assert [get_trace(name).scores[0].status for name in ("with", "without")] == ["scored", "skipped"]
