"""Measure the error rates of the gate's sequential test on simulated systems whose true scores are known.

The default scenario has 150 cases in 6 categories. 10% of the cases are flaky, with a pass rate between 20% and 90%.
Of the others, 90% always pass and 10% always fail.
"""

import argparse
import functools
import itertools
import multiprocessing
from collections import Counter
from dataclasses import dataclass

import numpy as np

from goldgate.regression.sequential_test import RegressionHypothesis, SequentialTest, compute_default_sample_budget
from goldgate.stats.samples import Samples

VERDICTS = ("regression", "inconclusive", "pass")
"""In order of precedence."""
MEASURE_COUNT = 2  # pass rate and score
DROP_THRESHOLD = 0.03


@dataclass(frozen=True)
class Scenario:
    """The parameters of a simulated suite."""

    category_sizes: tuple[int, ...] = (25,) * 6
    flaky_fraction: float = 0.1
    flaky_pass_rate_range: tuple[float, float] = (0.2, 0.9)
    has_continuous_scores: bool = False
    stored_repeat_counts: tuple[int, ...] = (0, 5)
    """The numbers of stored baseline repeats to simulate. 0 means one repeat of a baseline that can be resampled."""


SCENARIOS = {
    "usual": Scenario(),
    "50 cases": Scenario(category_sizes=(9, 9, 8, 8, 8, 8)),
    "1,000 cases": Scenario(category_sizes=(167,) * 4 + (166,) * 2),
    "uneven categories": Scenario(category_sizes=(5, 8, 12, 20, 35, 70)),
    "30% flaky": Scenario(flaky_fraction=0.3),
    "continuous scores": Scenario(has_continuous_scores=True),
    "one stored sample": Scenario(stored_repeat_counts=(1,)),
    "flaky at any rate": Scenario(flaky_pass_rate_range=(0, 1)),
}


def generate_true_means(scenario, change, rng):
    """Return each case's mean before `change`, its mean after, and its category. `change` hits one random category."""
    case_count = sum(scenario.category_sizes)
    category_count = len(scenario.category_sizes)
    categories = np.repeat(np.arange(category_count), scenario.category_sizes)
    flaky_means = rng.uniform(*scenario.flaky_pass_rate_range, case_count)
    is_flaky = rng.random(case_count) < scenario.flaky_fraction
    always_passes = rng.random(case_count) < 0.9
    baseline_means = np.where(is_flaky, flaky_means, always_passes)
    if scenario.has_continuous_scores:
        baseline_means = rng.uniform(0.5, 0.9, case_count)
    candidate_means = baseline_means.copy()
    is_affected = categories == rng.integers(category_count)
    if change == "three cases break":
        candidate_means[np.flatnonzero(is_affected & (baseline_means == 1))[:3]] = 0
    elif change == "a fifth worse":
        candidate_means[is_affected] *= 0.8
    elif change == "loses 20 points":
        candidate_means[is_affected] *= max(0, 1 - 0.2 / max(baseline_means[is_affected].mean(), 1e-9))
    return baseline_means, candidate_means, categories


def simulate_gate(scenario, change, stored_repeat_count, seed):
    """Return the verdict of one simulated gate, and its call count as a multiple of that of a single run."""
    rng = np.random.default_rng(seed)
    baseline_means, candidate_means, categories = generate_true_means(scenario, change, rng)
    case_count = len(categories)

    def add_samples(samples, means, repeat_counts, weight=1.0):
        """Add one round to `samples`, and return the number of calls that it takes."""
        case_indices = np.repeat(np.arange(case_count), repeat_counts)
        if scenario.has_continuous_scores:
            scores = np.clip(rng.normal(means[case_indices], 0.15), 0, 1)
        else:
            scores = (rng.random(len(case_indices)) < means[case_indices]).astype(float)
        samples.add_round(case_indices, np.column_stack([scores >= 0.5, scores]), weight)
        return len(case_indices)

    baseline = Samples(case_count, MEASURE_COUNT)
    candidate = Samples(case_count, MEASURE_COUNT)
    for _ in range(max(stored_repeat_count, 1)):
        add_samples(baseline, baseline_means, 1)
    add_samples(candidate, candidate_means, 1)

    groups = [np.arange(case_count)]
    groups += [np.flatnonzero(categories == index) for index in range(len(scenario.category_sizes))]
    hypotheses = [
        RegressionHypothesis(group, measure, DROP_THRESHOLD) for group in groups for measure in range(MEASURE_COUNT)
    ]
    unit_weights = np.ones(case_count)
    sequential_test = SequentialTest(
        baseline,
        candidate,
        unit_weights,
        hypotheses,
        renewable=np.full(case_count, fill_value=stored_repeat_count == 0),
        settled=np.zeros(case_count, dtype=bool),
    )
    sample_budget = compute_default_sample_budget(case_count)
    extra_call_count = 0
    while next_round := sequential_test.plan_next_round(sample_budget - extra_call_count, unit_weights):
        baseline_repeats, candidate_repeats = next_round
        extra_call_count += add_samples(baseline, baseline_means, baseline_repeats, sequential_test.weight)
        extra_call_count += add_samples(candidate, candidate_means, candidate_repeats, sequential_test.weight)
    verdict = next(verdict for verdict in VERDICTS if verdict in sequential_test.decisions)
    return verdict, (case_count + extra_call_count) / case_count


def measure_verdict_rates(scenario, change, stored_repeat_count, trial_count, *, first_seed=0, map_function=map):
    """Return each verdict's frequency over `trial_count` gates, and the mean call multiple under the key `calls`."""
    simulate_seed = functools.partial(simulate_gate, scenario, change, stored_repeat_count)
    outcomes = list(map_function(simulate_seed, range(first_seed, first_seed + trial_count)))
    verdict_counts = Counter(verdict for verdict, _ in outcomes)
    verdict_rates = {verdict: verdict_counts[verdict] / trial_count for verdict in VERDICTS}
    return verdict_rates | {"calls": sum(call_multiple for _, call_multiple in outcomes) / trial_count}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000, help="simulated gates per table row")
    parser.add_argument("--first-seed", type=int, default=0, help="random seed of the first gate in each row")
    options = parser.parse_args()
    print("| Scenario | Baseline | Change | Regression | Inconclusive | Pass | Calls |\n|---|---|---|--:|--:|--:|--:|")
    with multiprocessing.Pool() as pool:
        for name, scenario in SCENARIOS.items():
            extra_changes = ["three cases break", "a fifth worse"] if name == "usual" else []
            changes = ["none", *extra_changes, "loses 20 points"]
            for repeat_count, change in itertools.product(scenario.stored_repeat_counts, changes):
                row = measure_verdict_rates(
                    scenario, change, repeat_count, options.trials, first_seed=options.first_seed, map_function=pool.map
                )
                figures = " | ".join(f"{row[verdict]:.1%}" for verdict in VERDICTS)
                baseline_label = f"{repeat_count} stored" if repeat_count else "sampled again"
                print(f"| {name} | {baseline_label} | {change} | {figures} | {row['calls']:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
