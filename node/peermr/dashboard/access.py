"""Who may ask the dashboard for what.

The link's key is exchanged, once, for a session secret that the page keeps in its own storage and
sends as a bearer. A cookie would also go to every other server on this machine, whatever its port.
"""

import hmac
import re
import secrets
from collections import deque
from collections.abc import Callable

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

KEPT_SESSIONS = 32

# Any port, since the far end of an ssh tunnel may have another.
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
_RESPONSE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def metrics_secret(token: str) -> str:
    """The same after every restart, and no help in finding the token."""
    return hmac.digest(token.encode(errors="surrogateescape"), b"peermr metrics 1", "sha256").hex()


class Access:
    def __init__(self, token: str, on_new_key: Callable[[str], None]) -> None:
        self.key = secrets.token_urlsafe(24)
        self.metrics_secret = metrics_secret(token)
        self._on_new_key = on_new_key
        self._sessions: deque[str] = deque(maxlen=KEPT_SESSIONS)

    def open_session(self, request: web.Request) -> str:
        _require_bearer(request, [self.key], "this link has been used, or is not this dashboard's")
        self.key = secrets.token_urlsafe(24)
        self._sessions.append(secrets.token_urlsafe(24))
        self._on_new_key(self.key)
        return self._sessions[-1]

    def require_session(self, request: web.Request) -> None:
        _require_bearer(request, list(self._sessions), "open the link that the dashboard printed")

    def require_metrics_secret(self, request: web.Request) -> None:
        _require_bearer(request, [self.metrics_secret], "send the metrics secret as a bearer token")


@web.middleware
async def refuse_foreign_pages(request: web.Request, handler: Handler) -> web.StreamResponse:
    """A web page can reach loopback under a name of its own, or by a request across origins."""
    host = request.headers.get(hdrs.HOST, "")
    if not _LOOPBACK_HOST.fullmatch(host):
        raise web.HTTPForbidden(text="the dashboard answers only as 127.0.0.1 or localhost")
    if request.headers.get(hdrs.ORIGIN) not in (None, f"http://{host}"):
        raise web.HTTPForbidden(text="the dashboard answers only its own page")
    return await handler(request)


async def add_response_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_RESPONSE_HEADERS)


def _require_bearer(request: web.Request, accepted: list[str], advice: str) -> None:
    scheme, _, given = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
    well_formed = scheme.lower() == "bearer" and given.isascii()
    if not (well_formed and any(hmac.compare_digest(given, secret) for secret in accepted)):
        raise web.HTTPUnauthorized(text=advice, headers={hdrs.WWW_AUTHENTICATE: "Bearer"})
