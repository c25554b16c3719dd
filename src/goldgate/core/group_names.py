"""Normalization and ordering of category and difficulty names."""

import re
import unicodedata
from collections.abc import Sequence

DIFFICULTIES = ("easy", "medium", "hard", "edge_case")
UNLABELLED = "(none)"


def normalize_name(name: str) -> str:
    """Return `name` without case or separators, so that `Expected Output` equals `expected_output`."""
    return re.sub(r"(?<=[^\W_])[\s_-]+(?=[^\W_])", "", name.strip()).casefold()


def get_group_sort_key(name: str) -> tuple[int, bool, str]:
    """Return a sort key: difficulties from easy to hard, then other names, then `UNLABELLED`."""
    return DIFFICULTIES.index(name) if name in DIFFICULTIES else len(DIFFICULTIES), name == UNLABELLED, name


class GroupNames:
    """Maps labels that differ only in letter case, spacing, a full stop or Unicode form to the first spelling."""

    def __init__(self, known: Sequence[str] = ()) -> None:
        self._names_by_key = {normalize_name(label): label for label in known}
        self._names_by_label: dict[str | None, str | None] = {None: None}

    @property
    def names(self) -> list[str]:
        return list(filter(None, self._names_by_key.values()))

    def __call__(self, label: str | None) -> str | None:
        if label not in self._names_by_label and label is not None:
            display_name = " ".join(unicodedata.normalize("NFC", label).split())
            key = normalize_name(unicodedata.normalize("NFKC", display_name).rstrip("."))
            self._names_by_label[label] = self._names_by_key.setdefault(key, display_name) or None
        return self._names_by_label[label]
