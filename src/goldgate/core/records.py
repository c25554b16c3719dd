"""The stored records. Their field names are part of the store's format."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from goldgate.core.gate_policy import GatePolicy
from goldgate.core.values import is_number, to_text

Status = Literal["passed", "failed", "target_error", "scorer_error", "skipped", "not_run"]
"""`skipped` is an output that no check applied to. `not_run` is a trial that the run never finished."""

FailureKind = Literal["error", "timeout", "unreachable", "truncated", "refused", "blocked", "transform"]
StopKind = Literal["interrupted", "budget", "credentials", "quota", "unavailable", "hook"]
Milliseconds = Annotated[float, Meta(gt=0)]


CalibrationStatus = Literal["calibrated", "uncalibrated", "unusable"]


class Record(Struct, frozen=True, omit_defaults=True):
    """The base of stored records: immutable, and encoded without the fields that have their default."""


class Check(Record, frozen=True, forbid_unknown_fields=True, rename="camel"):
    """One entry under `assert:`. A `value` of None stands for the case's expected output."""

    type: str
    value: Any = None
    threshold: float | None = None
    weight: Annotated[float, Meta(ge=0)] = 1.0
    metric: str | None = None
    config: dict[str, Any] | None = None
    timeout_ms: Milliseconds | None = None
    range: tuple[float, float] | None = None
    """The scale of a score that does not run from 0 to 1."""
    informational: bool = False
    """The check is reported, and neither its failure nor its error counts against the case."""
    only_if_passing: bool = False
    """The check scores 0 without running if an earlier check of the case has failed."""
    transform: str | None = None
    provider: Any = None
    """The judge."""
    rubric_prompt: Any = None
    checks: tuple[Check, ...] | None = field(default=None, name="assert")
    """The members of an `assert-set`."""
    description: str | None = None


class CaseSteps(Record, frozen=True):
    """The processing that a case needs when its trial runs. Most cases need none."""

    pending: dict[str, Literal["script", "template"]] = {}
    """Variables whose value comes from a script, or from a template over values that do not exist yet."""
    unrendered: dict[str, str] = {}
    """Variables before template rendering, as promptfoo passes them to a prompt function."""
    transform_vars: str | None = None
    config: dict[str, Any] | None = None
    """Merged over the provider's config."""
    provider: Any = None
    """Called instead of the variant's provider."""
    transform: str | None = None
    scoring: str | None = None
    """A reference to a function that computes the verdict."""
    store_as: str | None = None
    hide_history: bool = False
    serial: bool = False
    """The case runs after earlier serial cases, never concurrently with them."""


class Case(Record, frozen=True):
    """One input, with its expected output and checks.

    `id` is derived from the input unless given. `hash` covers the input and the expected output.
    The hashes are filled in when a suite is loaded.
    """

    vars: dict[str, Any] = {}
    expected: Any = None
    id: str = ""
    category: str | None = None
    difficulty: str | None = None
    description: str | None = None
    metadata: dict[str, Any] = {}
    expected_tool_calls: list[Any] | None = None
    checks: tuple[Check, ...] = ()
    threshold: float | None = None
    default_checks: bool = True
    prefix: str = ""
    suffix: str = ""
    recorded: Any = None
    """A recorded output that is used instead of calling the target."""
    variants: tuple[int, ...] | None = None
    """The indexes of the variants that get this case. None means all in its suite."""
    conversation: str | None = None
    """The conversation id. Cases that share one are its turns, and run in order. "" is the default conversation."""
    turn: int | None = None
    """The case's number in a `turns:` list. The earlier turns are sent with it."""
    steps: CaseSteps | None = None
    is_data: bool = False
    """The case's values are never rendered as templates."""
    input_hash: str = ""
    hash: str = ""
    checks_hash: str = ""

    @property
    def weight(self) -> float:
        """The case's weight in rates and means: `metadata.weight`, if that is a number above 0."""
        weight = self.metadata.get("weight", 1.0)
        return float(weight) if is_number(weight) and weight > 0 else 1.0


class Usage(Record, frozen=True):
    """Token counts. `input` includes both kinds of cached token, and `output` includes reasoning."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0


class ToolCall(Record, frozen=True):
    name: str
    arguments: Any = None
    """Parsed JSON, or the text as sent when it does not parse."""
    id: str | None = None


class _Unreported(tuple[ToolCall, ...]):
    __slots__ = ()

    def __repr__(self) -> str:
        return "UNREPORTED"

    def __reduce__(self) -> str:
        """Preserve the sentinel's identity through `copy` and `pickle`."""
        return "UNREPORTED"


