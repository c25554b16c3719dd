"""Multi-string search over a growing set, and replacement of spans."""

import re
from collections.abc import Iterable, Iterator

MIN_LENGTH = 6
_MAX_DIRECT_SEARCHES = 48
_MIN_TRUNCATED_LENGTH = 12
_MAX_TRUNCATED_LENGTH = 500
_ELLIPSIS = "…"


class SubstringIndex:
    """Search time is linear in the text and does not depend on the number of strings.

    One thread may add strings while others search.
    """

    def __init__(self) -> None:
        self._strings: set[str] = set()
        self._first_strings: tuple[str, ...] = ()
        self._lengths_by_prefix: dict[str, tuple[int, ...]] = {}
        self._long_prefixes: set[str] = set()
        self._prefix_characters: frozenset[str] = frozenset()

    def __len__(self) -> int:
        return len(self._strings)

    def __contains__(self, string: str) -> bool:
        return string in self._strings

    def add(self, string: str) -> None:
        """Add `string`, which must have at least `MIN_LENGTH` characters."""
        if string in self._strings:
            return
        prefix = string[:MIN_LENGTH]
        lengths = self._lengths_by_prefix.get(prefix, ())
        if len(string) not in lengths:
            self._lengths_by_prefix[prefix] = (*lengths, len(string))
        if not self._prefix_characters.issuperset(prefix):
            self._prefix_characters = self._prefix_characters.union(prefix)
        if len(self._first_strings) < _MAX_DIRECT_SEARCHES:
            self._first_strings += (string,)
        self._long_prefixes.add(string[:_MIN_TRUNCATED_LENGTH])
        self._strings.add(string)

    def find_spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield the start and end index of each occurrence, including those that `truncate_text` truncated."""
        if len(self._strings) > _MAX_DIRECT_SEARCHES:
            yield from self._find_by_prefix(text)
        else:
            for string in self._first_strings:
                start = text.find(string)
                while start >= 0:
                    yield start, start + len(string)
                    start = text.find(string, start + len(string))
        if self._strings and _ELLIPSIS in text:
            yield from self._find_truncated(text)

    def _find_by_prefix(self, text: str) -> Iterator[tuple[int, int]]:
        characters = re.escape("".join(self._prefix_characters))
        for run in re.finditer(f"[{characters}]{{{MIN_LENGTH},}}", text):
            for start in range(run.start(), run.end() - MIN_LENGTH + 1):
                for length in self._lengths_by_prefix.get(text[start : start + MIN_LENGTH], ()):
                    if text[start : start + length] in self._strings:
                        yield start, start + length

    def _find_truncated(self, text: str) -> Iterator[tuple[int, int]]:
        end = -1
        for segment in text.split(_ELLIPSIS)[:-1]:
            end += len(segment) + 1
            last_word = segment[-_MAX_TRUNCATED_LENGTH:].rpartition(" ")[2]
            for start in range(end - len(last_word), end - _MIN_TRUNCATED_LENGTH + 1):
                if text[start : start + _MIN_TRUNCATED_LENGTH] in self._long_prefixes:
                    yield start, end
                    break


def replace_spans(text: str, spans: Iterable[tuple[int, int]], replacement: str) -> str:
    """Return `text` with `replacement` in place of each span. Overlapping spans are merged."""
    pieces = []
    previous_end = 0
    for start, end in sorted(spans):
        if start >= previous_end:
            pieces += [text[previous_end:start], replacement]
        previous_end = max(previous_end, end)
    return "".join([*pieces, text[previous_end:]])
