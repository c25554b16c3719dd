"""`goldgate proxy`."""

from contextlib import suppress

import click

from goldgate.cli.console import print_error
from goldgate.cli.server_options import TOKEN_HINT, address_options, read_token

DEFAULT_PORT = 4319


@click.command(short_help="Record the traffic to an OpenAI-compatible server.")
@click.option(
    "--upstream", required=True, metavar="URL", help="The upstream base URL, such as https://api.openai.com/v1."
)
@click.option("--app", "app_name", metavar="NAME", help="The application that the traces belong to.")
@address_options(DEFAULT_PORT)
def proxy(upstream: str, app_name: str | None, port: int, host: str) -> None:
    """Forward requests to one upstream unchanged, and record each chat completion and response as a trace.

    On a non-loopback address, GOLDGATE_TOKEN must be set, and every request must send it in the X-Goldgate-Token
    header.
    """
    from yarl import URL

    from goldgate.core.errors import ValidationError
    from goldgate.results.store.connection import find_home
    from goldgate.runtime.event_loop import run_sync
    from goldgate.runtime.http.endpoint import parse_url
    from goldgate.server.app import serve_app
    from goldgate.server.auth import is_loopback
    from goldgate.server.proxy import create_proxy_app

    try:
        upstream_url = parse_url(upstream)
    except ValidationError as error:
        raise click.BadParameter(str(error), param_hint="--upstream") from None
    if upstream_url.user or upstream_url.password or upstream_url.query_string:
        raise click.UsageError(
            "--upstream takes no password or query. The client's credentials and query are forwarded."
        )
    # On loopback a token set for `serve` is not required, so that a client only has to change its base URL.
    token = None if is_loopback(host) else read_token()
    if not token and not is_loopback(host):
        raise click.UsageError(f"--host {host} is not a loopback address, so GOLDGATE_TOKEN must be set. {TOKEN_HINT}")

    def print_url(bound_port: int) -> None:
        base_url = URL.build(scheme="http", host=host or "0.0.0.0", port=bound_port, path="/v1")
        print(f"The base URL for clients is {base_url}", flush=True)
        print_error(f"Forwarding to {upstream_url}. Press Ctrl-C to stop.")

    with suppress(KeyboardInterrupt):
        run_sync(
            serve_app(create_proxy_app(upstream_url, find_home(), app_name, token), host, port, on_listening=print_url)
        )
