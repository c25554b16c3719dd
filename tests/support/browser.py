"""`goldgate serve` on a free port, and Chromium fixtures to browse it."""

import http.client
import os
import shutil
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import urlencode, urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.project import skip_missing_dependency

expect.set_options(timeout=30_000)


@dataclass
class HttpResponse:
    status: int
    headers: dict
    text: str


class DashboardClient:
    def __init__(self, startup_line):
        self.startup_line = startup_line
        self.port = urlsplit(startup_line.split()[-1]).port
        self.url = f"http://127.0.0.1:{self.port}"

    def send_request(self, path, form=None, **headers):
        """Send one request without browser headers. A redirect is returned, not followed."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        if form is not None:
            headers["Content-Type"] = "application/x-www-form-urlencoded"
        body = None if form is None else urlencode(form, doseq=True)
        connection.request("GET" if form is None else "POST", path, body, headers)
        with connection.getresponse() as response:
            return HttpResponse(response.status, dict(response.headers), response.read().decode())

    def get_page(self, path):
        """GET `path`, follow redirects, and return the body of the 200 response."""
        while (response := self.send_request(path)).status == 303:
            path = response.headers["Location"]
        assert response.status == 200, response.text
        return response.text


@contextmanager
def start_server(project, *flags, command="serve", **env):
    process = project.start(command, "--port", 0, *flags, env=os.environ | env)
    try:
        startup_line = process.stdout.readline()
        assert startup_line, process.stderr.read()
        yield DashboardClient(startup_line)
    finally:
        process.terminate()
        stderr = process.communicate(timeout=30)[1]
    assert "Traceback" not in stderr, stderr


@pytest.fixture
def site(project):
    with start_server(project) as client:
        yield client


@pytest.fixture(scope="module")
def browser():
    """Module-scoped, because Playwright keeps an event loop running while it is open."""
    candidates = (shutil.which(name) for name in ("chromium", "chromium-browser", "google-chrome"))
    path = os.environ.get("CHROMIUM") or next(filter(None, candidates), None) or skip_missing_dependency("Chromium")
    with sync_playwright() as playwright:
        # No name resolves, so neither the browser nor a page can reach anything but loopback.
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=path, args=flags)


@pytest.fixture
def page(browser):
    """Yield a page that fails its test on a script error, a CSP violation, a dialog or a non-loopback request."""
    browser_page = browser.new_context().new_page()
    errors = []
    browser_page.set_default_timeout(60_000)
    browser_page.on("pageerror", errors.append)
    browser_page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
    browser_page.on(
        "console", lambda message: "Content Security Policy" in message.text and errors.append(message.text)
    )
    browser_page.on(
        "request", lambda request: request.url.startswith(("http://127.0.0.1:", "file:")) or errors.append(request.url)
    )
    yield browser_page
    browser_page.context.close()
    assert not errors
