"""Scorers for the computed metrics of Vertex AI's evaluation service."""

from collections.abc import Container
from typing import Annotated, Any, Literal

import msgspec

from goldgate.core.errors import MissingInputError, ScorerError, TargetError, ValidationError
from goldgate.core.records import Case, Check, ToolCall
from goldgate.core.values import Proportion, dump_json, to_text
from goldgate.formats.tool_calls import parse_tool_calls
from goldgate.gcp.json_types import JsonObject
from goldgate.gcp.vertex.provider import resolve_provider
from goldgate.runtime.context import SuiteContext
from goldgate.scorers.agents.tools import get_tool_calls
from goldgate.scorers.agents.trajectory import ExpectedToolCalls, ToolCallSequence
from goldgate.scorers.deterministic.overlap import apply_threshold
from goldgate.scorers.deterministic.text import NonEmptyText
from goldgate.scorers.registry import ParameterReader, ScorerInput, ScorerResult, list_scorers, scorer

RougeType = Literal["rouge1", "rouge2", "rouge3", "rouge4", "rougeL", "rougeLsum"]

_TOOL_CALL_METRICS = {
    "tool-name-match": "toolNameMatch",
    "tool-parameter-key-match": "toolParameterKeyMatch",
    "trajectory-exact-match": "trajectoryExactMatch",
    "trajectory-in-order-match": "trajectoryInOrderMatch",
    "trajectory-any-order-match": "trajectoryAnyOrderMatch",
    "trajectory-precision": "trajectoryPrecision",
    "trajectory-recall": "trajectoryRecall",
    "tool-parameter-kv-match": "toolParameterKvMatch",
}


def _encode_canonical_json(value: Any) -> str:
    """Return JSON with sorted keys, because the service compares arguments as text."""
    return msgspec.json.encode(value, order="sorted").decode()


class ComputedMetric:
    """The `setup` of every computed metric. `identity` is part of the score's fingerprint."""

    def __init__(self, check: Check, context: SuiteContext) -> None:
        self.evaluator = resolve_provider(check.provider, context).evaluator
        self.identity = self.evaluator.is_emulated
        self.name = check.type.removeprefix("not-").removeprefix("vertex-")
        self._reads_expected_calls = self.name in _TOOL_CALL_METRICS and check.value is None

    def validate_case(self, case: Case, deferred_names: Container[str]) -> None:
        """Raise `ValidationError` if the metric needs `expected_tool_calls` and `case` has none that are valid."""
        if self._reads_expected_calls and not _is_tool_call_list(case.expected_tool_calls):
            raise ValidationError(
                f"`vertex-{self.name}` has no `value`, so this case needs `expected_tool_calls`.",
                hint="Set it to a list of names or of {name, arguments}, or to [] if no tool should be called.",
            )

    async def request_score(
        self, metric: str, spec: JsonObject, instance: JsonObject, threshold: float
    ) -> ScorerResult:
        try:
            output = await self.evaluator.compute_metric(metric, spec, instance)
        except TargetError as error:
            raise ScorerError(f"Vertex AI failed: {error}") from None
        if not (isinstance(output.value, int | float) and 0 <= output.value <= 1 + 1e-6):
            raise ScorerError(f"Vertex AI returned the score {output.value}, which is outside the range 0 to 1")
        result = apply_threshold(self.name, min(1.0, float(output.value)), threshold)
        return msgspec.structs.replace(result, cost=None if output.cached else output.cost or None)

    async def score_text(
        self, metric: str, scorer_input: ScorerInput, *, spec: JsonObject, reference: str, threshold: float
    ) -> ScorerResult:
        if not scorer_input.text.strip():  # the service rejects an empty output, which is a failure, not an error
            return ScorerResult(passed=False, reason="is empty", value=0.0)
        return await self.request_score(
            metric, spec, {"prediction": scorer_input.text, "reference": reference}, threshold
        )


def _is_tool_call_list(calls: list[Any] | None) -> bool:
    return calls is not None and len(parse_tool_calls(calls)) == len(calls)


def _parse_reference(value: Any, context: SuiteContext) -> str:
    text = to_text(value)
    if not text.strip():
        raise ValidationError("the reference is empty.", hint="Set `value` to the reference text.")
    return text


Reference = Annotated[str, ParameterReader(_parse_reference, "text")]


@scorer("vertex-exact-match", setup=ComputedMetric)
async def score_exact_match(scorer_input: ScorerInput, setup: ComputedMetric, value: Reference) -> ScorerResult:
    """[Vertex AI](../guides/vertex.md) checks that the output equals `value` exactly."""
    return await setup.score_text("exactMatch", scorer_input, spec={}, reference=value, threshold=1)


@scorer("vertex-bleu", setup=ComputedMetric)
async def score_bleu(
    scorer_input: ScorerInput,
    setup: ComputedMetric,
    value: Reference,
    threshold: Proportion = 0.5,
    *,
    use_effective_order: bool = True,
) -> ScorerResult:
    """BLEU against `value`, as [Vertex AI](../guides/vertex.md) computes it."""
    spec = {"useEffectiveOrder": use_effective_order}
    return await setup.score_text("bleu", scorer_input, spec=spec, reference=value, threshold=threshold)


