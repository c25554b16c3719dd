"""`goldgate run --watch`."""

import signal
import subprocess
import time

import pytest

import goldgate
from tests.support.project import COMMAND, make_chat_response, wait_until


class WatchProcess:
    def __init__(self, project, *arguments):
        self._project = project
        self._log_path = project.directory / "watch.log"
        self._log_offset = 0
        with self._log_path.open("w") as log:
            self.process = subprocess.Popen([*COMMAND, "run", "--watch", *arguments], stdout=log, stderr=log)

    def wait_for_run(self):
        """Return the output of the next run."""
        wait_until(
            lambda: "Watching" in self._log_path.read_text()[self._log_offset :] or self.process.poll() is not None, 60
        )
        output, marker, _ = self._log_path.read_text()[self._log_offset :].partition("Watching")
        assert marker, output
        self._log_offset += len(output + marker)
        return output

    def edit_and_wait(self, name, content):
        self._project.write(name, content)
        output = self.wait_for_run()
        assert f"Changed: {name}" in output
        return output

    def remains_idle(self):
        time.sleep(1.2)
        return "Changed" not in self._log_path.read_text()[self._log_offset :]

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)
        assert self.process.wait(60) == 130
        assert "Traceback" not in self._log_path.read_text()


@pytest.fixture
def start_watcher(project):
    watchers = []

    def start(*arguments):
        watchers.append(WatchProcess(project, *arguments))
        return watchers[-1]

    yield start
    for watcher in watchers:
        watcher.process.kill()
        watcher.process.wait()


@pytest.mark.slow
def test_reruns_for_each_file_type_and_recovers_from_an_invalid_edit(project, start_watcher):
    project.write("prompts/a.txt", "Say {{text}}")
    project.write("cases/a.yaml", "- vars: {text: hello}")
    project.write("x-checks.yaml", "said: {type: contains, value: 'file://word.txt'}")
    project.write("word.txt", "Say")
    suite = {"prompts": ["file://prompts/a.txt"], "tests": "file://cases/**/*.yaml"}
    project.write_suite(**suite, checks=[{"$ref": "x-checks.yaml#/said"}], description="x")
    watcher = start_watcher()
    assert "PASSED  1 passed of 1" in watcher.wait_for_run()
    assert "FAILED" in watcher.edit_and_wait("prompts/a.txt", "Shout {{text}}")
    assert "PASSED" in watcher.edit_and_wait("word.txt", "Shout")
    assert "2 passed of 2" in watcher.edit_and_wait("cases/new/b.yaml", "- vars: {text: bye}")
    assert "cannot read" in watcher.edit_and_wait(
        "x-checks.yaml", "said: {type: python, value: 'file://later/check.py'}"
    )
    assert "PASSED" in watcher.edit_and_wait("later/check.py", "def get_assert(output): return True")
    valid_suite = (project.directory / "goldgate.yaml").read_text()
    assert "not valid YAML" in watcher.edit_and_wait("goldgate.yaml", "tests: [")
    assert "PASSED" in watcher.edit_and_wait("goldgate.yaml", valid_suite)
    assert "PASSED" in watcher.edit_and_wait(".env", "A=1")
    watcher.interrupt()


@pytest.mark.slow
def test_reloads_edited_scripts_and_their_imports(project, start_watcher, node):
    project.write("app.py", "from lib.words import WORD\ndef call_api(prompt): return {'output': WORD}")
    project.write("lib/words.py", "WORD = 'one'")
    project.write("check.mjs", "import word from './word.mjs'; export default (output) => output === word")
    project.write("word.mjs", "export default 'one'")
    project.write_suite(providers=["file://app.py"], checks=[{"type": "javascript", "value": "file://check.mjs"}])
    watcher = start_watcher()
    assert "PASSED" in watcher.wait_for_run()
    assert "FAILED" in watcher.edit_and_wait("lib/words.py", "WORD = 'two'")
    assert "PASSED" in watcher.edit_and_wait("word.mjs", "export default 'two'")


@pytest.mark.slow
def test_reruns_on_golden_set_edit_and_release(project, start_watcher):
    project.write("goldens/words/a.csv", "id,input,expected\n1,a,a\n")
    project.write_suite(prompts=None, goldens="words", tests=[], checks=[{"type": "equals"}])
    watcher = start_watcher()
    assert "has no released version" in watcher.wait_for_run()
    goldgate.golden_sets.bump("words")
    assert "1 passed of 1" in watcher.wait_for_run()
    assert "goldgate goldens bump" in watcher.edit_and_wait("goldens/words/b.csv", "id,input,expected\n2,b,b\n")
    goldgate.golden_sets.bump("words")
    assert "2 passed of 2" in watcher.wait_for_run()


@pytest.mark.slow
def test_files_written_by_the_run_do_not_trigger_a_rerun(project, start_watcher):
    app = """
        import pathlib, time
        def call_api(prompt):
            for name in ("app.log", "trace.json", f"made_{time.time_ns()}.py"):
                pathlib.Path(name).write_text("")
            return {"output": prompt}
    """
    project.write("app.py", app)
    project.write_suite(providers=["file://app.py"])
    watcher = start_watcher("-o", "report.json")
    watcher.wait_for_run()
    project.write("notes.txt", "no suite reads this")
    assert watcher.remains_idle() and len(goldgate.runs()) == 1


@pytest.mark.slow
def test_suite_that_rewrites_its_input_does_not_loop(project, start_watcher):
    project.write("hooks.py", "def afterAll(context): open('prompt.txt', 'a').write('!')")
    project.write("prompt.txt", "{{text}}")
    project.write_suite(prompts=["file://prompt.txt"], extensions=["file://hooks.py:afterAll"])
    watcher = start_watcher()
    for _ in range(3):
        watcher.wait_for_run()
    assert watcher.remains_idle()


def test_edit_during_a_run_triggers_a_rerun_and_sigint_interrupts_it(project, start_watcher, server):
    released = []
    server.script = [lambda request: project.write("prompt.txt", "new") and make_chat_response("a")]
    server.reply = lambda request: wait_until(lambda: released, 120) or make_chat_response("")
    project.write("prompt.txt", "old")
    project.write_suite(prompts=["file://prompt.txt"], providers=[server.model()])
    watcher = start_watcher()
    wait_until(lambda: [request.prompt for request in server.requests] == ["old", "new"], 60)
    watcher.interrupt()
    released.append(True)
    assert goldgate.load().info.stop_kind == "interrupted"


def test_watch_rejects_single_run_flags(project):
    completed = project.run_cli("run", "--watch", "--json")
    assert completed.returncode == 1 and "cannot be used with --json" in completed.stderr


def test_reruns_when_a_declared_prompt_file_changes(project, start_watcher):
    project.write("pack.py", "def ask(context):\n    return open('texts/ask.md').read()")
    project.write("texts/ask.md", "hello")
    checks = [{"type": "contains", "value": "hello"}]
    project.write_suite(prompts=["file://pack.py:ask"], versions={"promptFiles": ["texts/*.md"]}, checks=checks)
    watcher = start_watcher()
    assert "PASSED" in watcher.wait_for_run()
    assert "FAILED" in watcher.edit_and_wait("texts/ask.md", "goodbye")
