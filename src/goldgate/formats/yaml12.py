"""YAML 1.2 values on top of libyaml's event parser.

PyYAML's own loader follows YAML 1.1, in which `no`, `010` and `12:30` are False, 8 and 750. Building from
events also lets a long list stream, rejects duplicate keys, and bounds nesting and alias expansion.
"""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import yaml
from yaml import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent, SequenceStartEvent

from goldgate.core.errors import ErrorLocation, KeyPath, SuiteError, ValidationError
from goldgate.core.values import MAX_DEPTH
from goldgate.formats.text import MAX_DOCUMENT_BYTES, open_text_file, reject_oversized_file

_MAX_EXPANSION_FACTOR = 100
_BASE_EXPANSION_SIZE = 10 * 2**20
VALUE_SIZE = 8
"""The size that each value adds to a document, in addition to the length of its text."""
_EXPANSION_LIMITS = f"{_MAX_EXPANSION_FACTOR} times its size, {MAX_DOCUMENT_BYTES >> 20} MB or {MAX_DEPTH} levels"

_DEPTH_MESSAGE = f"nested more than {MAX_DEPTH} levels deep."
_DEPTH_HINT = "Flatten it."
_KEYWORD_VALUES: dict[str, Any] = {"": None, "~": None} | {
    spelling: value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spelling in (word, word.title(), word.upper())
}
_NUMBER = re.compile(
    r"(?P<decimal>[-+]?[0-9]{1,300})|(?P<prefixed>0o[0-7]{1,300}|0x[0-9a-fA-F]{1,300})"
    r"|[-+]?(?:\.[0-9]+|[0-9]{1,300}(?:\.[0-9]*)?)(?:[eE][-+]?(?P<exponent>[0-9]+))?"
)
_CORE_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map")}


def compute_expansion_limit(source_size: int) -> int:
    """Return how much aliases or `$ref` may add to a document of `source_size` characters."""
    return _BASE_EXPANSION_SIZE + _MAX_EXPANSION_FACTOR * source_size


class _StructureError(ValidationError):
    """Well-formed YAML that is unsupported or exceeds a limit, at the line of `event`."""

    def __init__(self, event: Any, message: str, *, hint: str) -> None:
        super().__init__(message, hint=hint)
        self.line: int = event.start_mark.line + 1


class _Anchor(NamedTuple):
    value: Any
    size: int
    height: int
    top_level_key: str


