"""Access control: token authentication, and protection from cross-origin requests and DNS rebinding."""

import hmac
import ipaddress

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from yarl import URL

_COOKIE_NAME = "goldgate"
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src data:; "
    "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def has_loopback_host(request: web.Request) -> bool:
    try:
        return is_loopback(URL.build(authority=request.headers.get("Host", "")).host or "")
    except ValueError:
        return False


def is_cross_origin(request: web.Request) -> bool:
    """Return whether another origin sent `request`, except by top-level navigation.

    Non-browser clients send neither `Origin` nor `Sec-Fetch-Site`.
    """
    origin = request.headers.get("Origin")
    if origin and origin.partition("://")[2] != request.host:
        return True
    is_navigation = request.method == "GET" and request.headers.get("Sec-Fetch-Dest") == "document"
    return request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and not is_navigation


def matches_token(candidate: str | None, token: str) -> bool:
    return hmac.compare_digest(ascii(candidate), ascii(token))


def _require_token(request: web.Request, token: str) -> None:
    if request.method == "GET" and matches_token(request.query.get("token"), token):
        # The token moves to a cookie, so that a copied URL does not contain it.
        redirect = web.HTTPSeeOther("/" + str(request.rel_url.without_query_params("token")).lstrip("/"))
        redirect.set_cookie(_COOKIE_NAME, token, httponly=True, samesite="Lax")
        raise redirect
    bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
    if not matches_token(bearer, token) and not matches_token(request.cookies.get(_COOKIE_NAME), token):
        raise web.HTTPUnauthorized(
            text="This server requires a token. Add ?token=TOKEN to the URL, or send `Authorization: Bearer TOKEN`.",
            headers={"WWW-Authenticate": "Bearer"},
        )


def create_auth_middleware(token: str | None) -> Middleware:
    """Return middleware that requires `token`, or a loopback `Host` if that is None, which prevents DNS rebinding."""

    @web.middleware
    async def authorize_request(request: web.Request, handler: Handler) -> web.StreamResponse:
        if is_cross_origin(request):
            raise web.HTTPForbidden(text="Cross-origin requests are forbidden.")
        if token:
            _require_token(request, token)
        elif not has_loopback_host(request):
            raise web.HTTPForbidden(text="Open this server as localhost, or start it with GOLDGATE_TOKEN set.")
        return await handler(request)

    return authorize_request


async def add_security_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_SECURITY_HEADERS)