UNREPORTED: tuple[ToolCall, ...] = _Unreported()
"""The `tool_calls` of a source that did not report them. It is an empty tuple, so test for it with `is`.

As a field's default it is omitted from stored JSON, whereas `()`, which means no calls, is stored as `[]`.
"""


class Output(Record, frozen=True):
    """A target's output: text or JSON in `value`, with its measurements.

    `finish` is `stop`, `length`, `tool_calls`, `refusal`, `content_filter` or a vendor-specific value.
    `cost` is in US dollars and None when unknown. A cached output keeps its cost but has no latency.
    """

    value: Any
    tool_calls: tuple[ToolCall, ...] = UNREPORTED
    reasoning: str | None = None
    finish: str | None = None
    usage: Usage | None = None
    latency_ms: float | None = None
    cost: float | None = None
    cached: bool = False
    model: str | None = None
    retries: int = 0
    metadata: dict[str, Any] | None = None
    raw: Any = None
    """The value before a test's `transform`."""
    signed: dict[str, Any] | None = None
    """Keys of the assistant's message that hold signed reasoning, which must be sent back with tool results."""

    @property
    def text(self) -> str:
        return to_text(self.value)

    @property
    def tool_calls_reported(self) -> bool:
        """False if `tool_calls` is empty because the calls are unknown."""
        return self.tool_calls is not UNREPORTED


class Failure(Record, frozen=True):
    kind: FailureKind
    message: str


class Variant(Record, frozen=True):
    """One prompt sent to one target. `index` counts through all the suites of a run."""

    index: int
    suite: int
    label: str
    prompt: str
    prompt_label: str
    target: str
    target_label: str
    system_version: str
    prompt_version: str
    model_version: str | None
    fingerprint: str
    call: dict[str, Any] | None = None
    """For a model: its endpoint and the request without the messages, so that a gate can replay it."""


class Turn(Record, frozen=True):
    """An earlier exchange of a conversation. `input` is the last message of its `prompt`."""

    prompt: Any
    input: Any
    output: Any
    metadata: dict[str, Any] | None = None


class CaseChanges(Record, frozen=True):
    """How scripts and earlier turns changed a case for one trial."""

    vars: dict[str, Any] = {}
    metadata: dict[str, Any] | None = None
    threshold: float | None = None
    added: tuple[Check, ...] = ()
    replaced: tuple[Check, ...] | None = None

    def apply(self, case: Case) -> Case:
        return replace(
            case,
            vars=case.vars | self.vars,
            metadata=case.metadata if self.metadata is None else self.metadata,
            threshold=case.threshold if self.threshold is None else self.threshold,
            checks=(*case.checks, *self.added) if self.replaced is None else self.replaced,
            default_checks=case.default_checks and self.replaced is None,
        )


class Request(Record, frozen=True):
    """The input of one target call. `case_index` is the case's index in the run."""

    case_index: int = field(name="position")
    case: Case
    variant: Variant
    repeat: int
    prompt: str = ""
    bypass_cache: bool = field(default=False, name="fresh")
    """A check measures this call, so a cached output cannot be used."""
    changes: CaseChanges | None = None
    """Already applied to `case`."""
    config: dict[str, Any] | None = None
    """Merged over the provider's config."""
    history: tuple[Turn, ...] = ()
    session: str | None = None
    """A conversation id, unique to the run, variant and repeat, for an application that keeps its own history."""


class Trial(Record, frozen=True):
    """One case, one variant, one repeat. With an `error`, `output` only carries the call's usage and cost."""

    request: Request
    output: Output | None = None
    error: Failure | None = None


class Judgement(Record, frozen=True):
    """One call to a judge."""

    judge: str
    prompt: str
    reply: Output


class Score(Record, frozen=True):
    """The result of one check. `value` and `passed` are None for an error, and if there was no output."""

    name: str
    fingerprint: str
    status: Literal["scored", "error", "skipped"] = "scored"
    value: float | None = None
    passed: bool | None = None
    reason: str = ""
    weight: float = 1.0
    metric: str | None = None
    parts: dict[str, float | None] | None = None
    """Further named metrics, such as one for each field of a JSON output."""
    cost: float | None = None
    missing_input: bool = False
    """The error is a `MissingInputError`, not a failure of the scorer."""
    members: tuple[Score, ...] = ()
    """The scores inside an `assert-set`."""
    judged: tuple[Judgement, ...] = ()
    informational: bool = False
    rubric: str | None = None
    """For a judged score, the hash of its rubric and judges."""
    standing: CalibrationStatus | None = None
    applies: bool = True
    """False for a check that was skipped because the output contains nothing that it applies to."""
    score_only_parts: bool = False
    """`parts` holds the `namedScores` of user code, which neither pass nor fail."""