class _ValueBuilder:
    """Builds Python values from parser events, and tracks their size and depth."""

    def __init__(self, source: TextIO | str, *, legacy_numbers: bool = False) -> None:
        self._legacy_numbers = legacy_numbers
        self.next_event: Any = yaml.CSafeLoader(source).get_event
        self.anchored_keys: set[str] = set()  # top-level keys under which an anchor is defined
        self.aliased_keys: set[str] = set()  # top-level keys whose anchors are used
        self.alias_size = 0  # the size that aliases have added to the values that are in memory together
        self._anchors: dict[str, _Anchor] = {}
        self._top_level_key = ""
        self._size = 0
        self._max_depth = 0

    def start_document(self) -> Any:
        """Return the first event of the document's content, or None for an empty file."""
        self.next_event()
        return self.next_event() if isinstance(self.next_event(), yaml.DocumentStartEvent) else None

    def finish_document(self) -> None:
        """Consume the rest of the stream, which may hold only empty documents."""
        self.next_event()
        while isinstance(self.next_event(), yaml.DocumentStartEvent):
            event = self.next_event()
            if self.build_value(event) is not None:
                raise _StructureError(
                    event, "a second YAML document starts here.", hint="Remove the `---` line above it."
                )
            self.next_event()

    def build_document(self) -> Any:
        event = self.start_document()
        if event is None:
            return None
        value = self.build_value(event)
        self.finish_document()
        return value

    def iter_child_events(self) -> Iterator[Any]:
        """Yield the first event of each entry in the open collection. The caller consumes the entry."""
        while type(event := self.next_event()) not in (MappingEndEvent, SequenceEndEvent):
            yield event

    def build_value(self, event: Any, depth: int = 0) -> Any:
        """Consume the node that starts with `event`, and return its value."""
        event_type = type(event)
        if event_type is AliasEvent:
            return self._resolve_alias(event, depth)
        if event.tag and event.tag != "!" and event.tag not in _CORE_TAGS:
            raise _StructureError(event, f"the tag `{event.tag}` is not supported.", hint="Put the value in quotes.")
        if depth > MAX_DEPTH:
            raise _StructureError(event, _DEPTH_MESSAGE, hint=_DEPTH_HINT)
        previous_size = self._size
        previous_max_depth = self._max_depth
        previous_alias_size = self.alias_size
        self._max_depth = depth
        self._size += VALUE_SIZE
        value: Any
        if event_type is ScalarEvent:
            self._size += len(event.value)
            is_typed = event.implicit[0] or (event.tag and not event.tag.endswith(("str", "!")))
            value = _parse_scalar(event.value, legacy_numbers=self._legacy_numbers) if is_typed else event.value
        elif event_type is SequenceStartEvent:
            value = []
            while type(item_event := self.next_event()) is not SequenceEndEvent:
                value.append(self.build_value(item_event, depth + 1))
        else:
            value = self._build_mapping(depth)
        if event.anchor:
            if self.alias_size - previous_alias_size > _BASE_EXPANSION_SIZE:  # nested aliases grow exponentially
                raise _StructureError(
                    event,
                    f"aliases add over {_BASE_EXPANSION_SIZE >> 20} MB to `&{event.anchor}`.",
                    hint="Remove the nested aliases.",
                )
            size = self._size - previous_size
            self._anchors[event.anchor] = _Anchor(value, size, self._max_depth - depth, self._top_level_key)
            self.anchored_keys.add(self._top_level_key)
        if previous_max_depth > self._max_depth:
            self._max_depth = previous_max_depth
        return value

    def _build_mapping(self, depth: int) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        merged_entries: dict[str, Any] = {}
        while type(event := self.next_event()) is not MappingEndEvent:
            if type(event) is not ScalarEvent:
                raise _StructureError(
                    event, "a key must be plain text.", hint="If this is a {{ template }}, put it in quotes."
                )
            key = event.value
            if depth == 0:
                self._top_level_key = key
            value = self.build_value(self.next_event(), depth + 1)
            if key == "<<" and event.implicit[0]:
                for base in value if isinstance(value, list) else [value]:
                    if not isinstance(base, dict):
                        raise _StructureError(event, "`<<` merges mappings only.", hint="Set it to a mapping.")
                    merged_entries = base | merged_entries
            elif key in entries:
                raise _StructureError(
                    event, f"the key `{key}` appears twice, which would drop the first.", hint="Merge the two."
                )
            else:
                entries[key] = value
        return merged_entries | entries if merged_entries else entries

    def _resolve_alias(self, event: Any, depth: int) -> Any:
        anchor = self._anchors.get(event.anchor)
        if anchor is None:
            raise _StructureError(
                event, f"`*{event.anchor}` has no anchor above it.", hint=f"Define `&{event.anchor}`, or use quotes."
            )
        self.aliased_keys.add(anchor.top_level_key)
        self._size += anchor.size
        self.alias_size += anchor.size
        self._max_depth = max(self._max_depth, depth + anchor.height)
        if (
            self._size > compute_expansion_limit(event.start_mark.index)
            or self.alias_size > MAX_DOCUMENT_BYTES
            or self._max_depth > MAX_DEPTH
        ):
            raise _StructureError(
                event, f"aliases expand this file past {_EXPANSION_LIMITS}.", hint="Move shared text to `defaultTest`."
            )
        return anchor.value


