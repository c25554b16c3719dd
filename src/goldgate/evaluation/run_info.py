"""Builds the `RunInfo` of a new run."""

import secrets
import subprocess
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from goldgate.core import VERSION
from goldgate.core.records import RunInfo
from goldgate.evaluation.planning import RunPlan


def build_run_info(plan: RunPlan) -> RunInfo:
    """Return the record of a new run of `plan`, with a new id. A rescore inherits the original's commit and filters."""
    options = plan.options
    suite_path = plan.suites[0].info.path
    commit, is_dirty = _read_git_state(Path(suite_path).parent if suite_path else Path.cwd())
    info = RunInfo(
        id=secrets.token_hex(6),
        created=datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        status="running",
        suites=tuple(suite.info for suite in plan.suites),
        variants=tuple(variant for suite in plan.suites for variant in suite.list_variants()),
        goldgate_version=VERSION,
        commit=commit,
        dirty=is_dirty,
        tags=options.tags,
        selection=options.select,
        overrides=options.overrides,
        required_pass_rate=plan.required_pass_rate,
        max_cost=options.max_cost,
        concurrency=options.concurrency,
        cache=options.cache,
    )
    if plan.rescore_input is None:
        return info
    original = plan.rescore_input.run.info
    return replace(
        info, rescored_from=original.id, selection=original.selection, commit=original.commit, dirty=original.dirty
    )


def _read_git_state(directory: Path) -> tuple[str | None, bool]:
    """Return the commit of `directory`, and whether a tracked file has uncommitted changes."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    try:
        lines = subprocess.run(command, cwd=directory, capture_output=True, timeout=5, check=True).stdout.splitlines()
    except OSError, subprocess.SubprocessError:
        return None, False
    commit = lines[0].split()[-1].decode()
    if commit == "(initial)":
        return None, False
    return commit, any(not line.startswith(b"#") for line in lines)
