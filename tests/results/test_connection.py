"""The shared SQLite opener and the run lock."""

import stat
import subprocess
import sys
from contextlib import closing

import pytest

from goldgate.core.errors import StoreError
from goldgate.results.store.connection import open_database
from goldgate.results.store.file_lock import RunLock

MIGRATIONS = [["CREATE TABLE items (name TEXT)"]]
FORKING_HOLDER = """
import os, pathlib, sys
from goldgate.results.store.file_lock import RunLock
lock = RunLock(pathlib.Path(sys.argv[1]), "run")
assert lock.acquire()
if os.fork() == 0:
    print("forked", flush=True)
sys.stdin.read()
"""


def test_open_database_creates_migrates_and_configures(tmp_path):
    path = tmp_path / "home/test.db"
    with closing(open_database(path, MIGRATIONS, page_size=4096, pragmas=["secure_delete = ON"])) as db:
        values = [db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("user_version", "page_size", "secure_delete")]
    assert values == [1, 4096, 1]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert (path.parent / ".gitignore").read_text() == "*\n"
    with pytest.raises(StoreError, match="has format 1"):
        open_database(path, [])


def test_open_database_without_create_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(open_database(tmp_path / "home/test.db", MIGRATIONS, create=False)) as db:
        assert db.execute("SELECT * FROM items").fetchall() == []
    assert list(tmp_path.iterdir()) == []


def test_run_lock_is_exclusive_until_released(tmp_path):
    first = RunLock(tmp_path, "run")
    second = RunLock(tmp_path, "run")
    assert not second.is_held()
    assert first.acquire()
    assert (second.is_held(), second.acquire(timeout=0.03), second.is_acquired) == (True, False, False)
    first.release()
    assert (second.is_held(), second.acquire(), second.is_acquired) == (False, True, True)
    second.release(delete_file=True)
    assert list(tmp_path.iterdir()) == []


def test_forked_child_does_not_keep_the_lock_of_a_killed_process(tmp_path):
    command = [sys.executable, "-c", FORKING_HOLDER, str(tmp_path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "forked\n"
        assert RunLock(tmp_path, "run").is_held()
        process.kill()
        process.wait()
        assert not RunLock(tmp_path, "run").is_held()