class Verdict(Record, frozen=True):
    """The aggregate of a trial's scores. `score` is None where no verdict was reached."""

    status: Status
    score: float | None = None
    reason: str = ""
    scores: tuple[Score, ...] = ()
    metrics: dict[str, float] | None = None
    """Named scores that a hook or a scoring function added."""


class Result(Record, frozen=True):
    trial: Trial
    verdict: Verdict

    @property
    def case(self) -> Case:
        return self.trial.request.case

    @property
    def output(self) -> Output | None:
        return self.trial.output

    @property
    def status(self) -> Status:
        return self.verdict.status


class Selection(Record, frozen=True):
    """Which cases to run. A case must meet every condition."""

    pattern: str | None = None
    """A regular expression, searched in the description, id and category."""
    metadata: dict[str, str] = {}
    failing: str | None = None
    """A run reference. Selects the cases that did not pass in that run."""
    first: Annotated[int, Meta(ge=1)] | None = None
    providers: str | None = None
    """A regular expression, searched in each provider's id and label."""
    prompts: str | None = None
    """A regular expression, searched in each prompt's id and label."""
    statuses: tuple[Status, ...] = ("failed", "target_error", "scorer_error", "not_run")
    """The statuses that `failing` selects."""
    start: Annotated[int, Meta(ge=0)] = 0
    stop: Annotated[int, Meta(ge=0)] | None = None
    """With `start`, a range of the suite's cases, counted from 0."""
    sample: Annotated[int, Meta(ge=1)] | None = None
    seed: int | None = None
    ids: dict[str, tuple[str, ...]] = {}
    """The cases to run, by the absolute path of their suite. They override the other conditions on cases."""


class TraceSelection(Record, frozen=True, forbid_unknown_fields=True):
    """Which stored traces a suite runs as its cases. A time is a date, or an age such as `7d`."""

    app: str | None = None
    model: str | None = None
    since: str | None = None
    until: str | None = None
    limit: Annotated[int, Meta(ge=1, le=10_000_000)] = 500


class Overrides(Record, frozen=True):
    """Suite settings from flags or API arguments. Paths are relative to the directory `folder`."""

    folder: str | None = None
    prompts: tuple[str, ...] = ()
    providers: tuple[str, ...] = ()
    tests: str | None = None
    vars: dict[str, Any] = {}
    grader: str | None = None
    prefix: str | None = None
    suffix: str | None = None
    extensions: tuple[str, ...] = ()
    description: str | None = None
    delay_ms: Annotated[float, Meta(ge=0)] | None = None
    traces: TraceSelection | None = None


class SuiteInfo(Record, frozen=True):
    """A suite as resolved for one run, without its cases and without secrets."""

    name: str
    path: str | None
    description: str | None
    repeats: int
    cases: int
    trials: int
    golden_version: str
    checks: tuple[Check, ...]
    config: dict[str, Any]
    fingerprint: str
    variables: tuple[str, ...] = ()
    """The case variables that its prompts and targets read."""
    answers: tuple[str, ...] = ()
    """The case variables that hold recorded outputs."""
    goldens: str | None = None
    """The golden set, of which `golden_version` is then the version."""
    gate: GatePolicy = GatePolicy()
    derived: dict[str, str] = {}
    """Formulas over the totals of named metrics."""
    tools: dict[str, list[Any]] = {}
    """The tools in each variant's config, by its index."""


class RunInfo(Record, frozen=True):
    id: str
    created: str
    status: Literal["running", "complete", "stopped"]
    suites: tuple[SuiteInfo, ...]
    variants: tuple[Variant, ...]
    goldgate_version: str
    tags: tuple[str, ...] = ()
    commit: str | None = None
    dirty: bool = False
    selection: Selection = Selection()
    overrides: Overrides = Overrides()
    required_pass_rate: float = 1.0
    max_cost: float | None = None
    charged: float = 0.0
    """The US dollars counted against `max_cost`."""
    concurrency: int | None = None
    cache: bool = True
    rescored_from: str | None = None
    stop_kind: StopKind | None = None
    stop_reason: str | None = None
    seconds: float = 0.0
    notes: tuple[str, ...] = ()

    def is_whole(self, *, allow_variant_filters: bool = False) -> bool:
        """Return whether the run completed with no filter.

        With `allow_variant_filters`, a filter on providers or prompts is accepted.
        """
        selection = replace(self.selection, providers=None, prompts=None) if allow_variant_filters else self.selection
        return self.status == "complete" and selection == Selection()
