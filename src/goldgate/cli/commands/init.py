"""`goldgate init`."""

from pathlib import Path

import click

from goldgate.cli.console import print_lines

_REPOSITORY_PLACEHOLDER = "projects/PROJECT/locations/REGION/connections/CONNECTION/repositories/NAME"


@click.command()
@click.argument("directory", default=".", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--ci", type=click.Choice(["github", "cloudbuild"]), help="Write a build that gates the suites in DIRECTORY."
)
@click.option("--secret", "secrets", multiple=True, metavar="NAME", help="An additional variable from Secret Manager.")
def init(directory: Path, ci: str | None, secrets: tuple[str, ...]) -> None:
    """Write a starter suite that runs without an API key."""
    from goldgate.suites.scaffolding import format_suites_argument, write_starter, write_workflow

    if ci == "cloudbuild":
        _init_cloudbuild(directory, secrets)
        return
    if secrets:
        raise click.UsageError("--secret requires --ci cloudbuild.")
    paths = write_workflow(directory) if ci else write_starter(directory)
    suites_argument = f" {format_suites_argument(directory)}".rstrip()
    print_lines([f"Wrote {', '.join(map(str, paths))}."])
    if ci:
        print_lines([f"Record a baseline with `goldgate baseline{suites_argument}`, and commit it with the workflow."])
        print_lines(
            ["On GitHub, set the variable GOLDGATE_SOURCE to where pip finds Goldgate, and your API key as a secret."]
        )
    else:
        print_lines([f"Run it with: goldgate run{suites_argument}"])


def _init_cloudbuild(directory: Path, secrets: tuple[str, ...]) -> None:
    from goldgate.gcp.cloudbuild import CONFIG_DIRECTORY, write_cloudbuild

    setup = write_cloudbuild(directory, secrets)
    lines = [
        f"Wrote {', '.join(map(str, setup.files))}.",
        f"1. Export {', '.join(setup.secrets)}, for Secret Manager. GOLDGATE_SOURCE is where pip finds Goldgate.",
        "2. Link this repository to Cloud Build, read the script with its IAM roles, and run it:",
        f"     bash {CONFIG_DIRECTORY}/setup.sh {_REPOSITORY_PLACEHOLDER}",
        "3. Commit these files, and record the first baseline with the command that the script prints.",
    ]
    if not setup.reads_environment:
        lines.append("No suite reads {{ env.EVAL_ENVIRONMENT }}, so staging and production are the same system to it.")
    print_lines(lines)
