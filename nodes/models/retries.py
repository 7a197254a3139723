"""Which failures of a model are worth another try, and how long to wait for it."""

import random
import time
from email.utils import parsedate_to_datetime

from ...tools.outcomes import causes, http_status
from .adapter import Adapter

_FIRST_BACKOFF, _LONGEST_BACKOFF, _LONGEST_WAIT = 0.5, 8.0, 60.0
_NETWORK = {"ConnectionError", "TimeoutError", "TransportError", "APIConnectionError", "ClientError"}


def _error_body(error: BaseException) -> dict[str, object]:
    body = getattr(error, "body", None)
    body = body.get("error", body) if isinstance(body, dict) else None
    return body if isinstance(body, dict) else {}


def rejected_call(error: BaseException) -> str | None:
    """The server's complaint, if it was the model's own call that it rejected."""
    body = _error_body(error)
    return str(body.get("message") or "it was malformed") if body.get("code") == "tool_use_failed" else None


def _retry_after(error: BaseException) -> float | None:
    headers = getattr(getattr(error, "response", None), "headers", None) or {}
    stated = headers.get("retry-after", "")
    try:
        if "retry-after-ms" in headers:
            return float(headers["retry-after-ms"]) / 1000
        return (
            float(stated) if stated[:1].isdigit() else parsedate_to_datetime(stated).timestamp() - time.time()
        )
    except ValueError:
        return None


def wait_before_retry(adapter: Adapter, error: Exception, failures: int) -> float | None:
    """Seconds to wait, or None to give this model up."""
    status = http_status(error)
    names = {kind.__name__ for cause in causes(error) for kind in type(cause).__mro__}
    if status and status >= 400:
        passing = (status in (408, 409, 429) or status >= 500) and _error_body(error).get(
            "code"
        ) != "insufficient_quota"
    else:
        passing = bool(names & _NETWORK) or getattr(error, "is_retryable", False) or status == 200
    retried_already = adapter.client_retries and ((status or 0) >= 400 or "APIConnectionError" in names)
    if not passing or retried_already or failures > adapter.retries:
        return None
    asked = _retry_after(error)
    if asked is not None:
        return max(asked, 0) if asked <= _LONGEST_WAIT else None
    return float(min(_FIRST_BACKOFF * 2 ** (failures - 1), _LONGEST_BACKOFF) * random.uniform(0.75, 1))
