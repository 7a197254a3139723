"""Which failures of a model are worth another try, and how long to wait for it."""

import random
import re
import time
from email.utils import parsedate_to_datetime
from json import JSONDecodeError

from ...tools.outcomes import causes, http_status
from .adapter import Adapter

_FIRST_BACKOFF, _LONGEST_BACKOFF, _LONGEST_WAIT = 0.5, 8.0, 60.0
_NETWORK = {"ConnectionError", "TimeoutError", "TransportError", "APIConnectionError", "ClientError"}
_INSIDE_A_STREAM = {"APIError", "ResponseError"}
# Ollama and llama.cpp answer so, with a 500, when they cannot read what their own model wrote.
_UNREADABLE_CALL = re.compile(r"error parsing tool call|failed to parse (tool call|input at pos)", re.I)
_TOO_LONG = re.compile(r"context[ _](length|size|window)|prompt is too long", re.I)
_NO_TOOLS = re.compile(r"does not support tools|tool choice requires|requires --jinja", re.I)


def _error_body(error: BaseException) -> dict[str, object]:
    body = getattr(error, "body", None)
    body = body.get("error", body) if isinstance(body, dict) else None
    return body if isinstance(body, dict) else {}


def rejected_call(error: BaseException) -> str | None:
    """The server's complaint, if it was the model's own call that it rejected."""
    body = _error_body(error)
    said = str(body.get("message") or error)
    if body.get("code") == "tool_use_failed" or _UNREADABLE_CALL.search(said):
        return said
    # ChatOllama evaluates each text argument as a Python literal, and "{{1}}" is a set within a set.
    if (
        isinstance(error, TypeError)
        and isinstance(error.__context__, JSONDecodeError)
        and "unhashable" in said
    ):
        return 'A reference by number alone cannot be read here. Name the tool: "{{tool_name}}".'
    return None


def remedy(error: Exception) -> str:
    """What the user can do once every model has been given up."""
    if http_status(error) in (401, 403):
        return "Check the API key, then resume the run."
    if _TOO_LONG.search(str(error)):
        return "Set Limits(context_tokens=...) to the model's context window or less, then resume the run."
    if _NO_TOOLS.search(str(error)):
        return "Use protocol='json', then resume the run."
    return "Resume the run to try again."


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
        out_of_credit = _error_body(error).get("code") == "insufficient_quota"
        passing = (status in (408, 409, 429) or status >= 500) and not out_of_credit
    else:
        passing = bool(names & (_NETWORK | _INSIDE_A_STREAM) or getattr(error, "is_retryable", False))
    retried_already = adapter.client_retries and ((status or 0) >= 400 or "APIConnectionError" in names)
    if not passing or retried_already or failures > adapter.retries:
        return None
    asked = _retry_after(error)
    if asked is not None:
        return max(asked, 0) if asked <= _LONGEST_WAIT else None
    return float(min(_FIRST_BACKOFF * 2 ** (failures - 1), _LONGEST_BACKOFF) * random.uniform(0.75, 1))
