"""Writes to a golden set are atomic and mutually exclusive."""

import itertools
import multiprocessing
import os
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from msgspec.structs import replace

from goldgate import golden_sets
from tests.support.project import NoteRecorder

SOURCE = "id,input,expected\na,qa,old\nb,qb,old\n"
FILE_EVENTS = {"open", "os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.chmod"}


def import_update():
    golden_sets.import_file("renamed.csv", "s")


def import_first_version():
    golden_sets.import_file("source.csv", "new")


def import_with_replace():
    golden_sets.import_file("renamed.csv", "s", replace=True, prefer="file", watcher=NoteRecorder())


def revise_two_files():
    golden_sets.revise("s", [replace(golden, category="x") for golden in golden_sets.read("s")])


def append_record():
    golden_sets.append_records("s", "promoted.jsonl", [{"id": "p", "input": "qp"}], note="promotion")


def run_until_killed(directory, operation, event_number):
    os.chdir(directory)
    counter = itertools.count(1)

    def kill_at_event(event, arguments):
        is_read = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if event in FILE_EVENTS and not is_read and next(counter) == event_number:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.dont_write_bytecode = True
    sys.addaudithook(kill_at_event)
    operation()


def run_process(context, *arguments):
    process = context.Process(target=run_until_killed, args=arguments)
    process.start()
    process.join()
    return process.exitcode


def read_state(directory):
    """Return each set's releases and files, without timestamps."""
    state = {}
    for path in (directory / "goldens").iterdir():
        golden_set = golden_sets.locate_set(str(path))
        if golden_set.files:
            assert golden_set.is_sealed
        state |= {(path.name, release.version): release.goldens for release in golden_set.manifest.versions}
    for path in (directory / "goldens").rglob("*"):
        if path.is_file() and ".transaction" not in path.parts:
            state[path.relative_to(directory)] = re.sub(r"\d{4}-[\d-]+T[\d:]+Z|(hash|seal): .*", "", path.read_text())
    return state


def list_untracked_files(directory):
    command = ["git", "-C", directory, "status", "--porcelain", "--untracked-files=all"]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def process_context():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["goldgate.goldens.operations", "filelock", "pytest", "tests.support.project", "yaml"]
    )
    return context


@pytest.fixture
def imported(project):
    subprocess.run(["git", "init", "--quiet"], check=True)
    golden_sets.import_file(project.write("source.csv", SOURCE), "s")
    golden_sets.revise("s", [replace(golden_sets.read("s")[0], golden_id="added", input="q")])
    project.write("renamed.csv", SOURCE + "c,qc,new\n")
    return project


@pytest.mark.parametrize(
    "operation", [import_update, import_first_version, import_with_replace, revise_two_files, append_record]
)
@pytest.mark.slow
def test_kill_at_each_file_operation_leaves_the_old_or_the_new_set(
    imported, process_context, tmp_path_factory, operation
):
    old_state, states = read_state(imported.directory), []
    for event_number in itertools.count(1):
        directory = Path(shutil.copytree(imported.directory, tmp_path_factory.mktemp("kill") / "project"))
        exit_code = run_process(process_context, directory, operation, event_number)
        assert not re.search(r"transaction|lock|journal|\.part", list_untracked_files(directory))
        states.append(read_state(directory))
        if exit_code == 0:
            break
        assert exit_code == -signal.SIGKILL
    assert states[0] == old_state != states[-1]
    assert all(state in (old_state, states[-1]) for state in states)


def kill_before_manifest(directory):
    def kill_at_rename(event, arguments):
        if event == "os.rename" and str(arguments[1]).endswith("set.yaml"):
            os.kill(os.getpid(), signal.SIGKILL)

    os.chdir(directory)
    sys.addaudithook(kill_at_rename)
    revise_two_files()


def test_recovery_keeps_a_file_edited_after_the_kill(imported, process_context):
    process = process_context.Process(target=kill_before_manifest, args=[imported.directory])
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    imported.write("goldens/s/source.csv", SOURCE.replace("qa,old", "qa,by hand"))
    assert golden_sets.diff("s").changed == {"a": {"expected_output": ("old", "by hand")}}


def add_golden(directory, index):
    name = str(directory / "goldens/s")
    golden_sets.revise(name, [replace(golden_sets.read(name)[0], golden_id=f"g{index}", input=f"q{index}")])
    assert not golden_sets.diff(name)


def test_concurrent_threads_and_processes_lose_no_write(imported, process_context):
    processes = [process_context.Process(target=add_golden, args=[imported.directory, index]) for index in range(4)]
    for process in processes:
        process.start()
    with ThreadPoolExecutor(8) as executor:
        list(executor.map(add_golden, [imported.directory] * 8, range(4, 12)))
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 4
    assert [release.goldens for release in golden_sets.open_set("s").manifest.versions] == list(range(2, 16))
    golden_sets.check("s")


@pytest.mark.slow
def test_concurrent_dashboard_forms_save_exactly_one_edit(imported, site):
    revision = re.search(r'name="seen" value="(\w+)"', site.get_page("/goldens/s/case?id=a"))[1]
    form = {"seen": revision, "input": "qa", "input_kind": "text", "is_active": "on"}

    def submit_form(index):
        return site.send_request("/goldens/s/case?id=a", form | {"expected_output": f"edit {index}"}).status

    with ThreadPoolExecutor(4) as executor:
        statuses = list(executor.map(submit_form, range(4)))
    assert sorted(statuses) == [303, 400, 400, 400]
    assert golden_sets.history("s", "a")[-1].expected_output == f"edit {statuses.index(303)}"


def test_write_preserves_the_file_mode(imported):
    path = imported.directory / "goldens/s/source.csv"
    path.chmod(0o600)
    revise_two_files()
    assert path.stat().st_mode & 0o777 == 0o600
