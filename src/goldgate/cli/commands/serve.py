"""`goldgate serve`."""

from contextlib import suppress

import click

from goldgate.cli.console import print_error
from goldgate.cli.server_options import address_options, read_token

DEFAULT_PORT = 4318  # The OTLP/HTTP default, so that an exporter needs no endpoint setting.


@click.command(short_help="Serve the dashboard, and receive traces.")
@address_options(DEFAULT_PORT)
@click.option("--open", "-y", "open_browser", is_flag=True, help="Open the dashboard in a browser.")
@click.option("-n", "--no", is_flag=True, hidden=True, expose_value=False)  # promptfoo's flag for no browser
def serve(*, port: int, host: str, open_browser: bool) -> None:
    """Serve the dashboard on this project's store, and receive production traces.

    On a non-loopback address, every request requires the token in GOLDGATE_TOKEN. If that is not set, a token is
    generated and printed.
    """
    import asyncio
    import secrets
    import webbrowser

    from yarl import URL

    from goldgate.results.store.connection import find_home
    from goldgate.server.app import create_app, serve_app
    from goldgate.server.auth import is_loopback

    configured_token = read_token()
    generated_token = None if configured_token or is_loopback(host) else secrets.token_urlsafe(24)
    token = configured_token or generated_token

    def print_url(bound_port: int) -> None:
        url = URL.build(scheme="http", host=host or "0.0.0.0", port=bound_port, path="/")
        print(f"Goldgate is at {url.with_query(token=generated_token) if generated_token else url}", flush=True)
        print_error("Press Ctrl-C to stop.")
        if open_browser:
            webbrowser.open(str(url.with_query(token=token) if token else url))

    with suppress(KeyboardInterrupt):
        asyncio.run(serve_app(create_app(find_home(), token), host, port, on_listening=print_url))
