"""The tools of an MCP server."""

import asyncio
import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from ...common.blocking import block_on
from ...common.errors import DeclarationError, ToolError, describe
from ...common.extras import require
from ...common.jsontext import as_text, loads
from ...common.masking import Masker
from ..tool import Tool
from ..toolkit import Selection, Toolkit, chosen, configured
from .credentials import environment_secrets, header_secrets, origin

if TYPE_CHECKING:
    from mcp import types

    from .mcp_connection import Connection


def mcp_tools(
    server: str | Sequence[str | os.PathLike[str]],
    *,
    trusted: bool = False,
    headers: Mapping[str, str] | None = None,
    env: Mapping[str, str] | None = None,
    cwd: str | Path | None = None,
    connect_timeout: float = 30,
    **selection: Unpack[Selection],
) -> Toolkit:
    """Connect to a server, given as a URL or as a command's words, and take its tools.

    Unless the server is `trusted`, its results count as untrusted text and each tool as a write,
    whatever the server says of it. A command inherits only a few basic variables, plus `env`.
    The connection lasts until `close()` or the end of the program. Needs the `mcp` extra.
    """
    sdk = require("mcp", "mcp")
    from .mcp_connection import Connection, ServerUnavailable, over_http, over_stdio

    for name, value in {**(env or {}), **(headers or {})}.items():
        if not isinstance(value, str):
            raise DeclarationError(
                f"The value of {name!r} must be text, not {type(value).__name__}. "
                "If it comes from an environment variable, check that it is set."
            )
    folder = Path(cwd or "").resolve()
    mask = Masker([*header_secrets(headers or {}), *environment_secrets(env or {})])
    if isinstance(server, str) and server.startswith(("http://", "https://")):
        if env or cwd:
            raise DeclarationError("env= and cwd= are for a command. Send credentials to a URL as headers=.")
        connection = Connection(over_http(server, headers or {}), origin(server), connect_timeout)
    elif isinstance(server, list | tuple) and server:
        if headers:
            raise DeclarationError("headers= is for a URL. Pass credentials to a command as env=.")
        command, *arguments = map(os.fspath, server)
        # A restart must find the same files, also if this process has changed its folder since.
        start = sdk.StdioServerParameters(command=command, args=arguments, env=env, cwd=folder)
        connection = Connection(over_stdio(start), repr(Path(command).name), connect_timeout)
    else:
        raise DeclarationError(
            "mcp_tools takes an http(s) URL, or a command as a list of words, as in ['python', 'server.py']."
        )
    try:
        listed = {spec.name: spec for spec in _list_tools(connection, connect_timeout)}
        tools = [_tool(listed[name], connection, mask, trusted) for name in chosen(listed, selection)]
        return Toolkit((configured(tool, listed, selection) for tool in tools), connection.close)
    except BaseException as error:
        connection.close()
        if isinstance(error, ServerUnavailable) and not isinstance(server, str):
            error.add_note(
                f"The command's folder was {folder}. For another, pass cwd=, as in cwd=Path(__file__).parent."
            )
        raise


def _list_tools(connection: "Connection", timeout: float) -> "list[types.Tool]":
    from .mcp_connection import ServerUnavailable

    try:
        # Opening has the same timeout, and the better message.
        return block_on(asyncio.wait_for(connection.list_tools(), 2 * timeout + 10))
    except ServerUnavailable:
        raise
    except Exception as error:
        raise ServerUnavailable(f"The MCP server did not list its tools ({describe(error)}).") from error


def _tool(spec: "types.Tool", connection: "Connection", mask: Masker, trusted: bool) -> Tool:
    async def call(**arguments: Any) -> Any:
        try:
            result = await connection.call(spec.name, arguments)
        except ToolError as error:
            raise ToolError(mask(str(error))) from None
        if result.is_error:
            raise ToolError(mask(_text(result) or as_text(result.structured_content or "The tool failed.")))
        return mask(_value(result))

    hints = spec.annotations if trusted else None
    definition = {"name": spec.name, "description": spec.description, "parameters": spec.input_schema}
    return Tool.from_schema(
        definition,
        call,
        untrusted=not trusted,
        readonly=bool(hints and hints.read_only_hint),
        idempotent=bool(hints and hints.idempotent_hint),
    )


def _value(result: "types.CallToolResult") -> Any:
    """The result as JSON where it has that form, so that later calls can refer to its fields."""
    if (value := result.structured_content) is not None:
        # Servers wrap a value that is not an object, since older versions of the protocol demand one.
        return value["result"] if isinstance(value, dict) and list(value) == ["result"] else value
    text = _text(result)
    if text.startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return loads(text)
    return text


def _text(result: "types.CallToolResult") -> str:
    parts = []
    for block in result.content:
        item = getattr(block, "resource", block)
        facts = (getattr(item, name, None) for name in ("mime_type", "uri"))
        parts.append(getattr(item, "text", f"[{' '.join(map(str, filter(None, (block.type, *facts))))}]"))
    return "\n".join(parts)
