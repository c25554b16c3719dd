"""The types that a scorer receives and returns, and the protocols of its optional setup object."""

from collections.abc import Container
from typing import Protocol, runtime_checkable

from msgspec import Struct

from goldgate.core.records import Case, Judgement, Output, Request, Score
from goldgate.runtime.context import SuiteContext


class ScorerInput(Struct, frozen=True):
    """The trial to score, which a scorer receives as its first argument. It is shared: do not mutate its values.

    Attributes:
        text: The output as text, after any `transform`. A JSON output is serialised in compact form.
        output: The `Output`, with its `value`, `tool_calls`, `metadata`, `usage`, `cost` and `latency_ms`.
        request: The request, with its `prompt`, `history` and `case`, which has `vars` and `expected`.
        context: The suite's context, with its `directory` and `env`. Its other attributes are internal.
        candidates: The text of every variant, for a scorer registered with `compares=True`.
    """

    text: str
    output: Output
    request: Request
    context: SuiteContext
    candidates: tuple[str, ...] = ()


class ScorerResult(Struct, frozen=True):
    """What a scorer returns, such as `ScorerResult(passed=True, reason="ends with a full stop")`.

    Goldgate applies the check's `not-` prefix, `range` and `weight` afterwards.

    Attributes:
        passed: The verdict. None is a scorer error, which `not-` does not invert, unless `applies` is false.
        reason: A fact about the output, such as "has 12 words", so that it is also correct under `not-`.
        value: The score, from 0 to 1 or within the check's `range`. Defaults to 1 for a pass and 0 for a failure.
        parts: Further scores by metric name. Each passes at 1, unless `score_only_parts` is set.
        cost: The US dollars that scoring cost.
        missing_input: Whether the error is that the measured quantity, such as a cost, was not reported.
        members: The scores of nested checks, as in `assert-set`.
        judged: The judge calls behind the verdict, which are stored with the score.
        applies: False, with `passed=None`, excludes the check from its case and its metric.
        unreadable: Whether the output failed because it could not be parsed. It then fails under `not-` too.
        score_only_parts: Whether `parts` have a mean but neither pass nor fail.
    """

    passed: bool | None
    reason: str
    value: float | None = None
    parts: dict[str, float | None] | None = None
    cost: float | None = None
    missing_input: bool = False
    members: tuple[Score, ...] = ()
    judged: tuple[Judgement, ...] = ()
    applies: bool = True
    unreadable: bool = False
    score_only_parts: bool = False


class ScorerSetup(Protocol):
    """State that a scorer builds once for each check. It may also implement any protocol below."""

    @property
    def identity(self) -> object:
        """JSON-serialisable data that is hashed into the check's fingerprint."""


@runtime_checkable
class CaseValidator(Protocol):
    """A setup that validates each case before any target is called."""

    def validate_case(self, case: Case, deferred_names: Container[str], /) -> None:
        """Raise `ValidationError` if `case` lacks what the check needs. `deferred_names` are set during the trial."""


@runtime_checkable
class VariableReader(Protocol):
    """A setup that reads case variables."""

    @property
    def uses(self) -> frozenset[str]:
        """The names of the variables, with `expected` for the expected output."""


@runtime_checkable
class JudgeSetup(Protocol):
    """A setup that may call a judge."""

    @property
    def asks_judge(self) -> bool:
        """Whether its scores carry a rubric hash and a calibration status."""
