"""Expired cache rows, orphaned temporary directories and stale lock files are deleted. Live ones are not."""

import pytest

from tests.support.project import make_cases, wait_until

BLOCKING_PROVIDER = """
import pathlib, time
def call_api(prompt, options, context):
    pathlib.Path("started").touch()
    while not pathlib.Path("finish").exists():
        time.sleep(0.01)
    return {"output": prompt}
"""


def count_cache_rows(project):
    return project.sql("SELECT count(*) FROM cache")[0][0]


def age_cache(project, days):
    project.sql(f"UPDATE cache SET created = created - {days} * 86400")


def test_run_deletes_every_expired_cache_row(project, server):
    project.write_suite(providers=[server.model()], tests=make_cases("a", "b"))
    project.run()
    numbers = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2500)"
    project.sql(f"INSERT INTO cache {numbers} SELECT randomblob(16), 0, '' FROM n")
    age_cache(project, 13)
    assert project.run().summary.spend.cached == 2
    assert count_cache_rows(project) == 2


@pytest.mark.parametrize(("ttl_days", "age_days"), [(30, 20), (1, 5)])
def test_cache_rows_within_another_suites_ttl_are_kept(project, server, ttl_days, age_days):
    project.write_suite(providers=[server.model()], env={"PROMPTFOO_CACHE_TTL": ttl_days * 86400})
    project.run()
    age_cache(project, age_days)
    for env in ({"PROMPTFOO_CACHE_TTL": 60}, None):
        project.write_suite(env=env)
        project.run()
        assert count_cache_rows(project) == 1
    age_cache(project, 15)
    project.run()
    assert count_cache_rows(project) == 0


@pytest.mark.parametrize(("command_line", "lock_count"), [("gate", 1), ("run --no-write", 0)])
@pytest.mark.slow
def test_next_run_deletes_only_the_files_of_a_killed_process(project, monkeypatch, command_line, lock_count):
    temporary_root = project.write("tmp/goldgate-notes/user.txt", "unrelated").parent.parent
    project.write("app.py", BLOCKING_PROVIDER)
    project.write_suite()
    project.run(outputs="baseline.jsonl")
    project.write_suite(providers=["file://app.py"])
    monkeypatch.setenv("TMPDIR", str(temporary_root))

    def count_leftovers():
        assert project.run_cli("run", "-r", "echo").returncode == 0
        return len(list(temporary_root.glob("*.tmp"))), len(list(project.directory.glob(".goldgate/*.lock")))

    with project.start(*command_line.split()) as process:
        try:
            wait_until((project.directory / "started").exists)
            assert count_leftovers() == (1, lock_count)
        finally:
            process.kill()
            project.write("finish", "")
    assert count_leftovers() == (0, 0)
    assert [path.name for path in temporary_root.iterdir()] == ["goldgate-notes"]
