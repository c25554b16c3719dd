"""Atomic writes: permissions, symlinks, concurrent writers and killed writers."""

import os
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from goldgate.formats.writing import open_atomic_writer

BLOCKED_WRITER = """
import pathlib, sys
from goldgate.formats.writing import open_atomic_writer
with open_atomic_writer(pathlib.Path(sys.argv[1])) as file:
    file.write(b"from the subprocess")
    print("writing", flush=True)
    sys.stdin.read()
"""


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def write_bytes(path, content):
    with open_atomic_writer(path) as file:
        file.write(content)


def start_blocked_writer(path):
    command = [sys.executable, "-c", BLOCKED_WRITER, path]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout.readline() == b"writing\n"
    return process


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o400, 0o755])
def test_existing_mode_is_kept_and_never_exceeded(tmp_path, mode):
    path = tmp_path / "report.json"
    path.touch()
    path.chmod(mode)
    with open_atomic_writer(path) as file:
        file.write(b"new")
        assert [get_mode(entry) & ~mode for entry in tmp_path.iterdir()] == [0, 0]
    assert (get_mode(path), path.read_bytes()) == (mode, b"new")


@pytest.mark.parametrize("umask", [0o022, 0o077, 0o002])
def test_new_file_follows_the_umask(tmp_path, umask):
    original_umask = os.umask(umask)
    try:
        write_bytes(tmp_path / "new", b"")
    finally:
        os.umask(original_umask)
    assert get_mode(tmp_path / "new") == 0o666 & ~umask


def test_symlink_is_written_through(tmp_path):
    target = tmp_path / ("x" * 255)
    link = tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    write_bytes(link, b"new")
    assert (link.is_symlink(), target.read_bytes(), get_mode(target)) == (True, b"new", 0o600)


def test_named_pipe_is_not_replaced(tmp_path):
    pipe = tmp_path / "pipe.json"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_bytes(pipe, b"new")
        assert (reader.read(), pipe.is_fifo()) == (b"new", True)


def test_concurrent_threads_each_write_a_complete_file(tmp_path):
    path = tmp_path / "report.json"
    barrier = threading.Barrier(8, timeout=30)
    contents = [bytes([index]) * 1000 * (index + 1) for index in range(8)]

    def write_concurrently(content):
        for _ in range(20):
            with open_atomic_writer(path) as file:
                file.write(content)
                barrier.wait()
            assert path.read_bytes() in contents

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write_concurrently, contents))
    assert list(tmp_path.iterdir()) == [path]


def test_next_write_deletes_only_a_killed_writers_temporary_file(tmp_path):
    with start_blocked_writer(tmp_path / "live"), start_blocked_writer(tmp_path / "killed") as killed:
        killed.kill()
        killed.wait()
        write_bytes(tmp_path / "other", b"")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["live", "other"]
    assert (tmp_path / "live").read_bytes() == b"from the subprocess"
