"""`goldgate demo`."""

import os
from contextlib import closing
from pathlib import Path

import click

from goldgate.cli.console import EXIT_FAILED, EXIT_PASSED, print_lines, print_run
from goldgate.cli.execution import execute_and_print
from goldgate.cli.verdict_output import print_comparison

_NEXT_STEPS = """
Next:
  goldgate show v8 --case nda-07                      one case in full
  goldgate gate goldgate-demo --baseline v7           rerun after you fix goldgate-demo/extractor_v8.py
  EVAL_PROVIDER=openai:gpt-4.1-mini goldgate demo     the same cases on a model
  goldgate init                                       a suite of your own"""


@click.command()
def demo() -> int:
    """Watch the gate catch a regression in a contract extractor. It needs no API key.

    Its files are written to goldgate-demo/. To run its cases on a model, set EVAL_PROVIDER, for example to
    openai:gpt-4.1-mini.
    """
    from goldgate.cli.progress import ProgressDisplay
    from goldgate.core.directories import format_path
    from goldgate.core.records import Overrides
    from goldgate.evaluation import evaluate
    from goldgate.evaluation.run import load
    from goldgate.regression import gate
    from goldgate.regression.verdict_files import write_verdict
    from goldgate.suites.scaffolding import write_demo

    suite = write_demo(Path("goldgate-demo"))
    home = os.environ.get("GOLDGATE_HOME") or (None if "PROMPTFOO_CONFIG_DIR" in os.environ else ".goldgate")
    report_path = suite.with_name("report.html")
    report_hint = f"Open {format_path(report_path)} for the report, or run `goldgate serve` for the dashboard."
    if evaluate.validate(suite).variants[0].target != "file://extractor_v8.py":
        exit_code = execute_and_print(lambda watcher: evaluate.run(suite, tags=["demo"], home=home, watcher=watcher))
        run = load("demo", home=home)
        run.write(report_path)
        print_lines(["", report_hint])
        # Failed cases are expected in the demo, but a run without any output from the model is an error.
        return EXIT_PASSED if exit_code == EXIT_FAILED and run.summary.overall.coverage else exit_code
    with closing(ProgressDisplay(show_progress=False)) as display:
        print_lines(["1. Version 7 of a contract extractor, on 90 golden cases. This is the baseline.", ""])
        version_7 = Overrides(providers=(str(suite.with_name("extractor_v7.py")),))
        baseline = evaluate.run(
            suite, overrides=version_7, system_version="v7", tags=["v7"], home=home, watcher=display
        )
        print_run(baseline, max_failures=2)
        print_lines(["", "2. Version 8, through the gate. Is it worse anywhere?", ""])
        comparison = gate.gate(
            suite, baseline=baseline, system_version="v8", tags=["v8", "demo"], home=home, watcher=display
        )
    print_comparison(comparison)
    if comparison.overall and comparison.overall.change > 0 and comparison.verdict == "regression":
        print_lines(
            ["", "Version 8 is better overall, so an overall threshold would pass it. In CI the gate exits with 100."]
        )
    write_verdict(comparison, report_path)
    print_lines([_NEXT_STEPS, "", report_hint])
    return EXIT_PASSED
