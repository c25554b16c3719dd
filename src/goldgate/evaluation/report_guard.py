"""Invalidates the earlier reports at a command's output paths, so that a failed command leaves no stale pass."""

import shutil
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO, Self

from goldgate.core import file_tracking
from goldgate.core.arguments import to_tuple
from goldgate.core.directories import StrPath, format_path
from goldgate.core.errors import GoldgateError, SuiteError
from goldgate.evaluation.run import Run
from goldgate.formats.writing import open_atomic_writer
from goldgate.reports.exporters.placeholders import is_report, write_placeholder
from goldgate.suites.discovery import find_suites
from goldgate.suites.loader import SuiteSource
from goldgate.suites.output_paths import find_referenced_paths, read_output_paths
from goldgate.suites.sources import Suite, SuiteLike

BASELINE_FILE = "baseline.jsonl"


def _build_overwrite_error(path: Path) -> SuiteError:
    return SuiteError(
        f"{format_path(path)}: this file is an input, and the report would replace it.",
        hint="Choose another output path.",
    )


def get_reference_paths(reference: Run | StrPath | None) -> list[Path]:
    """Return the files that a run or file reference can mean. It may start with `file://` or end in `:LABEL`."""
    path = reference.path if isinstance(reference, Run) else reference
    if not path:
        return []
    name = str(path).removeprefix("file://")
    return [Path(name), Path(name.partition(":")[0])]


class ReportGuard:
    """A context manager around one command. It replaces only files whose content is a report, and never an input.

    `outputs` are invalidated on entry. Without them, the suites' `outputPath` files are invalidated by
    `invalidate_suite_outputs`, or on exit if the command failed before that. `suites` is None for a command that
    loads none. `input_references` are the runs and files that the command reads.
    """

    def __init__(
        self,
        outputs: Any,
        *,
        suites: Sequence[SuiteLike] | None = None,
        input_references: Iterable[Run | StrPath | None] = (),
        env_files: Any = (),
        uses_suite_outputs: bool = True,
    ) -> None:
        self._outputs = [Path(path) for path in to_tuple(outputs)]
        self._suites = suites
        self._env_files = [Path(path) for path in to_tuple(env_files)]
        self._suite_outputs_pending = uses_suite_outputs and not self._outputs
        self._input_paths: set[Path] = set()
        self._originals: dict[Path, BinaryIO] = {}
        self._resources = ExitStack()
        self.recorded_inputs = file_tracking.TrackedFiles()
        self.baseline_path: Path | None = None
        """The file that `record_baseline` writes after the run."""
        self.protect(input_references)

    def __enter__(self) -> Self:
        self._invalidate_unreferenced(self._outputs)
        self.recorded_inputs = self._resources.enter_context(file_tracking.track_files())
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *exception: object) -> None:
        with self._resources:
            if exception_type:
                self.invalidate_suite_outputs()
                self._restore_inputs()

    def set_suites(self, suites: Sequence[SuiteLike]) -> None:
        """Replace the command's suites. A resumed or rescored run takes them from the stored run."""
        self._suites = suites

    def reserve_baseline(self, path: Path) -> None:
        """Protect `path`, which the command writes after the run, and validate it with the other outputs."""
        self.protect([path])
        self.baseline_path = path

    def is_reserved(self, path: Path) -> bool:
        return self.baseline_path is not None and path.resolve() == self.baseline_path.resolve()

    def reject_overwrite(self, outputs: Iterable[Path], input_paths: Iterable[Path]) -> None:
        """Raise `SuiteError` if one of `outputs`, or the reserved baseline, is among `input_paths`."""
        resolved_inputs = {path.resolve() for path in input_paths}
        for path in filter(None, [*outputs, self.baseline_path]):
            if path.resolve() in resolved_inputs:
                raise _build_overwrite_error(path)

    def protect(self, references: Iterable[Run | StrPath | None]) -> None:
        for reference in references:
            self._input_paths.update(path.resolve() for path in get_reference_paths(reference))

    def is_protected(self, path: Path) -> bool:
        """Return whether only a complete run may replace `path`, which is an input or a baseline."""
        return path.resolve() in self._input_paths or (path.name == BASELINE_FILE and path.exists())

    def invalidate_suite_outputs(self, sources: Sequence[SuiteSource] | None = None) -> None:
        for source in sources or ():
            if source.path and source.spec.gate.baseline:
                self.protect([source.path.parent / source.spec.gate.baseline])
        if not self._suite_outputs_pending:
            return
        self._suite_outputs_pending = False
        specs = {source.path: source.spec for source in sources or ()}
        suite_paths = self._find_suite_paths() if sources is None else filter(None, specs)
        self._invalidate_unreferenced(
            [path for suite in suite_paths for path in read_output_paths(suite, specs.get(suite), self._env_files)]
        )

    def invalidate_remaining(self, outputs: Iterable[Path]) -> None:
        """Invalidate `outputs`. Call it after the suites have loaded without reading one of them as an input."""
        self._originals.clear()
        for path in outputs:
            if is_report(path) and not self.is_protected(path):
                write_placeholder(path)

    def _find_suite_paths(self) -> list[Path]:
        paths: list[Path] = []
        if self._suites is None:
            return paths
        names: Sequence[SuiteLike | None] = self._suites or [None]
        for name in names:
            if not isinstance(name, Suite):
                with suppress(GoldgateError, OSError):  # the command itself reports it
                    paths += find_suites(name)
        return paths

    def _invalidate_unreferenced(self, outputs: Iterable[Path]) -> None:
        reports = {path.resolve(): path for path in outputs if is_report(path) and not self.is_protected(path)}
        for suite_path in self._find_suite_paths() if reports else ():
            for referenced in find_referenced_paths(suite_path, reports):
                del reports[referenced]
        for resolved, path in reports.items():
            with suppress(GoldgateError, OSError):  # an unwritable path is reported when the outputs are validated
                self._originals[resolved] = self._resources.enter_context(path.open("rb"))
                write_placeholder(path)

    def _restore_inputs(self) -> None:
        """Restore an invalidated report that turned out to be an input, such as one that a test file references."""
        input_paths = self.recorded_inputs.files | self.recorded_inputs.run_files
        read_paths = sorted(self._originals.keys() & {path.resolve() for path in input_paths})
        for path in read_paths:
            with open_atomic_writer(path) as file:
                shutil.copyfileobj(self._originals[path], file)
        if read_paths:
            raise _build_overwrite_error(read_paths[0]) from None


def invalidate_reports(
    outputs: Any,
    *,
    suites: Sequence[SuiteLike] | None = None,
    input_references: Iterable[Run | StrPath | None] = (),
    uses_suite_outputs: bool = True,
) -> None:
    """Invalidate the reports of a command that loads no suite, or that fails before it can."""
    with ReportGuard(
        outputs, suites=suites, input_references=input_references, uses_suite_outputs=uses_suite_outputs
    ) as guard:
        guard.invalidate_suite_outputs()
