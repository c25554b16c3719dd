"""`goldgate schema`."""

import sys

import click


@click.command(short_help="Print the JSON Schema of a suite, for your editor.")
def schema() -> None:
    """Print the JSON Schema of a suite, which enables completion and validation in an editor.

    \b
    Save it with: goldgate schema > goldgate.schema.json
    Then start the suite with: # yaml-language-server: $schema=goldgate.schema.json
    """
    from goldgate.suites.json_schema import render_suite_schema

    sys.stdout.buffer.write(render_suite_schema().encode())
