"""Cloud Monitoring on loopback, over gRPC. It parses with Google's protos and enforces the documented limits."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.api.metric_pb2 import MetricDescriptor
from google.cloud import monitoring_v3
from google.protobuf.empty_pb2 import Empty
from google.rpc import code_pb2, status_pb2
from grpc_status import rpc_status

PREFIX = "custom.googleapis.com/goldgate/"
FILTER = re.compile(
    r'metric\.type = "([\w./]+)" AND resource\.type = "global"(?: AND metric\.labels\.(\w+) = "(\w+)")?'
)


class RequestError(Exception):
    def __init__(self, message, code=code_pb2.INVALID_ARGUMENT, detail=None):
        self.status = status_pb2.Status(code=code, message=message)
        if detail:
            self.status.details.add().Pack(detail)


def _require_condition(condition, message, code=code_pb2.INVALID_ARGUMENT):
    if not condition:
        raise RequestError(message, code)


class Monitoring:
    """`script` holds status codes for the next calls to fail with. The label value `REFUSED` rejects a series."""

    def __init__(self):
        self.calls = []
        self.script = []
        self.policies = []
        self.descriptors = {}
        self.newest = {}
        self._lock = threading.Lock()
        self._server = grpc.server(ThreadPoolExecutor(2))
        services = {
            "MetricService": ["CreateTimeSeries", "CreateMetricDescriptor", "ListMetricDescriptors"],
            "AlertPolicyService": ["ListAlertPolicies", "CreateAlertPolicy", "UpdateAlertPolicy"],
        }
        self._server.add_generic_rpc_handlers(
            [
                grpc.method_handlers_generic_handler(
                    f"google.monitoring.v3.{name}", {method: self._build_handler(method) for method in methods}
                )
                for name, methods in services.items()
            ]
        )
        port = self._server.add_insecure_port("127.0.0.1:0")
        self.env = {"GOLDGATE_MONITORING_ENDPOINT": f"127.0.0.1:{port}", "GOOGLE_CLOUD_PROJECT": "acme-evals"}

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *exception):
        self._server.stop(0).wait()

    def get_values(self, gauge, **labels):
        """Return the newest value of each series with `labels`, by its other label values in order of key."""
        with self._lock:
            return {
                tuple(value for key, value in series_labels if key not in labels): point
                for (name, series_labels), (_, point) in self.newest.items()
                if name == PREFIX + gauge and labels.items() <= set(series_labels)
            }

    def list_firing_policies(self):
        """Return the keys of the policies whose threshold a newest point exceeds, ignoring durations."""
        policy_keys = set()
        for policy in self.policies:
            for threshold in (
                condition.condition_threshold
                for condition in policy.conditions
                if condition.HasField("condition_threshold")
            ):
                name, key, value = FILTER.fullmatch(threshold.filter).groups()
                points = self.get_values(name.removeprefix(PREFIX), **({key: value} if key else {})).values()
                policy_keys |= {policy.user_labels["goldgate"] for point in points if point > threshold.threshold_value}
        return policy_keys

    def _build_handler(self, method):
        def handle(request, context):
            with self._lock:
                self.calls.append(method)
                try:
                    if self.script:
                        raise RequestError("As scripted", self.script.pop(0))
                    return getattr(self, re.sub(r"([A-Z])", r"_\1", method).lower())(request)
                except RequestError as error:
                    context.abort_with_status(rpc_status.to_status(error.status))

        parse = getattr(monitoring_v3, f"{method}Request").pb().FromString
        return grpc.unary_unary_rpc_method_handler(handle, parse, lambda response: response.SerializeToString())

    def _create_time_series(self, request):
        _require_condition(re.fullmatch(r"projects/[\w-]+", request.name), "Name must be projects/ID")
        _require_condition(0 < len(request.time_series) <= 200, "A request takes from 1 to 200 series")
        problems = []
        for series in request.time_series:
            try:
                self._add_series(series)
            except RequestError as error:
                problems.append(error.status.message)
        if problems:
            total = len(request.time_series)
            summary = monitoring_v3.CreateTimeSeriesSummary.pb()(
                total_point_count=total, success_point_count=total - len(problems)
            )
            raise RequestError(f"One or more TimeSeries could not be written: {problems[0]}", detail=summary)
        return Empty()

    def _add_series(self, series):
        labels = dict(series.metric.labels)
        now = time.time()
        _require_condition(
            len(series.points) == 1 and series.points[0].value.HasField("double_value"), "One double is needed"
        )
        _require_condition(
            series.resource.type == "global" and series.metric.type.startswith(PREFIX), "Not a custom metric"
        )
        _require_condition(
            len(labels) <= 30 and all(re.fullmatch(r"[a-z]\w{0,99}", key) for key in labels), "Bad label key"
        )
        _require_condition(
            all(len(value.encode()) <= 1024 and value != "REFUSED" for value in labels.values()), "Bad label value"
        )
        _require_condition(
            labels.keys() <= self.descriptors.setdefault(series.metric.type, set(labels)), "Unknown label"
        )
        key = (series.metric.type, tuple(sorted(labels.items())))
        timestamp = series.points[0].interval.end_time.ToNanoseconds() / 1e9
        _require_condition(now - 25 * 3600 <= timestamp <= now + 300, "The point is too old, or in the future")
        previous_timestamp = self.newest.get(key, (0,))[0]
        _require_condition(timestamp != previous_timestamp, "Duplicate TimeSeries encountered")
        _require_condition(
            timestamp >= previous_timestamp + 5,
            "One or more points were written more frequently than the maximum sampling period",
        )
        self.newest[key] = timestamp, series.points[0].value.double_value

    def _create_metric_descriptor(self, request):
        descriptor = request.metric_descriptor
        _require_condition(
            descriptor.metric_kind == MetricDescriptor.GAUGE and descriptor.value_type, "Kind and type are needed"
        )
        self.descriptors[descriptor.type] = {label.key for label in descriptor.labels}
        return descriptor

    def _list_metric_descriptors(self, request):
        return monitoring_v3.ListMetricDescriptorsResponse.pb()()

    def _list_alert_policies(self, request):
        start = int(request.page_token or 0)
        next_page_token = str(start + 4) if self.policies[start + 4 :] else ""
        return monitoring_v3.ListAlertPoliciesResponse.pb()(
            alert_policies=self.policies[start : start + 4], next_page_token=next_page_token
        )

    def _create_alert_policy(self, request):
        policy = request.alert_policy
        _require_condition(
            1 <= len(policy.conditions) <= 6 and policy.combiner, "A combiner and one to six conditions are needed"
        )
        _require_condition(
            all(re.fullmatch(r"[a-z][a-z0-9_-]{0,62}", text) for pair in policy.user_labels.items() for text in pair),
            "",
        )
        for condition in policy.conditions:
            kind = condition.WhichOneof("condition")
            rule = getattr(condition, kind)
            filter_match = FILTER.fullmatch(rule.filter)
            _require_condition(filter_match, "The filter must name a metric and a resource type")
            _require_condition(
                filter_match[1] in self.descriptors, "Cannot find metric(s) that match", code_pb2.NOT_FOUND
            )
            _require_condition(filter_match[2] in {None, *self.descriptors[filter_match[1]]}, "Unknown label")
            _require_condition(rule.duration.seconds % 60 == 0, "A duration is whole minutes")
            _require_condition(
                kind != "condition_absent" or rule.duration.seconds >= 120, "An absence is two minutes or more"
            )
            _require_condition(
                all(60 <= aggregation.alignment_period.seconds <= 90_000 for aggregation in rule.aggregations),
                "Bad alignment",
            )
        policy.name = f"{request.name}/alertPolicies/{len(self.policies)}"
        self.policies.append(policy)
        return policy

    def _update_alert_policy(self, request):
        (policy,) = (candidate for candidate in self.policies if candidate.name == request.alert_policy.name)
        request.update_mask.MergeMessage(request.alert_policy, policy, replace_repeated_field=True)
        return policy


@pytest.fixture
def cloud(monkeypatch):
    with Monitoring() as fake:
        for name, value in fake.env.items():
            monkeypatch.setenv(name, value)
        yield fake
