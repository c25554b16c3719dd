"""Runs extra, uncached trials of selected cases, outside any stored run."""

from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from goldgate.core.plan import SuitePlan, VariantPlan
from goldgate.core.records import Result, Trial, Verdict
from goldgate.evaluation.runner import Progress, Runner

type SampleCounts = Mapping[tuple[int, int], int]
"""The number of samples to take, by variant index and case index."""


class Sampler:
    """Takes extra samples. Use it after the run's cache is detached, so that judge calls are uncached too."""

    def __init__(self, run_id: str, plans: Sequence[SuitePlan], progress: Progress) -> None:
        self._run_id = run_id
        self._plans = plans
        self._progress = progress
        self._next_repeat = max(plan.info.repeats for plan in plans)

    async def take_samples(
        self,
        counts: SampleCounts,
        on_result: Callable[[Result], None],
        replacements: Mapping[int, VariantPlan] | None = None,
    ) -> None:
        """Run the trials in `counts`, and pass each result to `on_result`. Raises `RunStoppedError`.

        `replacements` maps a variant index to the plan that is called instead of that variant's own.
        """
        if not counts:
            return
        first_repeat = self._next_repeat
        self._next_repeat += max(counts.values())
        repeat_ranges = {
            key: range(first_repeat, first_repeat + count) for key, count in self._add_earlier_turns(counts).items()
        }
        self._progress.total += sum(map(len, repeat_ranges.values()))
        variant_indexes = {variant_index for variant_index, _ in counts}
        plans = []
        for plan in self._plans:
            variant_plans = tuple(
                (replacements or {}).get(variant_plan.variant.index, variant_plan)
                for variant_plan in plan.variants
                if variant_plan.variant.index in variant_indexes
            )
            plans.append(replace(plan, variants=variant_plans))

        def save_trial(trial: Trial, verdict: Verdict | None) -> None:
            request = trial.request
            if verdict and request.repeat - first_repeat < counts.get((request.variant.index, request.case_index), 0):
                on_result(Result(trial, verdict))

        await Runner(self._run_id, save_trial, self._progress, repeat_ranges=repeat_ranges).run(plans)

    def _add_earlier_turns(self, counts: SampleCounts) -> SampleCounts:
        """Return `counts` extended to the earlier turns of each conversation, which have to run first."""
        extended_counts = dict(counts)
        for plan in self._plans:
            if not plan.turn_counts:
                continue
            turns = [
                (case_index, "" if plan.is_sequential else case.conversation)
                for case_index, case in enumerate(plan.cases, plan.first_case_index)
                if case.conversation is not None
            ]
            for variant_plan in plan.variants:
                required_counts: dict[str, int] = {}
                for case_index, conversation in reversed(turns):
                    key = variant_plan.variant.index, case_index
                    required_counts[conversation] = max(required_counts.get(conversation, 0), counts.get(key, 0))
                    if required_counts[conversation]:
                        extended_counts[key] = required_counts[conversation]
        return extended_counts