@scorer("vertex-rouge", setup=ComputedMetric)
async def score_rouge(
    scorer_input: ScorerInput,
    setup: ComputedMetric,
    value: Reference,
    threshold: Proportion = 0.5,
    rouge_type: RougeType = "rougeL",
    *,
    use_stemmer: bool = False,
    split_summaries: bool = False,
) -> ScorerResult:
    """ROUGE against `value`, as [Vertex AI](../guides/vertex.md) computes it."""
    spec = {"rougeType": rouge_type, "useStemmer": use_stemmer, "splitSummaries": split_summaries}
    return await setup.score_text("rouge", scorer_input, spec=spec, reference=value, threshold=threshold)


def _encode_tool_response(calls: ToolCallSequence) -> str:
    tool_calls = [{"name": call.name, "arguments": call.arguments or {}} for call in calls]
    return dump_json({"content": "", "tool_calls": tool_calls})


def _build_trajectory(calls: ToolCallSequence, any_argument_tools: Container[str] = ()) -> JsonObject:
    """Return a `Trajectory` message. The arguments of the tools in `any_argument_tools` are omitted."""

    def build_step(call: ToolCall) -> JsonObject:
        return {
            "toolName": call.name,
            "toolInput": _encode_canonical_json({} if call.name in any_argument_tools else call.arguments or {}),
        }

    return {"toolCalls": list(map(build_step, calls))}


async def _score_tool_calls(
    scorer_input: ScorerInput,
    setup: ComputedMetric,
    value: ToolCallSequence | None,
    *,
    threshold: float,
    spec: JsonObject,
) -> ScorerResult:
    if value is None and scorer_input.request.case.expected_tool_calls is None:
        raise MissingInputError("the case has no `expected_tool_calls`")
    actual = get_tool_calls(scorer_input)
    expected = parse_tool_calls(scorer_input.request.case.expected_tool_calls) if value is None else value
    if not (actual and expected):
        # Google leaves the metric undefined for an empty list, so the built-in scorer of the same name decides.
        builtin_result = list_scorers()[setup.name].function(scorer_input, expected)
        assert isinstance(builtin_result, ScorerResult)
        score = float(bool(builtin_result.passed)) if builtin_result.value is None else builtin_result.value
        return ScorerResult(score >= threshold, builtin_result.reason, score)
    instance: JsonObject = {"prediction": _encode_tool_response(actual), "reference": _encode_tool_response(expected)}
    if setup.name.startswith("trajectory"):
        any_argument_tools = {call.name for call in expected if call.arguments is None}
        instance = {
            "predictedTrajectory": _build_trajectory(actual, any_argument_tools),
            "referenceTrajectory": _build_trajectory(expected, any_argument_tools),
        }
    return await setup.request_score(_TOOL_CALL_METRICS[setup.name], spec, instance, threshold)


@scorer("vertex-tool-name-match", setup=ComputedMetric)
@scorer("vertex-tool-parameter-key-match", setup=ComputedMetric)
@scorer("vertex-trajectory-exact-match", setup=ComputedMetric)
@scorer("vertex-trajectory-in-order-match", setup=ComputedMetric)
@scorer("vertex-trajectory-any-order-match", setup=ComputedMetric)
@scorer("vertex-trajectory-precision", setup=ComputedMetric)
@scorer("vertex-trajectory-recall", setup=ComputedMetric)
async def score_tool_calls(
    scorer_input: ScorerInput, setup: ComputedMetric, value: ExpectedToolCalls = None, threshold: Proportion = 1
) -> ScorerResult:
    """[Vertex AI](../guides/vertex.md)'s metric of this name, computed from the actual and the expected tool calls."""
    return await _score_tool_calls(scorer_input, setup, value, threshold=threshold, spec={})


@scorer("vertex-tool-parameter-kv-match", setup=ComputedMetric)
async def score_parameter_values(
    scorer_input: ScorerInput,
    setup: ComputedMetric,
    value: ExpectedToolCalls = None,
    threshold: Proportion = 1,
    *,
    use_strict_string_match: bool = False,
) -> ScorerResult:
    """Score the fraction of parameters with the expected name and value, with [Vertex AI](../guides/vertex.md)."""
    spec = {"useStrictStringMatch": use_strict_string_match}
    return await _score_tool_calls(scorer_input, setup, value, threshold=threshold, spec=spec)


@scorer("vertex-tool-call-valid", setup=ComputedMetric)
async def score_tool_call_validity(scorer_input: ScorerInput, setup: ComputedMetric) -> ScorerResult:
    """[Vertex AI](../guides/vertex.md) checks that the first tool call has a name and arguments."""
    calls = get_tool_calls(scorer_input)
    if not calls:
        return ScorerResult(passed=False, reason="calls no tool")
    # The service requires a reference, though this metric reads only the prediction.
    instance = dict.fromkeys(("prediction", "reference"), _encode_tool_response(calls))
    return await setup.request_score("toolCallValid", {}, instance, threshold=1)


@scorer("vertex-trajectory-single-tool-use", setup=ComputedMetric)
async def score_single_tool_use(scorer_input: ScorerInput, setup: ComputedMetric, value: NonEmptyText) -> ScorerResult:
    """[Vertex AI](../guides/vertex.md) checks that the tool named in `value` was called."""
    calls = get_tool_calls(scorer_input)
    if not calls:
        return ScorerResult(passed=False, reason="calls no tool")
    instance = {"predictedTrajectory": _build_trajectory(calls)}
    return await setup.request_score("trajectorySingleToolUse", {"toolName": value}, instance, threshold=1)
