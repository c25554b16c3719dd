"""Exception types, by scope: a command, a run, one trial or one score."""

import difflib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from goldgate.core.directories import format_path
from goldgate.core.records import FailureKind, Output, StopKind

type KeyPath = tuple[str | int, ...]


@dataclass(frozen=True, slots=True)
class ErrorLocation:
    """The file and line that an error refers to.

    `file` is None for a suite that was built in Python, where `key_path` identifies the value.
    """

    file: Path | None
    line: int | None = None
    key_path: KeyPath = ()

    def __str__(self) -> str:
        if self.file is None:
            return "suite" + "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.key_path)
        return f"{format_path(self.file)}:{self.line}" if self.line else format_path(self.file)


def _append_hint(message: str, hint: str | None) -> str:
    return f"{message} {hint}" if hint else message


class GoldgateError(Exception):
    """An error that the user can correct. It prints as `location: message hint`.

    `message` states the problem, `hint` states the fix, and `location` is the file and line, if there is one.
    """

    def __init__(self, message: str, *, hint: str | None = None, location: ErrorLocation | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.location = location

    @classmethod
    def from_error(
        cls, error: GoldgateError | ValidationError | RunStoppedError, location: ErrorLocation | None = None
    ) -> Self:
        """Return an error of this class with the message and hint of `error`, and its location if it has one."""
        if isinstance(error, GoldgateError):
            location = error.location or location
        return cls(error.message, hint=error.hint, location=location)

    def map_text(self, transform: Callable[[str], str]) -> Self:
        """Return a copy whose message and hint have passed through `transform`."""
        return type(self)(transform(self.message), hint=self.hint and transform(self.hint), location=self.location)

    def __str__(self) -> str:
        text = _append_hint(self.message, self.hint)
        return f"{self.location}: {text}" if self.location else text


class SuiteError(GoldgateError):
    """A suite, a file that it references or an option is invalid. No target has been called."""


class StoreError(GoldgateError):
    """The store cannot be read or written, or does not contain the requested run."""


class RunNotFoundError(StoreError):
    """No stored run matches the reference."""


class ValidationError(Exception):
    """An invalid value whose file is unknown to the code that raises. `SourceLocation` converts it to a `SuiteError`.

    `path` holds the keys from the value being validated down to the invalid one.
    """

    def __init__(self, message: str, *path: str | int, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.path: KeyPath = path

    def prepend_path(self, *path: str | int) -> ValidationError:
        """Return a copy with `path` prepended to its key path."""
        return ValidationError(self.message, *path, *self.path, hint=self.hint)

    def __str__(self) -> str:
        return _append_hint(self.message, self.hint)


class TargetError(Exception):
    """The target returned no usable output. It affects one trial.

    `output` holds any partial output, so that its tokens and cost are still counted.
    """

    def __init__(self, message: str, kind: FailureKind = "error", output: Output | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.output = output


class ScorerError(Exception):
    """A check could not produce a verdict. It affects one score."""


class MissingInputError(ScorerError):
    """The quantity that a check measures, such as a cost, does not exist for this trial."""


class RunStoppedError(Exception):
    """Further calls would fail or exceed the cost limit. The run stops and can be resumed."""

    def __init__(self, message: str, kind: StopKind, *, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.kind = kind

    def __str__(self) -> str:
        return _append_hint(self.message, self.hint)


def find_closest_match(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the choice most similar to `word`, ignoring case, or None if no similarity reaches `cutoff`."""
    choices_by_casefold = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(word.casefold(), choices_by_casefold, n=1, cutoff=cutoff)
    return choices_by_casefold[matches[0]] if matches else None


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return a hint that suggests the choice closest to `word`, or lists `choices` if none is close."""
    names = sorted(choices)
    if match := find_closest_match(word, names):
        return f"Did you mean `{match}`?"
    return f"Choose from: {', '.join(names[:40])}." if names else "There is nothing to choose from."


def describe_exception(error: BaseException) -> str:
    """Return the type and message of `error`, as in the last line of a traceback."""
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
