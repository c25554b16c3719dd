"""Gate rule: which drops are tested, and the threshold of each."""

from collections.abc import Sequence

import numpy as np

from goldgate.regression.groups import MEASURE_NAMES, Acceptance, Group
from goldgate.regression.paired_results import PairedResults
from goldgate.regression.sequential_test import RegressionHypothesis


def build_hypotheses(
    groups: Sequence[Group], paired_results: PairedResults, acceptances: Sequence[Acceptance]
) -> list[RegressionHypothesis]:
    """Return one hypothesis for each measure of each group that has a `rule`.

    Also sets `acceptance` and `hypothesis_indexes` on the groups.
    """
    acceptances_by_group = {
        acceptance.group_key: acceptance
        for acceptance in acceptances
        if acceptance.baseline == paired_results.old.info.id
    }
    baseline_means = paired_results.old.samples.mean
    hypotheses: list[RegressionHypothesis] = []
    for group in groups:
        group.acceptance = acceptances_by_group.get(group.key)
        if not group.rule:
            continue
        accepted_drops = group.acceptance.drops if group.acceptance else {}
        weights = paired_results.weights[group.units]
        for offset in group.offsets:
            column = group.column + offset
            baseline_mean = float(np.average(baseline_means[group.units, column], weights=weights))
            group.hypothesis_indexes.append(len(hypotheses))
            hypotheses.append(
                RegressionHypothesis(
                    units=group.units,
                    measure=column,
                    threshold=group.rule.compute_threshold(baseline_mean, group.policy),
                    accepted_drop=accepted_drops.get(MEASURE_NAMES[offset], 0.0),
                )
            )
    return hypotheses
