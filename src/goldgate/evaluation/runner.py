"""The loop that runs, stores and scores trials. It does not branch on the kind of target or check."""

import asyncio
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, override

from msgspec import Struct
from msgspec.structs import replace

from goldgate.core.errors import TargetError
from goldgate.core.hashing import compute_hash
from goldgate.core.plan import SuitePlan, VariantPlan
from goldgate.core.records import Failure, Output, Request, Result, Status, Trial, Variant, Verdict
from goldgate.core.values import encode
from goldgate.evaluation.conversations import (
    Conversation,
    ConversationKey,
    ConversationScheduler,
    PlannedTrial,
    get_conversation_key,
)
from goldgate.evaluation.redacted_trials import (
    StoredTrial,
    find_conversations_to_restart,
    get_rescore_error,
    is_redacted,
)

type StoredTrialFinder = Callable[[int, int, int], StoredTrial | None]
"""Returns the stored trial for a case index, a repeat and a variant index."""

_MIN_WORKERS = 64  # so that slow checks do not starve a target with a low concurrency limit
_MAX_QUEUED_TURNS = 4096
_NO_STORED_OUTPUTS: Mapping[str, Any] = {}


@dataclass
class Progress:
    """The number of planned trials, and of finished trials by status."""

    total: int
    counts: Counter[Status] = field(default_factory=Counter)

    @property
    def done(self) -> int:
        return self.counts.total()


class Runner(Struct, frozen=True):
    """Runs the trials of suite plans. `save_trial` receives each trial before scoring, and again with its verdict."""

    run_id: str
    save_trial: Callable[[Trial, Verdict | None], None]
    progress: Progress
    find_stored_trial: StoredTrialFinder | None = None
    """The trials that need no call, when resuming or rescoring."""
    repeat_ranges: Mapping[tuple[int, int], range] | None = None
    """If set, the only repeats to run, by variant index and case index."""

    async def run(self, plans: Sequence[SuitePlan]) -> None:
        """Run all variants concurrently. The first `RunStoppedError` or `StoreError` cancels them and is raised."""
        semaphores: dict[bytes | int, asyncio.Semaphore] = {}
        try:
            async with asyncio.TaskGroup() as group:
                for plan in plans:
                    for variant_plan in plan.variants:
                        # An explicit concurrency limit covers the whole run. Otherwise each target has its own.
                        limit = plan.concurrency or variant_plan.target.concurrency
                        key = plan.concurrency or encode(variant_plan.target.identity)
                        semaphore = semaphores.setdefault(key, asyncio.Semaphore(limit))
                        _TargetRunner(self, plan, variant_plan, semaphore).start_workers(group, limit)
                    for variant in plan.rescored_variants:
                        _VariantRunner(self, plan, variant).start_workers(group, plan.concurrency or _MIN_WORKERS)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None


