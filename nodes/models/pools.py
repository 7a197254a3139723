"""An HTTP client for OpenAI's SDK whose cost for each request does not grow with the number in flight."""

from typing import Any

import httpx2
import openai

_REQUESTS_PER_POOL = 8


class PooledClient(openai.DefaultAsyncHttpxClient):
    """httpx scans its whole pool twice for every request, so a busy client spreads them over small pools."""

    def __init__(self) -> None:
        self._tls = httpx2.create_ssl_context()  # loading certificates takes too long to do for each pool
        self._waiting: dict[httpx2.AsyncClient, int] = {}
        super().__init__(verify=self._tls)

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        with_room = (pool for pool, count in self._waiting.items() if count < _REQUESTS_PER_POOL)
        pool = next(with_room, None) or openai.DefaultAsyncHttpxClient(
            verify=self._tls, cookies=self.cookies.jar
        )
        self._waiting[pool] = self._waiting.get(pool, 0) + 1
        try:
            return await pool.send(request, **options)
        finally:
            self._waiting[pool] -= 1
