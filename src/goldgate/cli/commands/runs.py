"""`goldgate runs`."""

import click

from goldgate.cli.console import create_styler, json_option, print_json, print_lines


@click.command()
@click.option("-n", "--limit", type=click.IntRange(1), default=20, show_default=True, help="Maximum number of runs.")
@json_option
def runs(*, limit: int, as_json: bool) -> None:
    """List stored runs, newest first."""
    from goldgate.evaluation.run import runs
    from goldgate.reports.terminal import render_run_list
    from goldgate.results.summary import build_status_counts, compute_run_verdict

    rows = [(run.info, run.stored.count_statuses()) for run in runs(limit=limit)]
    if as_json:
        documents = []
        for info, counts_by_status in rows:
            counts = build_status_counts(counts_by_status)
            documents.append(
                {
                    "id": info.id,
                    "verdict": compute_run_verdict(info, counts),
                    "pass_rate": counts.pass_rate,
                    "counts": {status: getattr(counts, status) for status in rows[0][1]},
                    "run": info,
                }
            )
        print_json(documents)
    elif rows:
        print_lines(render_run_list(rows, create_styler()))
    else:
        print_lines(["No runs yet. Try `goldgate demo`, or `goldgate init`."])
