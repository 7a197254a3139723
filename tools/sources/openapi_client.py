"""Sends the requests of an OpenAPI document's tools, with credentials that no model sees."""

import contextlib
from base64 import b64encode
from collections.abc import Mapping
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any
from urllib.parse import quote, quote_plus

import httpx2

from ...common.errors import DeclarationError, ToolError, ToolweaveError, did_you_mean, listing
from ...common.jsontext import loads
from ...common.masking import Masker
from .credentials import header_secrets
from .openapi_document import Document
from .openapi_operation import Place, Request, place_of

Credential = str | tuple[str, str]
READS = ("GET", "HEAD", "OPTIONS")

_ERROR_SHOWN = 2000


class ServerTrouble(ToolweaveError):
    """HTTP 429 or 5xx. Unlike a ToolError it may be retried, and 502 and 504 leave a write's end unknown."""

    def __init__(self, message: str, status_code: int) -> None:
        super().__init__(message)
        self.status_code = status_code


class ApiClient:
    def __init__(
        self,
        document: Document,
        credentials: Mapping[str, Credential],
        headers: Mapping[str, str],
        max_bytes: int,
    ) -> None:
        self._max_bytes = max_bytes
        self._headers = {place_of("header", name): value for name, value in headers.items()}
        self._schemes: dict[str, tuple[Place, str]] = {}
        secrets = list(header_secrets(headers))
        known = (document.content.get("components") or {}).get("securitySchemes") or {}
        for name, credential in credentials.items():
            if name not in known:
                raise DeclarationError(
                    f"The document has no security scheme {name!r}.{did_you_mean(name, known)} "
                    f"Its schemes: {listing(known)}. Other credentials go into headers=."
                )
            self._schemes[name] = _, text = _placed(name, document.resolve(known[name]), credential)
            secret = credential if isinstance(credential, str) else credential[1] or credential[0]
            secrets += [*header_secrets({f"{name} credential": text}), secret]
            secrets += [quote(secret, safe=""), quote_plus(secret)]
        self._mask = Masker(secrets)
        # One client serves every user, so it must not remember anyone's cookies.
        self._http = httpx2.Client(cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])))

    def close(self) -> None:
        self._http.close()

    def supplied(self, security: list[Mapping[str, Any]] | None) -> dict[Place, str]:
        """The fixed headers, and the credentials of the first security requirement that they meet."""
        met = (need for need in security or () if need and need.keys() <= self._schemes.keys())
        names = next(met, ())
        return self._headers | dict(self._schemes[name] for name in names)

    def send(self, method: str, server: str, request: Request, timeout: float | None) -> Any:
        url = httpx2.URL(server.rstrip("/") + request.path)
        with self._http.stream(
            method,
            url.copy_merge_params(tuple(request.query)) if request.query else url,
            headers={"accept": "application/json, */*;q=0.5", **request.headers},
            # The run stops waiting first, and a write's late answer can then still settle it.
            timeout=httpx2.Timeout(timeout and 4 * timeout, connect=min(10, (timeout or 20) / 2)),
            **request.body,
        ) as response:
            return self._mask(self._result(method, response))

    def _body(self, method: str, response: httpx2.Response) -> tuple[bytes, str]:
        """The body, or why there is none."""
        body = bytearray()
        try:
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > self._max_bytes:
                    return b"", f"The answer is larger than the limit of {self._max_bytes:,} bytes."
        except httpx2.RequestError:
            if method in READS:
                raise
            return b"", "The answer broke off."  # its status has already said how the write ended
        return bytes(body), ""

    def _result(self, method: str, response: httpx2.Response) -> Any:
        body, problem = self._body(method, response)
        status = response.status_code
        text = body.decode(response.encoding or "utf-8", errors="replace")
        # After a write, 302 and 303 point to what it made.
        if not (response.is_success or (status in (302, 303) and method not in READS)):
            message = self._mask(f"HTTP {status} {response.reason_phrase}. {_advice(response)}{text}".strip())
            if status == 429 or status >= 500:
                raise ServerTrouble(message[:_ERROR_SHOWN], status)
            raise ToolError(message[:_ERROR_SHOWN])
        if problem:
            if method in READS:
                raise ToolError(f"{problem} Ask for less.")
            return {"status": status, "note": f"The call succeeded. {problem}"}
        if not body or not response.is_success:
            location = response.headers.get("location")
            return {"status": status} | ({"location": location} if location else {})
        kind = response.headers.get("content-type", "text/plain")
        if "json" in kind:
            with contextlib.suppress(ValueError, RecursionError):
                return loads(text)
        if any(word in kind for word in ("text/", "json", "xml", "yaml")):
            return text
        return {"status": status, "content_type": kind, "bytes": len(body)}


def _advice(response: httpx2.Response) -> str:
    if "location" in response.headers:
        return f"Redirects are not followed; this one leads to {response.headers['location']}. "
    return f"Retry-After: {response.headers['retry-after']}. " if "retry-after" in response.headers else ""


def _placed(name: str, scheme: Mapping[str, Any], credential: Credential) -> tuple[Place, str]:
    """Where a credential goes in a request, and as what text."""
    kind = str(scheme.get("scheme", "bearer")).lower()
    if scheme.get("type") == "mutualTLS" or kind not in ("basic", "bearer"):
        raise DeclarationError(
            f"The security scheme {name!r} is of a kind that cannot be used. Try headers=."
        )
    if kind == "basic":
        if not isinstance(credential, tuple):
            raise DeclarationError(f"The credential for {name!r} must be a pair: (user, password).")
        return ("header", "authorization"), f"Basic {b64encode(':'.join(credential).encode()).decode()}"
    if not isinstance(credential, str) or not credential:
        raise DeclarationError(f"The credential for {name!r} must be its key or token, as text.")
    if scheme.get("type") == "apiKey":
        return place_of(scheme["in"], scheme["name"]), credential
    return ("header", "authorization"), f"Bearer {credential.removeprefix('Bearer ')}"
