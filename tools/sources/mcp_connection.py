"""A connection to an MCP server that any thread and any event loop may use.

The SDK's client belongs to the task that opened it, while a tool is declared once and then called from
whichever loop drives a run. So each session lives on a loop and a thread of its own.
"""

import asyncio
import atexit
import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from concurrent.futures import Future
from typing import Any, TypeVar

import anyio
import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types import PARSE_ERROR, CallToolResult, Tool
from pydantic import ValidationError

from ...common.errors import OutcomeUnknown, ToolError, ToolweaveError, describe
from ..outcomes import causes, outcome_is_unknown

T = TypeVar("T")
Transport = Callable[["_Session"], contextlib.AbstractAsyncContextManager[Any]]

_MOST_PAGES = 1000
_SECONDS_TO_CLOSE = 10


class ServerUnavailable(ToolweaveError):
    """No session could be opened, so nothing was sent. A tool's `retries` apply."""


def over_stdio(parameters: StdioServerParameters) -> Transport:
    @contextlib.asynccontextmanager
    async def transport(session: "_Session") -> AsyncIterator[Any]:
        # In a notebook sys.stderr is not a file that a process could inherit.
        log: Any = sys.__stderr__ or subprocess.DEVNULL
        async with stdio_client(parameters, log) as (incoming, outgoing), anyio.create_task_group() as tasks:
            forward, forwarded = anyio.create_memory_object_stream[Any]()

            async def relay() -> None:
                # Seeing the exit as it happens tells a call that was never sent from one that was lost.
                with forward, contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                    async for message in incoming:
                        await forward.send(message)
                    session.usable = False

            tasks.start_soon(relay)
            with forwarded:
                yield forwarded, outgoing
            tasks.cancel_scope.cancel()

    return transport


def over_http(url: str, headers: Mapping[str, str]) -> Transport:
    @contextlib.asynccontextmanager
    async def transport(session: "_Session") -> AsyncIterator[Any]:
        async def notice(response: httpx2.Response) -> None:
            session.http_status = response.status_code
            # The SDK would report these as an error of the server, which may in fact have done the work.
            if response.status_code in (502, 504):
                raise httpx2.ReadError(f"a gateway answered HTTP {response.status_code}")

        timeout = httpx2.Timeout(10, read=None, pool=None)  # the tool's own timeout bounds a call
        async with (
            httpx2.AsyncClient(headers=headers, timeout=timeout, event_hooks={"response": [notice]}) as http,
            streamable_http_client(url, http_client=http, keep_open_on_network_error=True) as streams,
        ):
            yield streams

    return transport


class _Session:
    def __init__(self, transport: Transport, label: str, seconds_to_open: float) -> None:
        self.usable = True
        self.http_status = 0
        self.process = os.getpid()
        self._label = label
        self._opened: Future[Client] = Future()
        self._opened.set_running_or_notify_cancel()  # one caller's timeout must not cancel it for all
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(
            target=self._run, args=(transport, seconds_to_open), name="toolweave-mcp", daemon=True
        )
        self._thread.start()
        atexit.register(self.close)

    def _run(self, transport: Transport, seconds_to_open: float) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve(transport, seconds_to_open))
        atexit.unregister(self.close)

    async def _serve(self, transport: Transport, seconds_to_open: float) -> None:
        try:
            # A write whose result breaks the server's own output schema has still happened.
            client = Client(transport(self), validate_tool_results=False, cache=None)
            with anyio.fail_after(seconds_to_open) as opening:
                async with client:
                    opening.deadline = float("inf")
                    self._opened.set_result(client)
                    await self._closing.wait()
        except Exception as error:
            self.usable = False
            if not self._opened.done():
                self._opened.set_exception(self._unavailable(error, seconds_to_open))

    def _unavailable(self, error: BaseException, waited: float) -> ServerUnavailable:
        cause = next(cause for cause in causes(error) if not isinstance(cause, BaseExceptionGroup))
        reason = f"no answer in {waited:g} s" if isinstance(cause, TimeoutError) else describe(cause)
        if self.http_status >= 400:
            reason = f"HTTP {self.http_status}"
        return ServerUnavailable(
            f"Could not connect to the MCP server {self._label} ({reason}). "
            "Check its command or address and its credentials, and read what it logged."
        )

    async def run(self, work: Callable[[Client], Awaitable[T]]) -> T:
        client = await asyncio.wrap_future(self._opened)

        async def on_own_loop() -> T:
            return await work(client)

        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(on_own_loop(), self._loop))

    def close(self, *, wait: bool = True) -> None:
        self.usable = False
        if self.process == os.getpid():  # after a fork, the session is the parent's
            with contextlib.suppress(RuntimeError):  # its loop has ended already
                self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join(_SECONDS_TO_CLOSE if wait else 0)


class Connection:
    """Opens a session on first use, and a new one for the first call after it has ended."""

    def __init__(self, transport: Transport, label: str, seconds_to_open: float) -> None:
        self._label = label
        self._open: Callable[[], _Session] = lambda: _Session(transport, label, seconds_to_open)
        self._session: _Session | None = None
        self._lock = threading.Lock()

    def _current(self) -> _Session:
        with self._lock:
            if self._session is None or not self._session.usable or self._session.process != os.getpid():
                if self._session:
                    self._session.close(wait=False)
                self._session = self._open()
            return self._session

    def close(self) -> None:
        if self._session:
            self._session.close()

    async def list_tools(self) -> list[Tool]:
        async def every_page(client: Client) -> list[Tool]:
            tools, cursor = [], None
            for _ in range(_MOST_PAGES):
                page = await client.list_tools(cursor=cursor)
                tools += page.tools
                if not (cursor := page.next_cursor):
                    return tools
            raise ServerUnavailable(f"The MCP server {self._label} lists over {_MOST_PAGES} pages of tools.")

        return await self._current().run(every_page)

    async def call(self, name: str, arguments: dict[str, Any]) -> CallToolResult:
        for _ in range(2):
            session = self._current()
            try:
                return await session.run(lambda client: client.call_tool(name, arguments))
            except SessionNotFoundError:
                session.usable = False  # the server restarted and turned the call away, so it may go again
            except (MCPError, ValidationError) as error:
                failure = self._judge(error)
                break
        else:
            failure = ServerUnavailable(f"The MCP server {self._label} keeps dropping its sessions.")
        # Raised out here, so that the SDK's error is not its context and cannot overrule the verdict.
        raise failure

    def _judge(self, error: MCPError | ValidationError) -> ToolweaveError:
        if isinstance(error, ConnectionClosedError):
            network = error.__cause__
            if isinstance(network, httpx2.TransportError) and not outcome_is_unknown(network):
                return ServerUnavailable(
                    f"Could not reach the MCP server {self._label} ({describe(network)})."
                )
            return OutcomeUnknown(f"The connection to the MCP server {self._label} was lost during the call.")
        if isinstance(error, ValidationError) or error.code == PARSE_ERROR:
            return OutcomeUnknown(f"The MCP server {self._label} sent an answer that cannot be read.")
        return ToolError(error.message)
