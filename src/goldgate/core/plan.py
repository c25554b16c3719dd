"""The contract between loading a suite and executing it."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from msgspec import Struct

from goldgate.core.records import Case, Output, Request, Result, SuiteInfo, Trial, Variant

DEFAULT_PROMPT = "{{prompt}}"
DEFAULT_TTL_SECONDS = 14 * 24 * 3600.0
APP_CONCURRENCY = 4
MODEL_CONCURRENCY = 64
MAX_CONCURRENCY = 1024


@dataclass(frozen=True, slots=True)
class Target:
    """The system under test. `call` raises `TargetError` to fail one trial, or `RunStoppedError` to stop the run."""

    call: Callable[[Request], Awaitable[Output]]
    identity: Any
    """JSON data that changes whenever the system's behaviour may have changed."""
    concurrency: int = APP_CONCURRENCY
    model: str | None = None
    needs_prompt: bool = True
    used_variables: frozenset[str] = frozenset()
    """The case variables that the target reads."""
    required_variables: frozenset[str] = frozenset()
    """The case variables without which its request is incomplete."""
    tools: list[Any] | None = None
    stored_call: dict[str, Any] | None = None
    build_replay_target: Callable[[dict[str, Any]], Target | None] | None = None
    """For a model: builds a target that sends another variant's `stored_call` with this endpoint and credentials."""
    output_variables: frozenset[str] = frozenset()
    """The case variables that hold recorded outputs. They are excluded from the case's hash."""


class TrialScorer(Protocol):
    """Applies a suite's checks."""

    def requires_cache_bypass(self, case: Case) -> bool:
        """Return whether a check of `case` measures the call itself, so that a cached output is unusable."""

    async def __call__(self, trial: Trial) -> Result:
        """Apply the case's output transform to `trial`, and return it with its verdict.

        The status is `not_run` while a check still has to compare the trial with the other variants.
        """

    async def compare_variants(self, results: Sequence[Result], /) -> Sequence[Result]:
        """Return the final verdicts for the `results` of all variants on one case and repeat."""


class VariantPlan(Struct, frozen=True):
    """A variant with the means to call it."""

    variant: Variant
    build_request: Callable[[Request, Mapping[str, Any]], Awaitable[Request]]
    """Renders a request's prompt from its case and the outputs that earlier cases stored. Raises `TargetError`."""
    target: Target
    reads_history: bool = False

    def depends_on_history(self, case: Case) -> bool:
        """Return whether a missing earlier turn would corrupt `case`. An application may keep its own history."""
        return bool(self.reads_history or case.turn or (case.conversation and self.target.model is None))


class SuitePlan(Struct, frozen=True, kw_only=True):
    """A validated suite. `cases` can be iterated many times, and is not held in memory."""

    info: SuiteInfo
    cases: Iterable[Case]
    first_case_index: int
    variants: tuple[VariantPlan, ...]
    """The variants to call. Empty when rescoring."""
    rescored_variants: tuple[Variant, ...] = ()
    """The variants whose stored outputs are scored again. They have no prompt or target to call."""
    scorer: TrialScorer
    concurrency: int | None
    turn_counts: Mapping[str, int]
    """The number of cases in each conversation."""
    is_sequential: bool = False
    """A case reads an output that another conversation stored, so conversations cannot overlap."""
    after_all: Callable[[str, Iterable[Result]], Awaitable[None]] | None = None
    """Called with the run's id and the suite's results after the last trial. Raises `RunStoppedError`."""

    def list_variants(self) -> list[Variant]:
        """Return the record of each variant, whether it is called or rescored."""
        return [*(variant_plan.variant for variant_plan in self.variants), *self.rescored_variants]
