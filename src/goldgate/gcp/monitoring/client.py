"""Writes gauges and alert policies to Cloud Monitoring with Google's gRPC clients, within the API's limits."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any, Self

from msgspec import Struct

from goldgate.core.errors import GoldgateError, RunStoppedError
from goldgate.core.hashing import compute_hash
from goldgate.core.values import encode, truncate_text
from goldgate.gcp.credentials import Diagnostic, is_emulator, load_credentials, require_library
from goldgate.gcp.json_types import JsonObject
from goldgate.gcp.monitoring.metrics import GAUGES, METRIC_PREFIX, Point
from goldgate.gcp.monitoring.policies import POLICY_LABEL
from goldgate.providers.models.google_credentials import LOGIN_HINT, refresh_credentials

_ENDPOINT_VARIABLE = "GOLDGATE_MONITORING_ENDPOINT"
_MAX_SERIES_PER_WRITE = 10_000  # Goldgate's own limit, because Google bills by the point
_MAX_SERIES_PER_REQUEST = 200
_MAX_LABEL_BYTES = 1024
_MIN_WRITE_INTERVAL_SECONDS = 5.1  # a series accepts one point every five seconds
_WRITE_INTERVAL_ERROR = re.compile(r"more frequently|written in order")
_REQUEST_OPTIONS = {"retry": None, "timeout": 30}
_WRITER_ROLE = "roles/monitoring.metricWriter"
_POLICY_EDITOR_ROLE = "roles/monitoring.alertPolicyEditor"


class MetricWriteResult(Struct, frozen=True):
    """The outcome of one write: `written` of `points` were accepted. The field names are JSON keys."""

    project: str
    points: int
    written: int
    problems: list[str]


class PolicyState(Struct, frozen=True):
    title: str
    name: str
    created: bool
    channels: list[str]


def _truncate_label(value: str) -> str:
    """Fit `value` into `_MAX_LABEL_BYTES`. A hash suffix keeps long values with a common prefix distinct."""
    encoded = value.encode(errors="replace")
    if len(encoded) <= _MAX_LABEL_BYTES:
        return encoded.decode()
    return f"{encoded[: _MAX_LABEL_BYTES - 17].decode(errors='ignore')}~{compute_hash(encoded)}"


def _get_channel_id(channel_name: str) -> str:
    return channel_name.rpartition("/")[2]


class MonitoringClient:
    """Access to one project. Methods raise `GoldgateError`."""

    def __init__(self, env: Mapping[str, str], project: str | None = None) -> None:
        require_library("Cloud Monitoring", "google.cloud.monitoring_v3")
        self._library: Any = import_module("google.cloud.monitoring_v3")
        self._exceptions: Any = import_module("google.api_core.exceptions")
        endpoint = env.get(_ENDPOINT_VARIABLE) or "monitoring.googleapis.com:443"
        self._host = endpoint.rpartition("://")[2].rstrip("/")
        credentials, default_project = load_credentials(env, endpoint)
        self.project = project or env.get("GOOGLE_CLOUD_PROJECT") or default_project or ""
        if not re.fullmatch(r"[\w.:-]+", self.project):
            raise GoldgateError("Cloud Monitoring needs a valid project id.", hint="Set GOOGLE_CLOUD_PROJECT.")
        self._project_name = f"projects/{self.project}"
        self._channel = self._open_channel(endpoint, credentials)
        self._metric_service = self._create_service(self._library.MetricServiceClient)
        self._policy_service = self._create_service(self._library.AlertPolicyServiceClient)

    def _open_channel(self, endpoint: str, credentials: Any) -> Any:
        if is_emulator(endpoint):
            return import_module("grpc").insecure_channel(self._host, [("grpc.enable_http_proxy", 0)])
        if not credentials.valid:  # gRPC would report an authentication failure as an unavailable service
            try:
                refresh_credentials(credentials)
            except RunStoppedError as error:
                raise GoldgateError.from_error(error) from None
        transport_class = self._library.MetricServiceClient.get_transport_class("grpc")
        return transport_class.create_channel(self._host, credentials=credentials)

    def _create_service(self, client_class: Any) -> Any:
        return client_class(transport=client_class.get_transport_class("grpc")(channel=self._channel))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._channel.close()

    @contextmanager
    def _translate_errors(self, required_role: str) -> Iterator[None]:
        exceptions = self._exceptions
        try:
            yield
        except exceptions.GoogleAPICallError as error:
            hints = {
                exceptions.Unauthenticated: LOGIN_HINT,
                exceptions.PermissionDenied: (
                    f"Enable the Cloud Monitoring API in {self.project}, and grant {required_role}."
                ),
                exceptions.NotFound: "Check the project and the channels. A new metric can take ten minutes to appear.",
            }
            raise GoldgateError(
                f"Cloud Monitoring failed: {truncate_text(error.message.rstrip('.'), 400)}.",
                hint=hints.get(type(error), f"Check that {self._host} can be reached, and try again."),
            ) from None

    def write_points(self, points: Sequence[Point]) -> MetricWriteResult:
        """Write `points` in batches. A rejected point is reported in `problems` and does not block the others."""
        written_count = 0
        problems = []
        if len(points) > _MAX_SERIES_PER_WRITE:
            problems.append(
                f"{len(points):,} series exceed the limit of {_MAX_SERIES_PER_WRITE:,}. Use fewer apps or categories."
            )
        for start in range(0, min(len(points), _MAX_SERIES_PER_WRITE), _MAX_SERIES_PER_REQUEST):
            batch = points[start : start + _MAX_SERIES_PER_REQUEST]
            with self._translate_errors(_WRITER_ROLE):
                try:
                    self._write_batch(batch)
                    written_count += len(batch)
                except self._exceptions.BadRequest as error:
                    written_count += self._count_accepted_points(error)
                    problems.append(truncate_text(error.message, 400))
        return MetricWriteResult(self.project, len(points), written_count, problems)

    def _write_batch(self, batch: Sequence[Point]) -> None:
        """Write `batch` with one retry. The points are gauges, so repeating an accepted one is harmless."""
        exceptions = self._exceptions
        try:
            self._create_time_series(batch)
        except (exceptions.BadRequest, exceptions.ServerError, exceptions.TooManyRequests) as error:
            if isinstance(error, exceptions.BadRequest) and not _WRITE_INTERVAL_ERROR.search(error.message):
                raise
            time.sleep(_MIN_WRITE_INTERVAL_SECONDS)
            self._create_time_series(batch)

    def _create_time_series(self, batch: Sequence[Point]) -> None:
        seconds, nanos = divmod(time.time_ns(), 10**9)
        interval = {"end_time": {"seconds": seconds, "nanos": nanos}}
        series = [
            {
                "metric": {
                    "type": METRIC_PREFIX + point.gauge,
                    "labels": dict(zip(GAUGES[point.gauge].labels, map(_truncate_label, point.labels), strict=True)),
                },
                "resource": {"type": "global", "labels": {"project_id": self.project}},
                "points": [{"interval": interval, "value": {"double_value": point.value}}],
            }
            for point in batch
        ]
        request_class = self._library.CreateTimeSeriesRequest
        request = request_class.wrap(request_class.pb()(name=self._project_name, time_series=series))
        self._metric_service.create_time_series(request, **_REQUEST_OPTIONS)

    def _count_accepted_points(self, error: Any) -> int:
        """Return the number of points that a partially failed request wrote."""
        summary = self._library.CreateTimeSeriesSummary.pb()()
        has_summary = any(hasattr(detail, "Unpack") and detail.Unpack(summary) for detail in error.details)
        return summary.success_point_count if has_summary else 0

    def create_metric_descriptors(self) -> None:
        """Register every gauge. An alert policy can only refer to a metric that exists in the project."""
        for name, gauge in GAUGES.items():
            descriptor = {
                "type": METRIC_PREFIX + name,
                "metric_kind": "GAUGE",
                "value_type": "DOUBLE",
                "unit": gauge.unit,
                "description": gauge.description,
                "labels": [{"key": key} for key in gauge.labels],
            }
            with self._translate_errors(_WRITER_ROLE):
                self._metric_service.create_metric_descriptor(
                    name=self._project_name, metric_descriptor=descriptor, **_REQUEST_OPTIONS
                )

    def ensure_policies(self, definitions: Sequence[JsonObject]) -> list[PolicyState]:
        """Create the missing policies. An existing policy keeps its edits, and only gains missing channels."""
        states = []
        with self._translate_errors(_POLICY_EDITOR_ROLE):
            existing_policies = {
                policy.user_labels.get(POLICY_LABEL): policy
                for policy in self._policy_service.list_alert_policies(name=self._project_name, **_REQUEST_OPTIONS)
            }
            for definition in definitions:
                desired_policy = self._library.AlertPolicy.from_json(encode(definition))
                policy = existing_policies.get(desired_policy.user_labels[POLICY_LABEL])
                is_new = policy is None
                if policy is None:
                    policy = self._policy_service.create_alert_policy(
                        name=self._project_name, alert_policy=desired_policy, **_REQUEST_OPTIONS
                    )
                self._add_channels(policy, desired_policy.notification_channels)
                channels = list(policy.notification_channels)
                states.append(PolicyState(policy.display_name, policy.name, created=is_new, channels=channels))
        return states

    def _add_channels(self, policy: Any, channels: Sequence[str]) -> None:
        # A channel's name can contain the project id or the project number, so only channel ids are compared.
        existing_ids = set(map(_get_channel_id, policy.notification_channels))
        if missing_channels := [channel for channel in channels if _get_channel_id(channel) not in existing_ids]:
            policy.notification_channels.extend(missing_channels)
            update_mask = {"paths": ["notification_channels"]}
            self._policy_service.update_alert_policy(alert_policy=policy, update_mask=update_mask, **_REQUEST_OPTIONS)

    def diagnose(self) -> Diagnostic:
        """Check access by listing one metric and writing zero points.

        The empty write fails with `InvalidArgument` only if the account has write permission.
        """
        request = {
            "name": self._project_name,
            "filter": f'metric.type = starts_with("{METRIC_PREFIX}")',
            "page_size": 1,
        }
        with self._translate_errors(_WRITER_ROLE):
            self._metric_service.list_metric_descriptors(request, **_REQUEST_OPTIONS)
            with suppress(self._exceptions.InvalidArgument):
                self._create_time_series([])
        message = f"{self._host} lets this account write metrics to {self.project}"
        return Diagnostic("Cloud Monitoring", ok=True, found=message)
