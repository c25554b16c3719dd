"""Judges which of two runs has the better output for each case."""

from collections.abc import Iterator
from typing import Any, Unpack

import numpy as np
from msgspec import Struct

from goldgate.core.directories import StrPath
from goldgate.core.errors import SuiteError
from goldgate.core.outcome import RunColumns
from goldgate.core.records import Case, Check
from goldgate.core.values import to_text, truncate_text
from goldgate.evaluation.evaluate import run
from goldgate.evaluation.invocation import RunOptions
from goldgate.evaluation.run import Run
from goldgate.regression.compare import SelectedVariants, pair_results, select_run
from goldgate.regression.matching import VariantPair
from goldgate.results.store import verdicts
from goldgate.results.store.runs import StoredRun
from goldgate.stats.intervals import compute_clustered_interval
from goldgate.suites.sources import Suite


class PairwiseResult(Struct, frozen=True):
    """Wins and losses are the second run's, and count only if both orders agree. A tie is half a win in `win_rate`."""

    wins: int
    ties: int
    losses: int
    no_verdict: int
    """Pairs that the judge did not decide."""
    left_out: int
    """Cases that changed, or that have no output in one run."""
    win_rate: float | None
    interval: tuple[float, float] | None
    consistency: float | None
    cost: float | None
    problem: str | None


class PairVerdict(Struct, frozen=True, array_like=True):
    """`points` are 1 if the second run won, 0 if it lost, and 0.5 for a tie."""

    id: str
    points: float
    reason: str


class PairwiseJudgement(Struct, frozen=True):
    """A stored pairwise judgement. `variants` holds the variant index of each run."""

    first: str
    variants: tuple[int, int]
    judge: str
    criteria: str | None
    preference: PairwiseResult
    cases: list[PairVerdict]


def get_single_pair(old: SelectedVariants, new: SelectedVariants) -> tuple[VariantPair, RunColumns]:
    """Return the only variant pair, and the first run's columns with case ids aligned to the second run."""
    paired_results = pair_results(old, new)
    if len(paired_results.pairs) != 1:
        raise SuiteError("pairwise takes one variant of each run.", hint="Choose it with RUN:LABEL.")
    return paired_results.pairs[0], paired_results.old.columns


def iter_output_pairs(old: StoredRun, new: StoredRun, pair: VariantPair, old_columns: RunColumns) -> Iterator[Case]:
    """Yield a data case with `input`, the new `output` and the old one as `other`, for each case with both outputs."""
    old_case_indexes = {
        (old_columns.ids[case_index], old_columns.hashes[case_index]): case_index
        for case_index in pair.old_planned.tolist()
    }
    output_columns = new.info.suites[pair.new.suite].answers + old.info.suites[pair.old.suite].answers
    with old.open_trial_lookup() as lookup:
        for result in (
            result for result in new.iter_results(variant=pair.new.index) if result.trial.request.repeat == 0
        ):
            old_case_index = old_case_indexes.get((result.case.id, result.case.hash))
            other = None if old_case_index is None else lookup.find_trial(old_case_index, 0, pair.old.index)
            if other and other[0].output and not other[0].error and result.output and not result.trial.error:
                # The prompts may be what differs, so the judge then sees only the case.
                shared_prompt = result.trial.request.prompt if result.trial.request.prompt == other[0].prompt else ""
                case_input = shared_prompt or to_text(
                    {name: value for name, value in result.case.vars.items() if name not in output_columns}
                )
                values = {"input": case_input, "output": result.output.text, "other": other[0].output.text}
                yield Case(values, id=result.case.id, is_data=True)


def pairwise(
    first: Run | StrPath,
    second: Run | StrPath,
    *,
    judge: Any = None,
    criteria: str | None = None,
    **options: Unpack[RunOptions],
) -> PairwiseResult:
    """Judge the runs' first outputs for each shared case, and store the judgement with `second`."""
    old = select_run(first, options.get("home"))
    new = select_run(second, options.get("home"))
    pair, old_columns = get_single_pair(old, new)
    cases = list(iter_output_pairs(old[0], new[0], pair, old_columns))
    if not cases:
        raise SuiteError("no case has an output in both runs.")
    check = Check("preferred-to", "{{ other }}", provider=judge, config={"criteria": criteria} if criteria else None)
    judged = run(Suite(cases=cases, targets="recorded", checks=check), **{**options, "write": False})  # type: ignore[arg-type]
    scores = {result.case.id: result.verdict.scores[0] for result in judged.results("passed", "failed")}
    points = np.array([score.value for score in scores.values()], dtype=float)
    interval = compute_clustered_interval(points, np.ones(len(scores)), np.arange(len(scores))) if scores else None
    first_error = next((result.verdict.reason for result in judged.results("scorer_error", "target_error")), None)
    preference = PairwiseResult(
        wins=int(np.sum(points == 1)),
        ties=int(np.sum(points == 0.5)),
        losses=int(np.sum(points == 0)),
        no_verdict=len(cases) - len(scores),
        left_out=len(pair.new_planned) - len(cases),
        win_rate=float(points.mean()) if scores else None,
        interval=interval and (max(0.0, interval[0]), min(1.0, interval[1])),
        consistency=judged.summary.metrics["consistent"].pass_rate if scores else None,
        cost=judged.summary.spend.cost,
        problem=judged.info.stop_reason or first_error,
    )
    judges = ", ".join(sorted({call.judge for score in scores.values() for call in score.judged}))
    case_verdicts = [
        PairVerdict(name, score.value or 0.0, truncate_text(score.reason, 500)) for name, score in scores.items()
    ]
    judgement = PairwiseJudgement(
        first=old[0].info.id,
        variants=(pair.old.index, pair.new.index),
        judge=judges,
        criteria=criteria,
        preference=preference,
        cases=case_verdicts,
    )
    verdicts.save_verdict(
        new[0].store, "pairwise", new[0].info.id, f"{judgement.first} {judgement.variants}", judgement
    )
    return preference


def find_judgement(old: SelectedVariants, new: SelectedVariants) -> PairwiseJudgement | None:
    """Return the newest stored judgement of these variants, or None."""
    variant_pairs = {(old_variant.index, new_variant.index) for old_variant in old[1] for new_variant in new[1]}
    stored = verdicts.find_verdicts(new[0].store, "pairwise", new[0].info.id, PairwiseJudgement)
    return next(
        (
            judgement
            for judgement in stored
            if judgement.first == old[0].info.id and judgement.variants in variant_pairs
        ),
        None,
    )
