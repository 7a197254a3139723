"""Runs a model's Python code in pydantic-monty: another interpreter, in another process."""

from collections.abc import Mapping
from typing import Any, Unpack

from ...common.errors import DeclarationError, ToolError
from ...common.extras import require
from ..options import ToolOptions
from ..tool import Tool, tool

_MOST_CHARACTERS = 1_000_000
_PRINTED_SHOWN_ON_FAILURE = 1000


def python_tool(
    *, max_seconds: float = 5, max_memory: int = 128_000_000, **options: Unpack[ToolOptions]
) -> Tool:
    """`execute_python_code`, with no files, network or environment. Needs the `sandbox` extra.

    `max_memory` is in bytes. Each call starts afresh.
    """
    if max_seconds <= 0 or max_memory <= 0:
        raise DeclarationError("max_seconds and max_memory must be positive.")
    monty = require("pydantic_monty", "sandbox")
    limits = {"max_feed_duration_secs": max_seconds, "max_memory": max_memory}

    @tool(reads=[], timeout=max_seconds + 20)
    def execute_python_code(code: str, inputs: dict[str, Any] | None = None) -> dict[str, Any]:
        """Run Python code. Returns the value of its last expression (result) and what it printed (output).

        It has no files, network or third-party packages, and only basic modules such as math, json, re
        and datetime. Nothing is kept between calls.

        Args:
            inputs: Values that the code can use as variables, by name.
        """
        printed = monty.CollectString(_MOST_CHARACTERS)
        try:
            with (
                monty.Monty(max_processes=1, request_timeout=max_seconds + 2) as pool,
                # Sleeping would not count against the time limit.
                pool.checkout(limits=limits, os_policy={"sleep": "zero"}) as session,
            ):
                result = session.feed_run(code, inputs=inputs, print_callback=printed)
        except monty.MontyError as error:
            tail = printed.output[-_PRINTED_SHOWN_ON_FAILURE:]
            raise ToolError(_explain(error) + (f"\nPrinted before that:\n{tail}" if tail else "")) from None
        _require_small(result)
        return {"result": result, "output": printed.output}

    return execute_python_code.with_options(**options)


def _explain(error: Any) -> str:
    if not hasattr(error, "traceback"):
        return f"The sandbox stopped the code: {error}"
    where = "".join(
        f" (line {frame.line}: {(frame.source_line or '').strip():.200})" for frame in error.traceback()[-1:]
    )
    return f"{error.display('type-msg'):.1000}{where}"


def _require_small(result: Any) -> None:
    """A list that holds another twice, forty deep, is tiny in the sandbox and endless as JSON."""
    size, waiting = 0, [result]
    while waiting:
        value = waiting.pop()
        value = getattr(value, "attributes", value)
        if isinstance(value, Mapping):
            waiting += [*value, *value.values()]
        elif isinstance(value, list | tuple | set | frozenset):
            waiting += value
        size += 1 + (len(value) if hasattr(value, "__len__") else 0)
        size += value.bit_length() // 3 if isinstance(value, int) else 0
        if size > _MOST_CHARACTERS:
            raise ToolError(
                f"The result is larger than the limit of {_MOST_CHARACTERS:,} characters. Return less."
            )
