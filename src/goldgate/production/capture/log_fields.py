"""Converts a log record to a trace."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from goldgate.core.errors import SuiteError, ValidationError, format_suggestion
from goldgate.core.group_names import normalize_name
from goldgate.core.hashing import compute_hash
from goldgate.core.records import UNREPORTED, ToolCall
from goldgate.core.values import parse_json_or_text, quote_value, to_text
from goldgate.formats.timestamps import parse_time
from goldgate.production.trace import DEFAULT_APP, Trace

FIELD_ALIASES = {
    "id": ("trace_id", "request_id"),
    "timestamp": ("time", "ts", "@timestamp", "created_at", "start_time", "datetime"),
    "input": ("prompt", "question", "messages"),
    "output": ("response", "completion", "answer"),
    "app": ("application", "service"),
    "model": ("model_name",),
    "latency_ms": ("duration_ms", "latency (ms)"),
    "input_tokens": ("prompt_tokens", "usage.input_tokens", "usage.prompt_tokens"),
    "output_tokens": ("completion_tokens", "usage.output_tokens", "usage.completion_tokens"),
    "cost": ("cost_usd",),
    "tool_calls": (),
    "error": (),
    "finish": ("finish_reason", "stop_reason"),
    "refused": (),
    "metadata": (),
}
"""Each field of a trace, with its alternative names in logs."""

_MEASURED_FIELDS = ("model", "latency_ms", "input_tokens", "output_tokens", "cost", "tool_calls", "error")
_NULL_TEXTS = {"", "null", "none", "nan", "n/a", "na", "-", "\\n", "[]", "{}"}
_FALSE_TEXTS = {"false", "no", "0"}
_TRUE_TEXTS = {"true", "yes", "1"}
_GROUPED_NUMBER = {
    decimal_mark: re.compile(rf"[1-9]\d{{0,2}}([{thousands} '\u00a0\u202f]\d{{3}})+([{decimal_mark}]\d+)?")
    for decimal_mark, thousands in ((".", ","), (",", "."))
}
_MAX_NUMBER = 10**15
_MAX_NAME_LENGTH = 500
_MAX_CACHED_LAYOUTS = 1000


class _RecordLayout(NamedTuple):
    """The location of each trace field in the records that have one set of keys."""

    field_paths: list[tuple[str, str, list[str]]]
    """The field's name, the record's key, and the path below that key."""
    unmapped_keys: list[str]


class RecordParser:
    """Parses the records of one log. `field_map` gives the log's name for a field, with dots for a nested one.

    `app` is the default app. In a log without ids, a record's id derives from a hash of its content.
    """

    def __init__(self, field_map: Mapping[str, str], app: str | None = None, *, day_first: bool | None = None) -> None:
        if unknown := next((name for name in field_map if name not in FIELD_ALIASES), None):
            raise SuiteError(
                f"a trace has no field `{unknown}` to map.", hint=format_suggestion(unknown, FIELD_ALIASES)
            )
        self._field_map = field_map
        self._app = app or DEFAULT_APP
        self._day_first = day_first
        self._layouts: dict[tuple[str, ...], _RecordLayout] = {}
        self._unmapped_keys: set[str] = set()
        """Keys that are not fields of a trace, and so go to its metadata."""
        self._seen_fields: set[str] = set()
        """Fields for which a record had a key."""
        self._unresolved_fields = {name for name in ("input", "output") if "." in field_map.get(name, "")}
        """Required fields whose mapped path has had no value so far."""
        self._expects_output = False

    def parse_trace(
        self, record: Any, assign_id: Callable[[str, float], str], decimal_mark: str | None = None
    ) -> Trace:
        """Return the trace in `record`. Raises `ValidationError`.

        `assign_id` receives the hash and the timestamp of a record without an id. `decimal_mark` is set for a table,
        whose values are all text.
        """
        if not isinstance(record, dict):
            raise ValidationError("this is not a JSON object.", hint="Write one trace on each line.")
        keys = tuple(record)
        field_paths, unmapped_keys = self._layouts.get(keys) or self._build_layout(keys)
        values: dict[str, Any] = {}
        for name, key, path in field_paths:
            value = _get_nested_value(record[key], path) if path else record[key]
            if values.get(name) is None:
                values[name] = value
        get_value = values.get
        timestamp = get_value("timestamp")
        if timestamp in (None, ""):
            raise self._build_missing_field_error("timestamp", record)
        error = _parse_error(get_value("error"))
        tool_calls = _parse_tool_calls(get_value("tool_calls"))
        if "output" not in values and not error and not tool_calls:
            raise self._build_missing_field_error("output", record)
        if "input" not in values:
            raise self._build_missing_field_error("input", record)
        trace_id = _parse_name(get_value("id"), "id")
        if not trace_id and ("id" in self._seen_fields or "id" in self._field_map):
            raise self._build_missing_field_error("id", record)
        if self._unresolved_fields:
            self._unresolved_fields = {name for name in self._unresolved_fields if get_value(name) is None}
            self._expects_output |= not error and not tool_calls
        metadata = get_value("metadata")
        if unmapped_keys or metadata is not None:
            metadata = {key: record[key] for key in unmapped_keys} | _parse_metadata(metadata)
        seconds = parse_time(timestamp, day_first=self._day_first)
        output = get_value("output")
        return Trace(
            id=trace_id or assign_id(compute_hash(record), seconds),
            timestamp=seconds,
            input=_parse_structure(get_value("input")) if decimal_mark else get_value("input"),
            output=None if decimal_mark and output == "" else output,  # an empty cell is a table's null
            app=_parse_name(get_value("app"), "app") or self._app,
            model=_parse_name(get_value("model"), "model"),
            latency_ms=_parse_number(get_value("latency_ms"), "latency_ms", decimal_mark),
            input_tokens=_parse_integer(get_value("input_tokens"), "input_tokens", decimal_mark),
            output_tokens=_parse_integer(get_value("output_tokens"), "output_tokens", decimal_mark),
            cost=_parse_number(get_value("cost"), "cost", decimal_mark),
            tool_calls=tool_calls,
            error=error,
            metadata=metadata or None,
            finish=_parse_name(get_value("finish"), "finish") or None,
            refused=_parse_refused(get_value("refused")),
        )

    def find_timestamp(self, record: Any) -> float | None:
        """Return the timestamp of a rejected record, or None if it has no valid one."""
        if not isinstance(record, dict):
            return None
        field_paths, _ = self._layouts.get(tuple(record)) or self._build_layout(tuple(record))
        values = (_get_nested_value(record[key], path) for name, key, path in field_paths if name == "timestamp")
        try:
            return parse_time(next(values, None), day_first=self._day_first)
        except ValidationError:
            return None

    def describe_unresolved_path(self) -> str | None:
        """Return a failure message if the path that is mapped to `input` or `output` had no value in any record."""
        if not self._unresolved_fields or not self._expects_output:
            return None
        name = min(self._unresolved_fields)
        return (
            f"no record has a value at `{self._field_map[name]}`, so its traces have no {name}. "
            f"Ingest it again with the correct --map {name}=NAME and --replace."
        )

    def suggest_mapping(self) -> str | None:
        """Return a hint if fields are missing while the log has unmapped keys."""
        expected_fields = (*_MEASURED_FIELDS, *self._field_map)
        missing_fields = [name for name in FIELD_ALIASES if name not in self._seen_fields and name in expected_fields]
        if not missing_fields or not self._unmapped_keys:
            return None
        keys = ", ".join(sorted(self._unmapped_keys)[:12])
        return f"no field gave {', '.join(missing_fields)}. If one of {keys} does, add --map FIELD=NAME and --replace."

    def _build_layout(self, keys: tuple[str, ...]) -> _RecordLayout:
        """Return the layout of records with `keys`, and cache it: a log has few layouts."""
        keys_by_name = {normalize_name(key): key for key in keys} | {key: key for key in keys}
        mapped_names = {normalize_name(name) for name in self._field_map.values()}
        field_paths: list[tuple[str, str, list[str]]] = []
        for name, aliases in FIELD_ALIASES.items():
            if name in self._field_map:
                candidates = [self._field_map[name]]
            else:
                candidates = [alias for alias in (name, *aliases) if normalize_name(alias) not in mapped_names]
            for candidate in candidates:
                if key := keys_by_name.get(candidate) or keys_by_name.get(normalize_name(candidate)):
                    field_paths.append((name, key, []))
                    break
                head, *path = candidate.split(".")
                key = keys_by_name.get(head) or keys_by_name.get(normalize_name(head))
                if path and key:
                    field_paths.append((name, key, path))
        mapped_keys = {key for _, key, _ in field_paths}
        layout = _RecordLayout(field_paths, [key for key in keys if key not in mapped_keys])
        self._seen_fields.update(name for name, _, _ in field_paths)
        if len(self._layouts) < _MAX_CACHED_LAYOUTS:
            self._layouts[keys] = layout
            self._unmapped_keys.update(layout.unmapped_keys)
        return layout

    def _build_missing_field_error(self, name: str, record: dict[str, Any]) -> ValidationError:
        keys = ", ".join(list(record)[:12]) or "no keys"
        return ValidationError(
            f"`{self._field_map.get(name, name)}` is missing or empty. This record has {keys}.",
            hint=f"Name it with --map {name}=NAME.",
        )


def _get_nested_value(value: Any, path: list[str]) -> Any:
    for step in path:
        value = _parse_structure(value)
        if isinstance(value, list) and re.fullmatch(r"-?\d+", step) and -len(value) <= int(step) < len(value):
            value = value[int(step)]
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value


def _parse_structure(value: Any) -> Any:
    return parse_json_or_text(value) if isinstance(value, str) and value.lstrip().startswith(("{", "[")) else value


def _is_null(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.strip().lower() in _NULL_TEXTS)


def _parse_name(value: Any, field: str) -> str:
    if type(value) is str and len(value) <= _MAX_NAME_LENGTH:
        return value.strip()
    if value is None:
        return ""
    text = to_text(value).strip()
    if isinstance(value, dict | list | bool) or len(text) > _MAX_NAME_LENGTH:
        raise ValidationError(f"`{field}` must be text of at most {_MAX_NAME_LENGTH} characters, or a number.")
    return text


def _parse_number(value: Any, field: str, decimal_mark: str | None) -> float | None:
    if type(value) is float or type(value) is int:
        number = value
    elif _is_null(value):
        return None
    else:
        number = _parse_number_text(value, field, decimal_mark or ".") if isinstance(value, str) else -1
    if not 0 <= number < _MAX_NUMBER:
        raise ValidationError(
            f"`{field}` is {quote_value(value, 60)}.", hint="Write a non-negative number, or omit it."
        )
    return float(number)


def _parse_number_text(text: str, field: str, decimal_mark: str) -> float:
    """Return the number in `text`, or -1. A point or comma that is not a thousands separator is a decimal mark."""
    text = text.strip().removeprefix("$").removesuffix("ms" if field == "latency_ms" else "USD").strip()
    if _GROUPED_NUMBER[decimal_mark].fullmatch(text):
        text = re.sub(rf"[^\d{decimal_mark}]", "", text)
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return -1


def _parse_integer(value: Any, field: str, decimal_mark: str | None) -> int | None:
    if type(value) is int and 0 <= value < _MAX_NUMBER:
        return value
    number = _parse_number(value, field, decimal_mark)
    if number and not number.is_integer():
        raise ValidationError(f"`{field}` is {quote_value(value, 60)}.", hint="Write an integer without separators.")
    return None if number is None else int(number)


def _parse_refused(value: Any) -> bool | None:
    if _is_null(value):
        return None
    word = to_text(value).strip().lower()
    if word not in _TRUE_TEXTS | _FALSE_TEXTS:
        raise ValidationError(f"`refused` is {quote_value(value, 60)}.", hint="Write true or false.")
    return word in _TRUE_TEXTS


def _parse_error(value: Any) -> str | None:
    if not value or _is_null(value):
        return None
    text = to_text(value)
    return None if text.strip().lower() in _FALSE_TEXTS else text


def _parse_metadata(value: Any) -> dict[str, Any]:
    value = _parse_structure(value)
    if isinstance(value, dict):
        return value
    return {} if _is_null(value) else {"metadata": value}


def _parse_tool_calls(value: Any) -> tuple[ToolCall, ...]:
    if not value or _is_null(value):  # An empty list or cell means no calls, and a null means unknown.
        return () if value is not None and to_text(value).strip() in ("", "[]") else UNREPORTED
    value = _parse_structure(value)
    if isinstance(value, str):  # `a, b`, or a list as Python prints it
        if "{" in value:
            raise ValidationError("`tool_calls` is not valid JSON.", hint="Use double quotes, or list only the names.")
        value = [name for part in re.split(r"[,;|\n]", value) if (name := part.strip(" []'\""))]
    return tuple([_parse_tool_call(call) for call in (value if isinstance(value, list) else [value])])


def _parse_tool_call(call: Any) -> ToolCall:
    if isinstance(call, str):
        if name := _parse_name(call, "tool_calls"):
            return ToolCall(name)
    elif isinstance(call, dict):
        function = call["function"] if type(call.get("function")) is dict else call
        if name := _parse_name(function.get("name"), "tool_calls"):
            arguments = (
                function["arguments"] if "arguments" in function else function.get("args", function.get("input"))
            )
            return ToolCall(name, _parse_structure(arguments))
    raise ValidationError('each of `tool_calls` must be a name, or like {"name": "search", "arguments": {}}.')
