"""Tells another system that a request is waiting, signed as Standard Webhooks specifies."""

import logging
from base64 import b64decode
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import httpx2
import standardwebhooks

from toolweave import Store
from toolweave.common.errors import UsageError
from toolweave.server.wire import to_text
from toolweave.state import announcements
from toolweave.state.database import Database

_AT_ONCE = 8
_SHORTEST_KEY = 24
_log = logging.getLogger("toolweave.server")


class Webhook:
    """Posts a `request.waiting` event for each request, at least once. It holds no arguments.

    Args:
        secret: At least 24 random bytes in base64, with or without the prefix `whsec_`.
        timeout: Seconds to wait for the receiver. An event that it did not take is sent again after twice
            that time, and then ever more slowly, for as long as the request waits.
    """

    def __init__(self, url: str, secret: str, *, timeout: float = 5) -> None:
        if not url.startswith(("http://", "https://")):
            raise UsageError("The webhook's URL must start with https:// or http://.")
        key = b""
        with suppress(ValueError):
            key = b64decode(secret.strip().removeprefix("whsec_"), validate=True)
        if len(key) < _SHORTEST_KEY:
            raise UsageError(
                "The webhook's secret ($TOOLWEAVE_WEBHOOK_SECRET) must be at least 24 random bytes in "
                "base64. Make one with: openssl rand -base64 32"
            )
        self._url, self._timeout, self._signer = url, timeout, standardwebhooks.Webhook(key)

    def announce(self, database: Database, workflows: Collection[str]) -> int:
        """Send some of the events that are due, and return how many were tried. It blocks."""
        due = announcements.take_unannounced(database, workflows, self._timeout * 2, _AT_ONCE)
        if due:
            with httpx2.Client(timeout=self._timeout) as client, ThreadPoolExecutor(len(due)) as pool:
                list(pool.map(partial(self._send, client, Store(database)), due))
        return len(due)

    def _send(self, client: httpx2.Client, store: Store, request_id: str) -> None:
        request = store.request(request_id)
        facts = {
            name: getattr(request, name) for name in ("id", "run_id", "kind", "tool", "approvers", "expires")
        }
        body = to_text(
            {
                "type": "request.waiting",
                "timestamp": datetime.fromtimestamp(request.created, UTC).isoformat(),
                "data": facts | {"workflow": store.get(request.run_id).workflow},
            }
        )
        # A run id that is used again after pruning can repeat a request's id.
        event_id, sent = f"{request.id}_{int(request.created)}", datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": event_id,
            "webhook-timestamp": str(int(sent.timestamp())),
            "webhook-signature": self._signer.sign(event_id, sent, body),
        }
        try:
            with client.stream("POST", self._url, content=body, headers=headers) as response:
                fault = None if response.is_success else f"status {response.status_code}"
        except httpx2.HTTPError as error:
            fault = type(error).__name__  # its message may hold the URL, which is often a secret itself
        if fault:
            _log.warning(
                "The webhook did not take request %s (%s). It will be sent again.", request.id, fault
            )
        else:
            announcements.confirm(store.database, request.thread, request.id)
