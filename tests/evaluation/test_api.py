"""The Python API: functions as targets and scorers, event loops, and cancellation."""

import asyncio
import functools
import subprocess
import sys
import time
from dataclasses import dataclass

import pytest

import goldgate
from goldgate import Case, Check, Suite
from tests.support.project import get_outputs, get_statuses

ROWS = [{"input": "a", "expected": "A"}, {"input": "b", "expected": "wrong"}]


def to_upper(text):
    return text.upper()


async def to_upper_async(text):
    await asyncio.sleep(0)
    return text.upper()


def is_expected(output, expected):
    return output == expected


async def is_expected_async(output, *, case):
    return {"pass": output == case.expected, "reason": "compared"}


class UpperCaseTarget:
    async def __call__(self, prompt, repeat):
        return prompt.upper()


@pytest.mark.parametrize(
    "target",
    [
        to_upper,
        to_upper_async,
        UpperCaseTarget(),
        str.upper,
        functools.partial(lambda text, convert: convert(text), convert=str.upper),
    ],
)
@pytest.mark.parametrize("check", [is_expected, is_expected_async, "equals", Check("equals"), {"type": "equals"}])
def test_plain_functions_are_targets_and_scorers(target, check):
    run = goldgate.run(Suite(cases=ROWS, targets=target, checks=check))
    assert (get_statuses(run.results()), run.pass_rate, bool(run)) == (["passed", "failed"], 0.5, False)
    assert [result.case.vars for result in run.failures()] == [{"input": "b"}]


def test_arun_uses_the_callers_event_loop():
    async def main():
        loop = asyncio.get_running_loop()

        async def target(prompt):
            return asyncio.get_running_loop() is loop

        return await goldgate.arun(Suite(cases=ROWS, targets=target, checks=Check("equals", True)))

    assert asyncio.run(main()).passed


def test_run_works_inside_a_running_event_loop():
    async def run_notebook_cell():
        return goldgate.run(Suite(cases=[Case({"input": "<b>"}, expected="x")], targets=to_upper, checks=is_expected))

    run = asyncio.run(run_notebook_cell())
    assert run.summary.metrics["is_expected"].failed == 1
    assert "&lt;B&gt;" in run._repr_html_()
    assert repr(run) == f"<Run {run.id} failed: 0 passed, 1 failed>"


def test_parameters_are_filled_from_variables_and_prompts():
    rows = [{"question": "q", "context": "c"}]

    def app(question, context, style="plain"):
        return [question, context, style]

    def run_app(**suite_fields):
        return get_outputs(goldgate.run(Suite(cases=rows, targets=app, checks="is-json", **suite_fields)).results())

    assert run_app() == [["q", "c", "plain"]]
    assert run_app(prompts="<{{question}}>") == [["<q>", "c", "plain"]]
    with pytest.raises(goldgate.SuiteError, match="reads `contxt`, which no case defines"):
        goldgate.run(Suite(cases=rows, targets=lambda question, contxt: 1, checks="is-json"))
    with pytest.raises(goldgate.SuiteError, match="Did you mean `expected`"):
        goldgate.run(Suite(cases=rows, targets=app, checks=lambda output, expectd: 1))


def test_cases_may_be_a_generator_or_a_file_and_carry_checks(project):
    project.write("rows.csv", "input,expected\na,A")
    generated_cases = (
        Case({"input": text}, checks=(Check("python", lambda output, size=n: len(output) == size),))
        for text, n in (("a", 1), ("b", 2))
    )
    assert goldgate.run(Suite(cases="rows.csv", targets=to_upper, checks="equals")).passed
    assert get_statuses(goldgate.run(Suite(cases=generated_cases, targets=to_upper)).results()) == ["passed", "failed"]


@dataclass
class Terms:
    days: int


def test_structured_results_become_json():
    suite = Suite(cases=[Case(expected={"days": 3})], targets=lambda: Terms(3), checks="json-match")
    assert get_outputs(goldgate.run(suite).results("passed")) == [{"days": 3}]


def test_target_cannot_mutate_the_expected_output():
    def mutate_expected(case):
        case.expected["a"] = 2
        return {"a": 2}

    assert not goldgate.run(Suite(cases=[Case(expected={"a": 1})], targets=mutate_expected, checks="equals"))


async def raise_cancelled(_):
    raise asyncio.CancelledError


async def sleep_past_timeout(_):
    await asyncio.sleep(60)


@pytest.mark.parametrize(
    "faulty_function",
    [
        lambda _: 1 / 0,
        lambda _: sys.exit(0),
        lambda _: time.sleep(60),
        lambda _: None,
        lambda _: object(),
        lambda _: next(iter([])),
        raise_cancelled,
        sleep_past_timeout,
    ],
)
@pytest.mark.slow
def test_failing_function_affects_only_its_own_trial(faulty_function):
    def fail_on_first_row(value):
        return faulty_function(value) if value.lower() == "a" else True

    as_target = goldgate.run(Suite(cases=ROWS, targets=fail_on_first_row, checks="is-json"), timeout=0.5, concurrency=1)
    as_scorer = goldgate.run(Suite(cases=ROWS, targets=to_upper, checks=fail_on_first_row), timeout=0.5)
    assert (get_statuses(as_target.results()), get_statuses(as_scorer.results())) == (
        ["target_error", "passed"],
        ["scorer_error", "passed"],
    )


def test_lone_surrogate_in_output_does_not_stop_the_run():
    run = goldgate.run(Suite(cases=ROWS, targets=lambda text: "\ud83d" + text, checks=Check("contains", "a")))
    assert get_outputs(run.results()) == ["?a", "?b"]


def test_a_python_suite_is_rescored_and_resumed():
    calls = []

    def target(text):
        calls.append(text)
        return {"output": text.upper(), "cost": 1}

    suite = Suite(cases=ROWS, targets=target, checks=is_expected)
    with pytest.warns(UserWarning, match="price of target is unknown"):
        assert goldgate.run(suite, max_cost=1.5).info.stop_kind == "budget"
    run = goldgate.run(suite, resume=True)
    assert goldgate.rescore(run, Suite(cases=ROWS, targets=target, checks=lambda output: output.isupper())).passed
    assert calls == ["a", "b"]


def test_cancelled_run_is_stored_as_interrupted():
    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(
                goldgate.arun(Suite(cases=ROWS, targets=sleep_past_timeout, checks=is_expected)), 0.5
            )

    asyncio.run(main())
    assert (goldgate.load().info.stop_kind, goldgate.load().passed) == ("interrupted", False)


def test_unknown_option_is_rejected():
    with pytest.raises(goldgate.SuiteError, match="Did you mean `concurrency`"):
        goldgate.run(Suite(cases=ROWS, targets=to_upper, checks=is_expected), concurency=2)


def test_public_names_exist_and_cli_import_is_lazy():
    assert all(getattr(goldgate, name) for name in goldgate.__all__)
    code = "import sys, goldgate.cli; print(sorted({'aiohttp', 'asyncio', 'msgspec', 'rich'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
