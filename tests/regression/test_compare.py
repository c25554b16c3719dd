"""Comparing two stored runs."""

import json
import random

import numpy as np
import pytest
import statsmodels.api as sm
from markdown_it import MarkdownIt
from scipy import stats

import goldgate
from goldgate.stats.intervals import compute_t_quantile


def run_cases(rows, passes, checks="equals", **options):
    """Run one case per row. `passes(case_index, repeat)` determines whether a trial passes."""

    def system(n, repeat):
        return "yes" if passes(n, repeat) else "no"

    cases = [{"id": f"c{n}", "n": n, "expected": "yes", **row} for n, row in enumerate(rows)]
    return goldgate.run(goldgate.Suite(cases=cases, targets=system, checks=checks), **options)


def get_case_ids(comparison, movement):
    return [change.id for change in comparison.cases[movement]]


def test_comparison_reports_groups_and_changed_cases():
    rows = [{"category": "ab"[n % 2], "difficulty": "hard" if n < 2 else "easy"} for n in range(10)]
    checks = [{"type": "equals", "metric": "exact"}]
    old = run_cases(rows, lambda n, repeat: n != 1, checks, repeat=4, system_version="v7")
    new = run_cases(rows, lambda n, repeat: n != 0 and (n != 3 or repeat > 0), checks, repeat=4, system_version="v8")
    comparison = goldgate.compare(old, new)
    assert [(difference.name, difference.baseline, difference.candidate) for difference in comparison.categories] == [
        ("a", 1, 0.8),
        ("b", 0.8, 0.95),
    ]
    assert [(difference.name, difference.cases) for difference in (*comparison.difficulties, *comparison.metrics)] == [
        ("easy", 8),
        ("hard", 2),
        ("exact", 10),
    ]
    assert [get_case_ids(comparison, movement) for movement in ("broke", "fixed", "flaky")] == [["c0"], ["c1"], ["c3"]]
    assert (comparison.cases["broke"][0].baseline_output, comparison.cases["broke"][0].candidate_output) == (
        "yes",
        "no",
    )
    assert (comparison.verdict, comparison.reasons[0].cases, bool(comparison)) == ("regression", ["c0"], False)
    assert "system v7 → v8" in comparison.differed
    assert [(r.k, r.pass_at_k, round(r.pass_hat_k, 3)) for r in comparison.variants[0].reliability[1]][::3] == [
        (1, 0.875, 0.875),
        (4, 0.9, 0.8),
    ]


@pytest.mark.parametrize("seed", range(3))
def test_interval_matches_statsmodels_with_repeats_clustered_by_case(seed):
    rng = random.Random(seed)
    size, repeats = rng.randint(4, 30), 3
    weights = [rng.choice([1, 1, 2.5]) for _ in range(size)]
    old, new = (np.array([[rng.random() < 0.6 for _ in range(repeats)] for _ in weights]) for _ in range(2))
    rows = [{"metadata": {"weight": weight}} for weight in weights]
    comparison = goldgate.compare(
        *(run_cases(rows, lambda n, r, side=side: side[n, r], repeat=repeats) for side in (old, new))
    )
    model = sm.WLS((new * 1.0 - old).ravel(), np.ones(size * repeats), np.repeat(weights, repeats))
    fit = model.fit(cov_type="cluster", cov_kwds={"groups": np.repeat(range(size), repeats)}, use_t=True)
    assert comparison.overall.candidate - comparison.overall.baseline == pytest.approx(fit.params[0])
    assert comparison.overall.interval == pytest.approx(tuple(fit.conf_int()[0]), abs=1e-4)


def test_conversation_turns_form_one_cluster(project):
    def run_conversations(failing):
        code = f"def call_api(prompt, *_):\n    return {{'output': str(any(w in prompt for w in {failing}))}}"
        project.write("app.py", code)
        turn = {"assert": [{"type": "equals", "value": "False"}]}
        tests = [
            {"id": f"t{n}", "turns": [turn | {"user": f"topic{n} {turn_index}"} for turn_index in range(3)]}
            for n in range(6)
        ]
        project.write_suite(prompts=None, providers=["file://app.py"], tests=tests, defaultTest={})
        return project.run()

    comparison = goldgate.compare(run_conversations([]), run_conversations(["topic0", "topic1"]))
    expected = stats.ttest_1samp([-1, -1, 0, 0, 0, 0], 0).confidence_interval()
    assert (comparison.overall.cases, comparison.overall.interval) == (18, pytest.approx(tuple(expected), abs=1e-4))


