import json
import os
import select
import signal

from tests.support.project import make_cases


def test_json_is_complete_when_a_signal_interrupts_an_unbuffered_write(project):
    project.write_suite(tests=make_cases("x" * 500_000), checks=[{"type": "equals", "value": "y"}])
    with project.start("run", "--json", env=os.environ | {"PYTHONUNBUFFERED": "1"}) as process:
        assert select.select([process.stdout], [], [], 100)[0]  # A write larger than the pipe buffer has started.
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        process.send_signal(signal.SIGCONT)
        stdout, _ = process.communicate()
    assert json.loads(stdout)["verdict"] == "failed"
