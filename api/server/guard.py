"""Keeps other sites' pages from acting on the service, or from showing it in a frame."""

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolweave.server.wire import Json

# A trace in its frame inherits this policy, and has its styles inline.
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "cache-control": "no-store",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


def _is_cross_site(headers: Headers) -> bool:
    """Browsers send one of the two headers with every write; other clients hold no ambient credentials."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")


class Guard:
    """A bearer token needs none of this, but an application's own authentication may rest on a cookie."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        # Swagger UI starts from an inline script.
        is_docs = scope["path"].removeprefix(scope.get("root_path", "")) == "/docs"
        policy = (
            POLICY.replace("script-src 'self'", "script-src 'self' 'unsafe-inline'") if is_docs else POLICY
        )

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in (_HEADERS | {"content-security-policy": policy}).items():
                    headers.setdefault(name, value)
            await send(message)

        app = self._app
        if scope["method"] not in ("GET", "HEAD", "OPTIONS") and _is_cross_site(Headers(scope=scope)):
            detail = "This request came from another site's page. Send it from the inbox or from a server."
            app = Json({"error": "CrossSite", "detail": detail}, 403)
        return await app(scope, receive, send_guarded)