def test_t_quantile_matches_scipy():
    for degrees_of_freedom in (*range(1, 40), 100, 10**5):
        assert compute_t_quantile(degrees_of_freedom) == pytest.approx(stats.t.ppf(0.975, degrees_of_freedom), abs=2e-4)


def test_changed_cases_are_excluded_and_counted():
    old = run_cases([{}] * 20, lambda n, repeat: True)
    new = run_cases([{"expected": "maybe"}, {"id": "other"}, *[{}] * 18], lambda n, repeat: True)
    comparison = goldgate.compare(old, new)
    assert (comparison.verdict, comparison.overall.cases) == ("pass", 18)
    assert comparison.left_out == {"golden_changed": 1, "added": 1, "removed": 1}


def test_runs_with_different_checks_are_inconclusive():
    comparison = goldgate.compare(
        *(run_cases([{}] * 5, lambda n, repeat: True, check) for check in ("equals", "contains"))
    )
    assert (comparison.verdict, comparison.left_out) == ("inconclusive", {"checks_changed": 5})
    assert "rescore" in comparison.reasons[0].remedy


@pytest.mark.slow
def test_comparison_reports_pass_rate_cost_and_settings_per_variant(project, server):
    def run_both_suites(cost):
        for name in ("one", "two"):
            models = [server.model(f"openai:{model}", cost=cost, temperature=cost) for model in ("small", "big")]
            project.write_suite(name=name, providers=models).rename(f"{name}.yaml")
        return project.run("one.yaml", "two.yaml")

    run_both_suites(0.001), run_both_suites(0.002)
    comparison = json.loads(project.run_cli("compare", "--json").stdout)
    assert [variant["cost_per_case"] for variant in comparison["variants"]] == [pytest.approx([0.015, 0.03])] * 4
    text = " ".join(project.run_cli("compare", "previous", "last").stdout.split())
    assert "Pass rate one two openai:small 100.0% → 100.0% 100.0% → 100.0%" in text
    assert "temperature" in text


def test_variants_of_one_run_are_selected_by_label(project):
    project.write("rows.csv", "expected,a,b\nx,x,x\ny,y,z\n")
    providers = [{"id": f"recorded:{name}", "label": name} for name in "ab"]
    project.write_suite(prompts=None, providers=providers, dataset="rows.csv", checks=[{"type": "equals"}])
    project.run()
    assert goldgate.compare("last:a", "last:b").overall.candidate == 0.5
    assert "no variant `c`" in project.run_cli("compare", "last:a", "last:c").stderr


def test_cases_match_across_different_recorded_output_columns(project):
    project.write("rows.csv", "question,expected,a,b\nq,x,x,x\nq,x,x,z\nr,y,y,y\n")
    for column in "ab":
        project.write_suite(
            prompts=None, providers=[f"recorded:{column}"], dataset="rows.csv", checks=[{"type": "equals"}]
        )
        project.run()
    comparison = goldgate.compare("previous", "last")
    assert (comparison.overall.cases, comparison.left_out, comparison.cases["broke"][0].candidate_output) == (
        3,
        {},
        "z",
    )


def test_user_text_is_escaped_in_markdown_and_terminal_output(project):
    markup_text = "a|b <img src=x> [l](http://x) @team ```\n# h \x1b[2J"

    def run_with_output(output):
        cases = [{"id": markup_text, "input": "x", "expected": "x", "category": markup_text}]
        return goldgate.run(goldgate.Suite(cases=cases, targets=lambda text: output, checks="equals"))

    run_with_output("x"), run_with_output(markup_text)
    assert "\x1b" not in project.run_cli("compare", "-o", "out.md").stdout
    parser = MarkdownIt("commonmark").enable("table")
    html = parser.render((project.directory / "out.md").read_text())
    assert ("<img" in html, "<a " in html, "<h1" in html) == (False, False, False)
    assert html.count("<td") == 2 * html.count("</th>") == 16
