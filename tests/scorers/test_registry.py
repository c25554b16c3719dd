"""Built-in scorers are imported lazily, and a plugin scorer needs only an ordinary signature."""

import subprocess
import sys
import textwrap

import pytest

import goldgate
from goldgate import ScorerInput, ScorerResult
from goldgate.scorers import registry


@pytest.fixture
def isolated_registry(monkeypatch):
    monkeypatch.setattr(registry, "_scorers", dict(registry.list_scorers()))


def run_python(source):
    return subprocess.run([sys.executable, "-c", textwrap.dedent(source)], capture_output=True, text=True, check=False)


def test_index_lists_the_module_of_every_builtin_scorer():
    modules = {name: definition.function.__module__ for name, definition in registry.list_scorers().items()}
    expected = {name: module for name, module in modules.items() if module.startswith("goldgate.scorers.")}
    assert registry.index_builtin_modules() == expected


def test_lookup_imports_only_the_module_of_the_check_type():
    completed = run_python("""
        import sys
        from goldgate.scorers.registry import find_scorer, index_builtin_modules
        find_scorer("equals")
        print(*set(index_builtin_modules().values()) & set(sys.modules))
    """)
    assert completed.stdout.split() == ["goldgate.scorers.deterministic.text"]


def test_name_of_an_unimported_builtin_scorer_is_rejected():
    completed = run_python("import goldgate; goldgate.scorer('is-sql')(lambda scorer_input: None)")
    assert "a scorer named `is-sql` is already registered" in completed.stderr


def score_annotated(scorer_input: ScorerInput, value: str, *, ignore_case: bool = False) -> ScorerResult:
    text = scorer_input.text.lower() if ignore_case else scorer_input.text
    return ScorerResult(text.endswith(value), "compared the suffix")


async def score_unannotated(scorer_input, value, ignore_case=False, **options):
    return score_annotated(scorer_input, value, ignore_case=ignore_case)


def score_unresolved(scorer_input: Unimported, value: Unimported, ignore_case: bool = False):  # noqa: F821
    return score_annotated(scorer_input, value, ignore_case=ignore_case)


@pytest.mark.parametrize("function", [score_annotated, score_unannotated, score_unresolved])
def test_plugin_scorer_receives_value_and_config(project, isolated_registry, function):
    goldgate.scorer("ends-with")(function)
    checks = [
        {"type": "ends-with", "value": "lo"},
        {"type": "not-ends-with"},
        {"type": "ends-with", "config": {"ignoreCase": True}},
    ]
    result = project.run_result(tests=[{"vars": {"text": "HELLO"}, "expected": "lo"}], checks=checks)
    assert [score.passed for score in result.verdict.scores] == [False, True, True]


def test_missing_required_option_is_rejected_before_any_call(project, isolated_registry):
    goldgate.scorer("shorter")(lambda scorer_input, max_length: None)
    assert "`shorter` needs the option `maxLength`" in project.get_suite_error(checks=[{"type": "shorter"}])


def test_wrong_return_type_is_a_scorer_error(project, isolated_registry):
    goldgate.scorer("always")(lambda scorer_input: True)
    result = project.run_result(checks=[{"type": "always"}])
    assert result.status == "scorer_error"
    assert "returned bool. Return a `ScorerResult`" in result.verdict.reason