class _VariantRunner:
    """Distributes the trials of one variant among workers, and scores those that are stored. It calls no target."""

    def __init__(self, runner: Runner, plan: SuitePlan, variant: Variant) -> None:
        self._runner = runner
        self._plan = plan
        self._variant = variant
        self._pending_trials = self._iter_planned_trials()
        self._scheduler = ConversationScheduler(plan)
        self._queue_capacity = asyncio.Semaphore(_MAX_QUEUED_TURNS)

    def start_workers(self, group: asyncio.TaskGroup, concurrency: int) -> None:
        # With a limit of 1, each trial is scored before the next begins, as hooks may assume.
        worker_count = 1 if self._plan.concurrency == 1 else max(concurrency, _MIN_WORKERS)
        if not self._runner.repeat_ranges:
            worker_count = min(worker_count, self._plan.info.trials)
        for _ in range(worker_count):
            group.create_task(self._run_worker())

    def _iter_planned_trials(self) -> Iterator[PlannedTrial]:
        variant_index = self._variant.index
        repeat_ranges = self._runner.repeat_ranges
        all_repeats = range(self._plan.info.repeats)
        for case_index, case in enumerate(self._plan.cases, self._plan.first_case_index):
            if case.variants is None or variant_index in case.variants:
                repeats = all_repeats if repeat_ranges is None else repeat_ranges.get((variant_index, case_index), ())
                for repeat in repeats:
                    yield PlannedTrial(case_index, case, repeat)

    async def _run_worker(self) -> None:
        scheduler = self._scheduler
        for planned in self._pending_trials:
            if planned.case.conversation is None:
                await self._run_trial(planned, None)
            elif scheduler.claim_turn(planned):
                await self._run_trial(planned, scheduler.get_conversation(planned))
                turn = scheduler.finish_turn(planned)
                while turn:
                    self._queue_capacity.release()
                    await self._run_trial(turn, scheduler.get_conversation(turn))
                    turn = scheduler.finish_turn(turn)
            else:
                await self._queue_capacity.acquire()  # bounds how far reading runs ahead of one long conversation

    async def _run_trial(self, planned: PlannedTrial, conversation: Conversation | None) -> None:
        """Call the target, then score the output.

        It yields to the event loop before each stage. The workers then run one stage back to back, which is faster
        than alternating, and a target that never awaits cannot block Ctrl-C and progress reports.
        """
        runner = self._runner
        case = planned.case
        await asyncio.sleep(0)
        status = None
        stored_trial = self._find_stored_trial(planned) if runner.find_stored_trial else None
        if stored_trial:
            record, status = stored_trial
            trial = record.to_trial(planned.case_index, case, self._variant, planned.repeat)
            if conversation:
                trial = replace(trial, request=replace(trial.request, history=conversation.history))
        elif new_trial := await self._create_trial(planned, conversation):
            trial = new_trial
        else:
            return
        if status is None:
            # Until its transform has run, it is not known which part of a `storeOutputAs` output is a credential.
            if not (case.steps and case.steps.store_as and case.steps.transform):
                runner.save_trial(trial, None)
            await asyncio.sleep(0)
            error = get_rescore_error(trial, self._plan.info.checks) if stored_trial else None
            result = Result(trial, error) if error else await self._plan.scorer(trial)
            trial = result.trial
            status = result.status
            runner.save_trial(trial, result.verdict)
        runner.progress.counts[status] += 1
        if conversation:
            conversation.record_trial(trial)

    def _find_stored_trial(self, planned: PlannedTrial) -> StoredTrial | None:
        find_trial = self._runner.find_stored_trial
        return find_trial(planned.case_index, planned.repeat, self._variant.index) if find_trial else None

    async def _create_trial(self, planned: PlannedTrial, conversation: Conversation | None) -> Trial | None:
        """Return a new trial for `planned`, which is not stored, or None to leave it unrun."""
        return None


class _TargetRunner(_VariantRunner):
    """Also calls the variant's target for each trial that is not stored."""

    def __init__(
        self, runner: Runner, plan: SuitePlan, variant_plan: VariantPlan, semaphore: asyncio.Semaphore
    ) -> None:
        super().__init__(runner, plan, variant_plan.variant)
        self._variant_plan = variant_plan
        self._semaphore = semaphore
        self._restart_id = uuid.uuid4().hex
        self._restarted_keys: set[ConversationKey] = set()
        find_trial = runner.find_stored_trial
        if find_trial and plan.turn_counts:
            self._restarted_keys = find_conversations_to_restart(
                plan,
                self._iter_planned_trials(),
                lambda case_index, repeat: find_trial(case_index, repeat, self._variant.index),
            )

    def _is_restarted(self, planned: PlannedTrial) -> bool:
        if planned.case.conversation is None:
            return False
        return get_conversation_key(self._plan, planned) in self._restarted_keys

    @override
    def _find_stored_trial(self, planned: PlannedTrial) -> StoredTrial | None:
        """Return None also for a trial that resuming would use without the secret that it contained."""
        stored_trial = None if self._is_restarted(planned) else super()._find_stored_trial(planned)
        if stored_trial is None:
            return None
        record, status = stored_trial
        return None if status is None and is_redacted(record) else stored_trial

    @override
    async def _create_trial(self, planned: PlannedTrial, conversation: Conversation | None) -> Trial:
        variant_plan = self._variant_plan
        case = planned.case
        async with self._semaphore:
            request = Request(
                planned.case_index,
                case,
                self._variant,
                planned.repeat,
                bypass_cache=self._plan.scorer.requires_cache_bypass(case),
            )
            stored_outputs = _NO_STORED_OUTPUTS
            if conversation:
                # An application that keeps history must see a restarted conversation as a new one.
                run_id = self._restart_id if self._is_restarted(planned) else self._runner.run_id
                session = compute_hash(run_id, self._variant.index, planned.repeat, case.conversation)
                request = replace(request, history=conversation.history, session=session)
                stored_outputs = conversation.stored_outputs
                if conversation.failure and variant_plan.depends_on_history(case):
                    return Trial(request, error=conversation.failure)
            try:
                request = await variant_plan.build_request(request, stored_outputs)
                output = await variant_plan.target.call(request) if case.recorded is None else Output(case.recorded)
            except TargetError as error:
                return Trial(request, error.output, Failure(error.kind, str(error)))
            return Trial(request, output)
