"""The request that an `http` provider sends for a case."""

import mimetypes
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from aiohttp.helpers import content_disposition_header

from goldgate.core import file_tracking
from goldgate.core.errors import ValidationError
from goldgate.core.values import encode, map_leaves, parse_json_or_text, to_text
from goldgate.providers.applications.http_config import FormPart, HttpConfig
from goldgate.runtime.http.endpoint import HttpRequest, parse_url
from goldgate.runtime.templates import TreeTemplate, is_template
from goldgate.runtime.templates.url import url_encode_value


def _parse_json_container(text: str) -> Any:
    """Return the JSON object or list that `text` holds, or else `text`."""
    return parse_json_or_text(text) if text.lstrip().startswith(("{", "[")) else text


def _escape_json_strings(value: Any) -> Any:
    return map_leaves(value, lambda leaf: encode(leaf)[1:-1].decode() if isinstance(leaf, str) else leaf)


class RequestTemplate:
    """Encodes each value for its part of the request, so text from a case cannot change the request's structure."""

    def __init__(self, config: HttpConfig, directory: Path) -> None:
        self._method = (config.method or ("GET" if config.body is None and not config.multipart else "POST")).upper()
        if not is_template(config.url):
            parse_url(config.url)
        headers = {name: to_text(value) for name, value in config.headers.items()}
        media_type = next((value.lower() for name, value in headers.items() if name.lower() == "content-type"), None)
        body = (
            _parse_json_container(config.body)
            if isinstance(config.body, str) and "json" in (media_type or "json")
            else config.body
        )
        if media_type is None and body is not None:
            looks_like_json = not isinstance(body, str) or body.lstrip().startswith(('{"', "{ ", "{\n", "["))
            media_type = headers["Content-Type"] = (
                "application/json" if looks_like_json else "text/plain; charset=utf-8"
            )
        self._is_json = "json" in (media_type or "")
        self._is_form = "x-www-form-urlencoded" in (media_type or "")
        self._is_text = isinstance(body, str)
        self._url = TreeTemplate(config.url)
        self._headers = TreeTemplate(headers)
        self._query = TreeTemplate(config.query_params)
        self._body = TreeTemplate(body, _parse_json_container if self._is_json and not self._is_text else None)
        self._directory = directory
        self._parts = config.multipart.parts if config.multipart else []
        self._fields = TreeTemplate(
            [
                [part.value, part.filename_template or part.filename, part.source and part.source.path]
                for part in self._parts
            ]
        )
        self.has_templated_file_paths = any(part.source and is_template(part.source.path) for part in self._parts)
        templates = self._url, self._headers, self._query, self._body, self._fields
        self.uses: frozenset[str] = frozenset().union(*(template.uses for template in templates))
        self.requires: frozenset[str] = frozenset().union(*(template.requires for template in templates))

    def render(self, values: Mapping[str, Any]) -> HttpRequest:
        url = parse_url(
            self._url.render({name: url_encode_value(values[name]) for name in self._url.uses if name in values})
        )
        if query := self._query.render(values):
            url = url.extend_query({name: to_text(value) for name, value in query.items()})
        headers = self._headers.render(values)
        if not self._parts:
            return HttpRequest(self._method, url, headers, self._render_body(values))
        boundary = secrets.token_hex(16)
        sections = [
            self._encode_part(part, *fields)
            for part, fields in zip(self._parts, self._fields.render(values), strict=True)
        ]
        body = (
            b"".join(b"--%b\r\n%b\r\n" % (boundary.encode(), section) for section in sections)
            + f"--{boundary}--\r\n".encode()
        )
        headers = {name: value for name, value in headers.items() if name.lower() != "content-type"}
        return HttpRequest(
            self._method, url, headers | {"Content-Type": f"multipart/form-data; boundary={boundary}"}, body
        )

    def _encode_part(self, part: FormPart, value: Any, filename: str | None, source: str | None) -> bytes:
        """Encode one multipart section. A retry must resend the same bytes, which aiohttp's `FormData` cannot do."""
        if source is None:
            disposition = content_disposition_header("form-data", name=part.name)
            return f"Content-Disposition: {disposition}\r\n\r\n{to_text(value)}".encode()
        path = self._directory / source.removeprefix("file://")
        file_tracking.track_file(path)
        try:
            content = path.read_bytes()
        except OSError as error:
            raise ValidationError(f"cannot read {source}: {error.strerror}") from None
        disposition = content_disposition_header("form-data", name=part.name, filename=filename or path.name)
        media_type = part.content_type or mimetypes.guess_type(path)[0] or "application/octet-stream"
        return f"Content-Disposition: {disposition}\r\nContent-Type: {media_type}\r\n\r\n".encode() + content

    def _render_body(self, values: Mapping[str, Any]) -> bytes | None:
        if not self._is_text:
            body = self._body.render(values)
            if self._is_form and isinstance(body, dict):
                return urlencode({name: to_text(value) for name, value in body.items()}).encode()
            return None if body is None else encode(body)
        if self._is_form:
            return str(self._body.render(url_encode_value(dict(values)))).encode()
        if not self._is_json:
            return str(self._body.render(values)).encode()
        return self._render_json_text(values).encode()

    def _render_json_text(self, values: Mapping[str, Any]) -> str:
        """Render a JSON string template such as `{"q": "{{q}}", "n": {{n}}}`, escaping the values between quotes."""
        escaped = {name: _escape_json_strings(values[name]) for name in self._body.requires if name in values}
        for variables in ({**values, **escaped}, values):
            text = self._body.render(variables)
            if parse_json_or_text(text) is not text:
                return str(text)
        raise ValidationError(
            "the `body` did not render to valid JSON.", hint="Write it as a mapping, or print values with `| dump`."
        )
