"""Asks a `ChatOpenAI` on Chat Completions, with its own client, settings and callbacks.

Its stock methods lose the raw arguments and the reasoning fields, and convert the whole history twice on
every round. Here each message is converted once, and the reply is read as the server sent it.
"""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from typing import Any

import openai
from langchain_core.callbacks import AsyncCallbackManager
from langchain_core.globals import get_llm_cache
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    ToolMessage,
    convert_to_openai_messages,
)
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, LLMResult
from langchain_core.runnables.config import merge_configs
from langchain_openai import ChatOpenAI

from ...common.jsontext import dumps
from ...tools.calls import read_calls
from ...tools.limits import Limits
from .adapter import Adapter
from .deltas import CallAssembler
from .prompt import Prompt
from .protocols import Protocol
from .reply import CALL_EXTRAS, CUT_OFF, BrokenStream, Reply, Watch
from .wrappers import Wrapping

_SENT_BACK = ("reasoning_content", "reasoning", "reasoning_details")
_RESPONSES_SETTINGS = {
    "context_management",
    "include",
    "previous_response_id",
    "reasoning",
    "text",
    "truncation",
}
# LangChain sends some models to the Responses API by their name; it is left to decide for all such.
_RESPONSES_NAMES = re.compile(r"codex|^gpt-5[.\d]*-(pro|sol)|^gpt-([6-9]|\d\d+[-.](?!turbo))")
_SIGNS_CALLS = re.compile(r"gemini-[3-9]")
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_REASONS_BEFORE_CALLS = re.compile(r"deepseek-(chat|reasoner|flash|v\d)")
_REQUEST_OPTIONS = {"extra_headers": "headers", "extra_query": "params", "timeout": "timeout"}


def serves(model: Any, wrapping: Wrapping) -> bool:
    """Subclasses, caches and the Responses API have behaviour of their own, which LangChain must supply."""
    if type(model) is not ChatOpenAI or not isinstance(model.root_async_client, openai.AsyncOpenAI):
        return False
    settings = {*model.asdict(), *wrapping.settings}
    cached = model.cache or (model.cache is None and get_llm_cache())
    if cached or wrapping.hosted_tools or {"response_format", "tools"} & settings:
        return False
    if model.use_responses_api is not None:
        return not model.use_responses_api
    by_setting = model.use_previous_response_id or model.output_version == "responses/v1"
    return not (by_setting or _RESPONSES_SETTINGS & settings or _RESPONSES_NAMES.search(model.model_name))


def _wire(value: Any) -> bytes:
    return dumps(value).encode(errors="replace")  # a lone surrogate is not valid in a request


def _message(message: BaseMessage) -> dict[str, Any]:
    if isinstance(message, ToolMessage) and isinstance(message.content, str):
        return {"role": "tool", "tool_call_id": message.tool_call_id, "content": message.content}
    if message.type == "human" and isinstance(message.content, str) and not message.name:
        return {"role": "user", "content": message.content}
    if not isinstance(message, AIMessage):
        return convert_to_openai_messages([message])[0]
    stated = message.additional_kwargs
    wire: dict[str, Any] = {"role": "assistant", "content": str(message.text)}
    wire |= {name: stated[name] for name in (*_SENT_BACK, "function_call") if name in stated}
    if message.tool_calls:
        extras = stated.get(CALL_EXTRAS, {})
        wire["tool_calls"] = [
            {
                "id": call["id"],
                "type": "function",
                "function": {"name": call["name"], "arguments": dumps(call["args"])},
            }
            | ({"extra_content": extras[call["id"]]} if call["id"] in extras else {})
            for call in message.tool_calls
        ]
    if message.tool_calls or "function_call" in wire:
        wire["content"] = wire["content"] or None
    return wire


