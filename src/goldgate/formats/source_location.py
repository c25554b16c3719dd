"""The location of a value in a source file."""

from pathlib import Path
from types import TracebackType

from msgspec import Struct

from goldgate.core.errors import ErrorLocation, KeyPath, SuiteError, ValidationError
from goldgate.formats.yaml12 import find_line_number


class SourceLocation(Struct, frozen=True):
    """A file with a line number, or with a key path whose line is looked up only when an error needs it.

    As a context manager it converts a `ValidationError` to a `SuiteError` at this location.
    """

    file: Path | None
    path: KeyPath = ()
    line: int | None = None

    def join(self, *path: str | int) -> SourceLocation:
        return SourceLocation(self.file, self.path + path, self.line)

    def resolve(self) -> ErrorLocation:
        """Return the file and line. The line is looked up from the key path unless it is already known."""
        line = self.line
        if not line and self.file and self.path:
            line = find_line_number(self.file, self.path)
        return ErrorLocation(self.file, line, self.path)

    def build_error(self, problem: str | ValidationError, *, hint: str | None = None) -> SuiteError:
        """Return a `SuiteError` at this location. `hint` applies to a `problem` that is a string."""
        if isinstance(problem, ValidationError):
            return SuiteError.from_error(problem, self.join(*problem.path).resolve())
        return SuiteError(problem, hint=hint, location=self.resolve())

    def __str__(self) -> str:
        return str(self.resolve())

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, ValidationError):
            raise self.build_error(error) from None
