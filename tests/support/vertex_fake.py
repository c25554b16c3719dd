"""Vertex AI's evaluation service on loopback. Google's protos parse each request and serialize each response."""

import json
import re
import time
from functools import cache

import pytest

from tests.support.project import MockServer, make_error_response

MAX_REQUESTS_PER_MINUTE = 1000
REQUIRED_FIELDS = {
    "trajectory_single_tool_use": ["predicted_trajectory"],
    "trajectory": ["predicted_trajectory", "reference_trajectory"],
    "": ["prediction", "reference"],
}


class RequestError(Exception):
    pass


@cache
def import_protos():
    from google.cloud import aiplatform_v1beta1

    return aiplatform_v1beta1


def _require_condition(condition, message):
    if not condition:
        raise RequestError(message)


def _compute_metric(metric, spec, instance):
    """Compute `metric` by Google's published definition, with the libraries that Google names."""
    for name in next(names for prefix, names in REQUIRED_FIELDS.items() if metric.startswith(prefix)):
        _require_condition(getattr(instance, name), f"Required field is not set: {name}")
    if metric.startswith("trajectory"):
        actual = [(call.tool_name, call.tool_input) for call in instance.predicted_trajectory.tool_calls]
        if metric == "trajectory_single_tool_use":
            return spec.tool_name in dict(actual)
        expected = [(call.tool_name, call.tool_input) for call in instance.reference_trajectory.tool_calls]
        remaining = iter(actual)
        return {
            "exact_match": actual == expected,
            "in_order_match": all(call in remaining for call in expected),
            "any_order_match": all(call in actual for call in expected),
            "precision": sum(call in expected for call in actual) / len(actual),
            "recall": sum(call in actual for call in expected) / len(expected),
        }[metric.removeprefix("trajectory_")]
    if metric.startswith("tool"):
        actual, expected = (json.loads(side)["tool_calls"][0] for side in (instance.prediction, instance.reference))
        actual_arguments = actual["arguments"]
        expected_arguments = expected["arguments"]
        return {
            "tool_call_valid": isinstance(actual_arguments, dict),
            "tool_name_match": actual["name"] == expected["name"],
            "tool_parameter_key_match": sum(name in actual_arguments for name in expected_arguments)
            / max(1, len(expected_arguments)),
            "tool_parameter_kv_match": sum(
                actual_arguments.get(name) == value for name, value in expected_arguments.items()
            )
            / max(1, len(expected_arguments)),
        }[metric]
    _require_condition("REFUSE" not in instance.prediction, "This instance is not accepted")
    if metric == "bleu":
        from sacrebleu import sentence_bleu

        return (
            sentence_bleu(instance.prediction, [instance.reference], use_effective_order=spec.use_effective_order).score
            / 100
        )
    if metric == "rouge":
        _require_condition(re.fullmatch(r"rouge([1-9]|L|Lsum)", spec.rouge_type), "Unknown rouge type")
        actual = set(instance.prediction.split())
        expected = set(instance.reference.split())
        return 2 * len(actual & expected) / (len(actual) + len(expected))
    return None if "UNSCORED" in instance.prediction else instance.prediction == instance.reference


class Vertex(MockServer):
    """A pointwise judge returns the last number in the output. A pairwise judge prefers the longer output."""

    def __init__(self):
        super().__init__()
        self.reply = self.evaluate
        self.parsed = []
        self.env = {"GOOGLE_VERTEX_BASE_URL": self.url, "GOOGLE_CLOUD_PROJECT": "acme-evals"}
        import_protos()

    def evaluate(self, http_request):
        from google.protobuf.json_format import ParseError

        if not re.fullmatch(r"/v1beta1/projects/[\w-]+/locations/[\w-]+:evaluateInstances(\?.*)?", http_request.path):
            return make_error_response(404, "Not found")
        if sum(earlier.at > time.monotonic() - 60 for earlier in self.requests) > MAX_REQUESTS_PER_MINUTE:
            return make_error_response(429, "Quota exceeded", status="RESOURCE_EXHAUSTED")
        try:
            request = import_protos().EvaluateInstancesRequest.from_json(http_request.body)
            self.parsed.append(request)
            response = import_protos().EvaluateInstancesResponse(self._build_response(request))
        except (ParseError, RequestError) as error:
            return make_error_response(400, str(error))
        return type(response).to_json(response, use_integers_for_enums="enum-encoding" in http_request.path)

    def _build_response(self, request):
        if "autorater_config" in request:
            config = request.autorater_config
            _require_condition("sampling_count" not in config or 1 <= config.sampling_count <= 32, "Bad sampling count")
            _require_condition(
                re.fullmatch(r"(projects/.+/locations/.+/(publishers|endpoints)/.+)?", config.autorater_model), ""
            )
        if request.metrics:
            return {"metric_results": [self._run_managed_metric(request)]}
        kind = type(request).pb(request).WhichOneof("metric_inputs")
        _require_condition(kind, "One of metric_inputs is required")
        metric = kind.removesuffix("_input")
        metric_input = getattr(request, kind)
        _require_condition("metric_spec" in metric_input, "Required field is not set: metric_spec")
        if metric in ("pointwise_metric", "pairwise_metric"):
            return {f"{metric}_result": self._run_judge(metric, metric_input)}
        _require_condition(metric_input.instances, "Required field is not set: instances")
        scores = (_compute_metric(metric, metric_input.metric_spec, instance) for instance in metric_input.instances)
        values = [{} if score is None else {"score": float(score)} for score in scores]
        return {f"{metric}_results": {f"{metric}_metric_values": values}}

    def _run_judge(self, metric, metric_input):
        spec = metric_input.metric_spec
        values = json.loads(metric_input.instance.json_instance)
        _require_condition(all(isinstance(value, str) for value in values.values()), "Values must be strings")
        _require_condition(
            set(re.findall(r"\{(\w+)\}", spec.metric_prompt_template)) <= set(values), "A variable has no value"
        )
        if metric == "pointwise_metric":
            return self._parse_rating(values["response"]) | {"explanation": "as it says"}
        length_difference = len(values[spec.candidate_response_field_name]) - len(
            values[spec.baseline_response_field_name]
        )
        longer_side = "CANDIDATE" if length_difference > 0 else "BASELINE"
        return {"pairwise_choice": longer_side if length_difference else "TIE", "explanation": "longer"}

    def _run_managed_metric(self, request):
        _require_condition(len(request.metrics) == 1, "Only one metric is evaluated")
        _require_condition(
            re.search(r"_v\d$", request.metrics[0].predefined_metric_spec.metric_spec_name), "Unknown metric"
        )
        text = request.instance.response.contents.contents[0].parts[0].text
        if "BROKEN" in text:
            return {"error": {"code": 13, "message": "rubric generation failed"}}
        verdicts = [
            {"evaluated_rubric": {"content": {"property": {"description": rubric}}}, "verdict": met}
            for rubric, met in (("is polite", True), ("is brief", False))
        ]
        return self._parse_rating(text) | {"rubric_verdicts": verdicts}

    @staticmethod
    def _parse_rating(text):
        numbers = re.findall(r"-?\d+(?:\.\d+)?", text)
        return {"score": float(numbers[-1])} if numbers else {}


@pytest.fixture
def vertex(monkeypatch):
    with Vertex() as fake:
        for name, value in fake.env.items():
            monkeypatch.setenv(name, value)
        yield fake


def make_judge_check(value, **keys):
    return [{"type": "vertex-judge", "value": value, **keys}]