class OpenAIChat(Adapter):
    def __init__(self, model: ChatOpenAI, wrapping: Wrapping) -> None:
        super().__init__(model, wrapping)
        given = model.asdict() | wrapping.settings
        settings = {k: v for k, v in given.items() if k not in ("_type", "model_name", "stream")}
        if "max_tokens" in settings:  # as ChatOpenAI does
            settings["max_completion_tokens"] = settings.pop("max_tokens")
        self._options: Any = {ours: settings.pop(k) for k, ours in _REQUEST_OPTIONS.items() if k in settings}
        extra_body = settings.pop("extra_body", None)
        self._settings = settings | (extra_body or {})
        self._system_role = "developer" if re.match(r"o\d", model.model_name) else "system"

    def _encode(self, message: BaseMessage) -> dict[str, Any]:
        """Calls that another model made get a stand-in for the field that this one demands of its own."""
        wire = _message(message)
        if calls := wire.get("tool_calls"):
            if _SIGNS_CALLS.search(self.name):
                calls[0].setdefault("extra_content", _UNSIGNED)
            if _REASONS_BEFORE_CALLS.match(self.name):
                wire.setdefault("reasoning_content", "")
        return wire

    def _body(self, prompt: Prompt, protocol: Protocol, stream: bool) -> bytes:
        heads, key = prompt.offer.converted.setdefault(self, {}), (protocol, prompt.choice, stream)
        if key not in heads:
            fields = self._settings | protocol.options(prompt) | {"stream": stream}
            if stream and self.model.stream_usage:
                fields.setdefault("stream_options", {"include_usage": True})
            if "tools" not in fields:
                fields.pop("parallel_tool_calls", None)  # OpenAI rejects it without tools
            heads[key] = _wire(fields)[:-1] + b',"messages":['
        system = protocol.system(prompt)
        parts = [_wire({"role": self._system_role, "content": system})] if system else []
        for exchange in self.exchanges(prompt):
            if (wire := exchange.converted.get(self.origin)) is None:
                messages = self.outgoing(exchange, protocol, prompt.offer.tools)
                wire = exchange.converted[self.origin] = _wire(list(map(self._encode, messages)))[1:-1]
            parts.append(wire)
        return b"".join([heads[key], b",".join(parts), b"]}"])

    async def ask(self, prompt: Prompt, protocol: Protocol, watch: Watch) -> Reply:
        model = self.model
        if model.rate_limiter:
            await model.rate_limiter.aacquire()
        if not (prompt.callbacks or model.callbacks or self.wrapping.config):
            return await self._request(prompt, protocol, watch, None)
        about = {"ls_provider": "openai", "ls_model_name": self.name, "ls_model_type": "chat"}
        config = merge_configs({"callbacks": prompt.callbacks, "metadata": about}, self.wrapping.config)
        manager = AsyncCallbackManager.configure(
            config.get("callbacks"),
            model.callbacks,
            model.verbose,
            config.get("tags"),
            model.tags,
            config["metadata"],
            model.metadata,
        )
        (run,) = await manager.on_chat_model_start(
            {"name": model.get_name(), "id": model.lc_id()},
            [self.messages(prompt, protocol)],
            invocation_params=model.asdict() | self.wrapping.settings | protocol.options(prompt),
            name=config.get("run_name") or model.get_name(),
        )
        try:
            reply = await self._request(prompt, protocol, watch, run)
        except BaseException as error:
            await run.on_llm_error(error)
            raise
        message = reply.message(prompt.reply_id, prompt.offer.tools, Limits(), set())
        await run.on_llm_end(
            LLMResult(generations=[[ChatGeneration(message=message)]], llm_output=reply.metadata)
        )
        return reply

    async def _request(self, prompt: Prompt, protocol: Protocol, watch: Watch, run: Any) -> Reply:
        stream = self.streams(prompt, watch)
        answer: Any = await self.connections.model().root_async_client.post(
            "/chat/completions",
            content=self._body(prompt, protocol, stream),
            cast_to=bytes,
            options=self._options,
            stream=stream,
            stream_cls=openai.AsyncStream[bytes],
        )
        reading = _Reading(watch)
        if not stream:
            return reading.whole(answer)
        try:
            if "json" in answer.response.headers.get("content-type", ""):
                return reading.whole(await answer.response.aread())
            async for event in _events(answer.response.aiter_bytes(), self.model.stream_chunk_timeout):
                if (text := reading.piece(event)) and run:
                    chunk = ChatGenerationChunk(message=AIMessageChunk(content=text, id=prompt.reply_id))
                    await run.on_llm_new_token(text, chunk=chunk)
        finally:
            await answer.close()
        return reading.streamed()


async def _events(chunks: AsyncIterator[bytes], patience: float | None) -> AsyncIterator[bytes]:
    """The data of each server-sent event. The SDK's reader hides whether the stream reached its end."""
    rest = b""
    while True:
        async with asyncio.timeout(patience or None):
            chunk = await anext(chunks, None)
        *lines, rest = (rest + (b"\n" if chunk is None else chunk)).split(b"\n")
        for line in lines:
            if line.startswith(b"data:") and (data := line[5:].strip()):
                yield data
        if chunk is None:
            return


class _Reading:
    """One reply, put together from a whole response or from its pieces."""

    def __init__(self, watch: Watch) -> None:
        self._watch, self._reply = watch, Reply()
        self._texts: list[str] = []
        self._calls = CallAssembler(watch.call)
        self._ended = False

    def _read(self, body: bytes, field: str) -> tuple[dict[str, Any], str]:
        try:
            data = json.loads(body)
        except (ValueError, RecursionError):
            data = None
        if not isinstance(data, dict):
            raise BrokenStream(f"the server's answer is not a JSON object: {body[:80]!r}")
        reply = self._reply
        if error := data.get("error"):
            raise BrokenStream(f"the server reported: {error}", error)
        if data.get("model"):
            reply.metadata["model_name"] = data["model"]
        if usage := data.get("usage"):
            reply.tokens = usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0
        choice: Any = next((c for c in data.get("choices") or () if not c.get("index")), {})
        if finish := choice.get("finish_reason"):
            self._ended, reply.truncated = True, finish in CUT_OFF
        message = choice.get(field) or {}
        for name in _SENT_BACK:
            if message.get(name) is not None:
                reply.extras[name] = (
                    reply.extras[name] + message[name] if name in reply.extras else message[name]
                )
        content = message.get("content") or message.get("refusal") or ""
        text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
        if text:
            self._texts.append(text)
            self._watch.text(text)
        return message, text

    def whole(self, body: bytes) -> Reply:
        message, self._reply.text = self._read(body, "message")
        legacy = [message["function_call"]] if message.get("function_call") else []
        self._reply.calls = read_calls(message.get("tool_calls") or legacy)
        return self._reply

    def piece(self, event: bytes) -> str:
        if event == b"[DONE]":
            self._ended = True
            return ""
        delta, text = self._read(event, "delta")
        legacy = [{"function": delta["function_call"]}] if delta.get("function_call") else []
        for call in delta.get("tool_calls") or legacy:
            function = call.get("function") or {}
            self._calls.add(
                call.get("index"),
                call.get("id"),
                function.get("name"),
                function.get("arguments"),
                call.get("extra_content"),
            )
        return text

    def streamed(self) -> Reply:
        if not self._ended:
            raise BrokenStream("the stream ended before the reply did")
        self._reply.text, self._reply.calls = "".join(self._texts), self._calls.calls()
        return self._reply
