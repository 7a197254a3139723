"""Tells a call that failed from a call whose outcome nobody saw."""

from collections.abc import Iterator

from ..common.errors import OutcomeUnknown, ToolError

# Matched by class name, so that no HTTP, mail or database client has to be imported.
_SENT_BUT_UNANSWERED = {
    *("ReadTimeout", "ReadTimeoutError", "WriteTimeout", "SocketTimeoutError", "ReadError", "WriteError"),
    *("ConnectionResetError", "ConnectionAbortedError", "BrokenPipeError", "RemoteDisconnected"),
    *(
        "RemoteProtocolError",
        "ProtocolError",
        "IncompleteRead",
        "IncompleteReadError",
        "ChunkedEncodingError",
    ),
    *("ServerDisconnectedError", "ClientPayloadError", "SMTPServerDisconnected", "ConnectionClosedError"),
    *("SSLEOFError", "CancelledError"),
}
_NEVER_SENT = {
    *("ConnectionRefusedError", "ConnectError", "ConnectTimeout", "ConnectTimeoutError", "PoolTimeout"),
    *("NewConnectionError", "gaierror", "ClientConnectorError", "ConnectionTimeoutError"),
}
_PERHAPS_SENT = {"TimeoutError", "Timeout", "TimeoutException", "TimeoutExpired", "ConnectionError"}
_PERHAPS_SENT |= {"APITimeoutError", "APIConnectionError"}
_GATEWAY_STATUSES = (502, 504)


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error and all that led to it."""
    found = [error]
    for current in found:
        yield current
        inner = [current.__cause__, current.__context__, getattr(current, "reason", None)]
        inner += current.exceptions if isinstance(current, BaseExceptionGroup) else ()
        found += [e for e in inner if isinstance(e, BaseException) and not any(e is seen for seen in found)]


def http_status(error: BaseException) -> int | None:
    holders = (error, getattr(error, "response", None))
    codes = (getattr(holder, name, None) for holder in holders for name in ("status_code", "status", "code"))
    return next((code for code in codes if isinstance(code, int) and 100 <= code < 600), None)


def outcome_is_unknown(error: BaseException) -> bool:
    """Whether the request may have reached the other side and been carried out."""
    if isinstance(error, ToolError):
        return False  # the tool itself has judged it a failure
    chain = list(causes(error))
    for cause in chain:
        if isinstance(cause, OutcomeUnknown) or getattr(cause, "connection_invalidated", False):
            return True
        if http_status(cause) in _GATEWAY_STATUSES:
            return True
    names = {kind.__name__ for cause in chain for kind in type(cause).__mro__}
    if names & _NEVER_SENT:
        # A connect timeout is built on a cancellation; anything else means an earlier try got through.
        return bool(names & _SENT_BUT_UNANSWERED - {"CancelledError"})
    return bool(names & (_SENT_BUT_UNANSWERED | _PERHAPS_SENT))
