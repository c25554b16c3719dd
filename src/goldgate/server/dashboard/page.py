"""Routing and rendering. A view is a synchronous function from a `PageRequest` to a `Page`, and runs in a thread."""

import asyncio
import threading
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from jinja2 import ChoiceLoader, PackageLoader
from multidict import MultiDict, MultiMapping
from yarl import URL

from goldgate.core.errors import GoldgateError, RunNotFoundError, ValidationError
from goldgate.regression import html_report
from goldgate.results.store.runs import RunStore
from goldgate.server.app_keys import HOME

_LOADERS = [PackageLoader("goldgate.server.dashboard"), html_report.loader]
templates = html_report.environment.overlay(loader=ChoiceLoader(_LOADERS))
_WRITE_LOCK = threading.Lock()
_MAX_INTEGER_DIGITS = 9


class NotFoundError(GoldgateError):
    """The request names something that does not exist. The response is a 404."""


def build_url(*segments: object, **query: object) -> str:
    """Return a root-relative URL. A `query` value that is None or empty is omitted."""
    parameters = {name: str(value) for name, value in query.items() if value not in (None, "")}
    return str(URL("/").joinpath(*map(str, segments)).with_query(parameters))


@dataclass(frozen=True)
class PageRequest:
    """The request that a view handles. Templates receive it as `page_request`."""

    store: RunStore
    url: URL
    path_params: Mapping[str, str]
    form: MultiMapping[str]

    def __getitem__(self, name: str) -> str:
        """Return the query parameter `name`, or an empty string if it is absent."""
        return self.url.query.get(name, "")

    def parse_query[T](self, query_type: type[T]) -> T:
        """Convert the non-empty query parameters to `query_type`."""
        parameters = {name: value for name, value in self.url.query.items() if value}
        try:
            return msgspec.convert(parameters, query_type, strict=False)
        except msgspec.ValidationError as error:
            raise GoldgateError(f"the URL's query is not valid: {error}.") from None

    def get_int(self, name: str) -> int:
        """Return the query parameter `name` as a non-negative integer, or 0 if it is absent or invalid."""
        text = self[name]
        return int(text) if text.isdecimal() and len(text) <= _MAX_INTEGER_DIGITS else 0

    def get_page_slice(self, page_size: int) -> slice:
        """Return the slice of items that the 1-based query parameter `page` selects."""
        start = max(0, self.get_int("page") - 1) * page_size
        return slice(start, start + page_size)

    def build_link(self, **changes: object) -> str:
        """Return the URL of this request with `changes` applied to its query."""
        return build_url(*self.url.parts[1:], **{**self.url.query, **changes})


@dataclass(frozen=True)
class Page:
    template: str
    variables: Mapping[str, Any] = field(default_factory=dict)
    status: int = 200


type View = Callable[[PageRequest], Page | str]
"""Returns a page to render, or a URL to redirect to."""


def _get_error_status(error: Exception) -> int:
    if isinstance(error, NotFoundError | RunNotFoundError):
        return 404
    return 500 if isinstance(error, OSError) else 400


def _render_response(view: View, request: PageRequest, *, is_write: bool) -> web.Response:
    try:
        with _WRITE_LOCK if is_write else nullcontext():
            page = view(request)
    except (GoldgateError, ValidationError, OSError) as error:
        page = Page("error.html", {"message": str(error)}, _get_error_status(error))
    if isinstance(page, str):
        return web.Response(status=303, headers={"Location": page})
    text = templates.get_template(page.template).render(page.variables, page_request=request)
    return web.Response(text=text, status=page.status, content_type="text/html")


def _create_handler(view: View) -> Handler:
    async def handle_request(request: web.Request) -> web.Response:
        is_write = request.method == "POST"
        try:
            fields = (await request.post()).items() if is_write else ()
        except ValueError, LookupError, web.RequestPayloadError:
            raise web.HTTPBadRequest(text="The form cannot be parsed. Send it URL-encoded, in UTF-8.") from None
        # A browser sends each line break of a form as CR LF.
        form = MultiDict((name, text.replace("\r\n", "\n")) for name, text in fields if isinstance(text, str))
        page_request = PageRequest(RunStore(request.app[HOME]), request.rel_url, request.match_info, form)
        return await asyncio.to_thread(_render_response, view, page_request, is_write=is_write)

    return handle_request


class Router:
    """Maps paths to views. Only a POST view may write, and POST views run one at a time."""

    def __init__(self) -> None:
        self.routes: list[web.RouteDef] = []

    def _create_decorator(self, route: Callable[[str, Handler], web.RouteDef], path: str) -> Callable[[View], View]:
        def add_view(view: View) -> View:
            self.routes.append(route(path, _create_handler(view)))
            return view

        return add_view

    def get(self, path: str) -> Callable[[View], View]:
        return self._create_decorator(web.get, path)

    def post(self, path: str) -> Callable[[View], View]:
        return self._create_decorator(web.post, path)


templates.globals["build_url"] = build_url
