"""Killed runs, shared stores, full disks and store formats."""

import json
import resource
import signal
import sqlite3
import threading
from collections import Counter
from contextlib import closing

import pytest

import goldgate
from goldgate.results.store import schema
from tests.support.project import (
    get_statuses,
    is_alive,
    make_cases,
    make_chat_response,
    make_numbered_cases,
    wait_until,
)


def count_stored_trials(project, where="1"):
    try:
        return project.sql(f"SELECT count(*) FROM trials WHERE {where}")[0][0]
    except sqlite3.OperationalError:
        return 0


@pytest.fixture
def unblock_server(server):
    """Return an event. The server responds to 30 requests, and blocks the rest until the event is set."""
    event = threading.Event()
    server.script = [server.reply] * 30
    server.reply = lambda request: event.wait(60) and make_chat_response(request.prompt)
    yield event
    event.set()


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_resume_repeats_only_in_flight_calls(project, server, unblock_server, signal_number):
    project.write_suite(providers=[server.model()], tests=make_numbered_cases(60))
    process = project.start("run", "-j", 4, "--no-cache", "-o", "out.json")
    wait_until(lambda: len(server.requests) == 34 and count_stored_trials(project, "status IS NOT NULL") == 30)
    assert goldgate.load().info.status == "running"
    assert "still running" in project.get_run_error(resume=True)
    process.send_signal(signal_number)
    stdout, _ = process.communicate()
    if signal_number != signal.SIGKILL:
        assert (process.returncode, "NO VERDICT" in stdout, "--resume" in stdout) == (130, True, True)
        assert json.loads((project.directory / "out.json").read_text())["results"]["stats"]["errors"] == 30
    interrupted_run = goldgate.load()
    assert (interrupted_run.passed, interrupted_run.info.stop_kind, interrupted_run.pass_rate) == (
        False,
        "interrupted",
        0.5,
    )

    unblock_server.set()
    assert project.run_cli("run", "--resume").returncode == 0
    assert Counter(Counter(request.prompt for request in server.requests).values()) == {1: 56, 2: 4}
    assert [(run.id, run.summary.overall.passed) for run in goldgate.runs()] == [(interrupted_run.id, 60)]


def test_output_is_stored_before_it_is_scored(project):
    project.write("app.py", "def call_api(prompt):\n    print(1, file=open('calls', 'a'))\n    return 'a'")
    project.write(
        "check.py", "import os, time\ndef get_assert(output):\n    return os.path.exists('go') or time.sleep(60)"
    )
    project.write_suite(
        providers=["file://app.py"],
        tests=make_numbered_cases(3),
        checks=[{"type": "python", "value": "file://check.py"}],
    )
    process = project.start("run")
    wait_until(lambda: count_stored_trials(project) == 3)
    process.kill()
    process.communicate()
    project.write("go", "")
    assert project.run(resume=True).passed
    assert (project.directory / "calls").read_text() == "1\n" * 3


def test_workers_exit_when_the_run_is_killed(project):
    project.write(
        "app.py", "import os, time\ndef call_api(prompt):\n    os.symlink(str(os.getpid()), 'pid')\n    time.sleep(60)"
    )
    project.write_suite(providers=["file://app.py"])
    process = project.start("run")
    wait_until((project.directory / "pid").is_symlink)
    process.kill()
    process.communicate()
    wait_until(lambda: not is_alive(int((project.directory / "pid").readlink().name)))


@pytest.mark.parametrize(
    "change", [{"tests": make_cases("b")}, {"prompts": ["new {{text}}"]}, {"checks": [{"type": "is-json"}]}]
)
def test_changed_suite_is_not_resumed(project, server, change):
    project.write_suite(providers=[server.model(cost=1)])
    project.run(max_cost=0)
    project.write_suite(providers=[server.model(cost=1)], **change)
    assert "cannot mix two versions" in project.get_run_error(resume=True)


def test_resumed_run_keeps_its_repeats_and_filters(project, server):
    project.write_suite(providers=[server.model(cost=1)], tests=make_numbered_cases(5))
    project.run(max_cost=0, repeat=2, select=goldgate.Selection(first=3))
    assert get_statuses(project.run(resume=True).results()) == ["passed"] * 6


@pytest.mark.slow
def test_concurrent_runs_share_a_new_store(project, server):
    project.write_suite(providers=[server.model()], tests=make_numbered_cases(300))
    processes = [project.start("run", "--tag", f"t{number}") for number in range(4)]
    assert [(process.communicate()[1], process.returncode)[1] for process in processes] == [0] * 4
    assert [run.summary.overall.passed for run in goldgate.runs()] == [300] * 4


@pytest.mark.slow
def test_full_disk_is_reported_and_leaves_the_store_intact(project):
    project.run_results()
    project.write_suite(prompts=["{{text}}" + "x" * 5000], tests=make_numbered_cases(1000))

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, 2**21))

    completed = project.run_cli("run", preexec_fn=limit_file_size)
    assert (completed.returncode, "The disk is full" in completed.stderr, "Traceback" in completed.stderr) == (
        1,
        True,
        False,
    )
    assert project.sql("PRAGMA integrity_check") == [("ok",)]
    assert [run.summary.verdict for run in goldgate.runs()] == ["incomplete", "passed"]
    assert project.run(resume=True).summary.overall.passed == 1000


class TestFormat:
    def test_newer_format_is_rejected(self, project):
        project.run_results()
        project.sql("PRAGMA user_version = 99")
        assert "Upgrade Goldgate" in project.get_run_error()

    def test_corrupt_store_is_reported(self, project):
        project.write(".goldgate/goldgate.db", "not a database, and long enough to have a header" * 9)
        assert "The file is damaged" in project.get_suite_error()

    @pytest.mark.parametrize(("last_statement", "version"), [("UPDATE runs SET added = 1", 1), ("not SQL", 0)])
    def test_migration_is_atomic(self, project, last_statement, version):
        project.run_results()
        with closing(sqlite3.connect(".goldgate/goldgate.db", isolation_level=None)) as db:
            try:
                schema.apply_migrations(
                    db, "store", [*schema.MIGRATIONS, ["ALTER TABLE runs ADD COLUMN added", last_statement]]
                )
            except sqlite3.OperationalError:
                assert goldgate.load().passed
        assert project.sql("PRAGMA user_version") == [(len(schema.MIGRATIONS) + version,)]
        assert len(project.sql("SELECT * FROM pragma_table_info('runs') WHERE name = 'added'")) == version