def _parse_scalar(text: str, *, legacy_numbers: bool) -> Any:
    if text in _KEYWORD_VALUES:
        return _KEYWORD_VALUES[text]
    number = _NUMBER.fullmatch(text)
    if number is None:
        return text
    if number["decimal"] or number["prefixed"]:
        return int(text, 10 if number["decimal"] else 0)
    value = float(text)
    if len(number["exponent"] or "") > 2 and (legacy_numbers or value == 0 or math.isinf(value)):
        return text  # outside the range of a float, such as the hash 12e4567
    return value


@contextmanager
def _open_builder(path: Path, *, legacy_numbers: bool = False) -> Iterator[_ValueBuilder]:
    """Open `path` for parsing. A parse error becomes a `SuiteError` with its line."""
    reject_oversized_file(path)
    try:
        with open_text_file(path) as file:
            yield _ValueBuilder(file, legacy_numbers=legacy_numbers)
    except _StructureError as error:
        raise SuiteError.from_error(error, ErrorLocation(path, error.line)) from None
    except yaml.MarkedYAMLError as error:
        location = ErrorLocation(path, error.problem_mark.line + 1 if error.problem_mark else None)
        if "nesting depth" in str(error.problem):
            raise SuiteError(_DEPTH_MESSAGE, hint=_DEPTH_HINT, location=location) from None
        hint = "Indent with spaces, and quote text that holds `: ` or starts with `{`, `[`, `*`, `%` or `@`."
        if "cannot start any token" in str(error.problem):
            hint = "Indent with spaces, not tabs, remove any code fence, and quote text that starts with `%` or `@`."
        raise SuiteError(f"not valid YAML: {error.problem}.", hint=hint, location=location) from None
    except yaml.YAMLError as error:
        problem = " ".join(str(error).split())
        raise SuiteError(f"not valid YAML: {problem}.", hint="Remove it.", location=ErrorLocation(path)) from None


def read_with_anchors(path: Path) -> tuple[Any, set[str], set[str]]:
    """Return the document, the top-level keys that define anchors, and those whose anchors are used."""
    with _open_builder(path) as builder:
        return builder.build_document(), builder.anchored_keys, builder.aliased_keys


def parse_yaml(text: str) -> Any:
    """Parse `text` as one document. Raises `ValidationError`."""
    try:
        return _ValueBuilder(text).build_document()
    except _StructureError as error:
        raise ValidationError(f"not valid YAML or JSON: {error.message}", hint=error.hint) from None
    except yaml.YAMLError as error:
        raise ValidationError(f"not valid YAML or JSON: {getattr(error, 'problem', error)}.") from None


def iter_items(path: Path, *, legacy_numbers: bool = False) -> Iterator[tuple[KeyPath, Any]]:
    """Yield each item of a top-level list with its key path. Any other document is yielded as one item.

    With `legacy_numbers`, a number whose exponent has over two digits is text, as in golden sets of format 1.
    """
    with _open_builder(path, legacy_numbers=legacy_numbers) as builder:
        event = builder.start_document()
        if event is None:
            return
        if type(event) is SequenceStartEvent:
            for index, item_event in enumerate(builder.iter_child_events()):
                yield (index,), builder.build_value(item_event, 1)
                builder.alias_size = 0
        else:
            value = builder.build_value(event)
            if value is not None:
                yield (), value
        builder.finish_document()


def find_line_number(path: Path, key_path: KeyPath) -> int | None:
    """Return the line of the value at `key_path` in a YAML or JSON file, or of its nearest ancestor in the file."""
    line_number = None
    with suppress(SuiteError), _open_builder(path) as builder:
        event = builder.start_document()
        for key in key_path:
            if type(event) not in (MappingStartEvent, SequenceStartEvent):
                break
            is_mapping = type(event) is MappingStartEvent
            for index, child_event in enumerate(builder.iter_child_events()):
                event = builder.next_event() if is_mapping else child_event
                if key == (child_event.value if is_mapping else index):
                    line_number = child_event.start_mark.line + 1
                    break
                builder.build_value(event, 1)
                builder.alias_size = 0
            else:
                break
    return line_number
