"""Asks any LangChain chat model, through its own methods."""

from typing import Any
from urllib.parse import urlsplit

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, SystemMessage
from langchain_core.messages.ai import add_ai_message_chunks

from ...common.errors import UsageError
from ...tools.toolset import Toolset
from .deltas import CallAssembler
from .prompt import Prompt
from .protocols import Protocol
from .reply import Reply, Watch
from .transcript import Exchange

_URL_FIELDS = ("openai_api_base", "anthropic_api_url", "base_url", "endpoint", "azure_endpoint")
_METADATA_KEPT = ("id", "model_name", "model_provider", "output_version")


class Adapter:
    def __init__(self, model: Any, retries: int | None = None) -> None:
        self.model = model
        self.name = str(
            getattr(model, "model_name", None) or getattr(model, "model", None) or type(model).__name__
        )
        url = next((str(found) for name in _URL_FIELDS if (found := getattr(model, name, None))), "")
        self.origin = f"{self.name}@{urlsplit(url).netloc.rpartition('@')[2] or type(model).__name__}"
        self.window: int | None = (getattr(model, "profile", None) or {}).get("max_input_tokens")
        self.client_retries = retries is None and getattr(model, "max_retries", 0) != 0
        """Its own client retries failed requests, and two layers of retries would multiply."""
        self.retries = 3 if retries is None else retries

    def streams(self, prompt: Prompt, watch: Watch) -> bool:
        disabled = getattr(self.model, "disable_streaming", False)
        if disabled is True or (disabled and prompt.offer.functions):
            return False
        handlers = prompt.callbacks.handlers if prompt.callbacks else ()
        listening = watch.wanted or any(hasattr(handler, "tap_output_aiter") for handler in handlers)
        stated = "streaming" in getattr(self.model, "model_fields_set", ())
        return bool(self.model.streaming) if stated else listening

    def outgoing(self, exchange: Exchange, protocol: Protocol, tools: Toolset) -> list[BaseMessage]:
        if self not in exchange.converted:
            first, *answers = exchange.for_provider(self.origin, tools)
            made_calls = isinstance(first, AIMessage) and answers
            exchange.converted[self] = protocol.render(first, answers) if made_calls else [first]  # type: ignore[arg-type]
        return exchange.converted[self]  # type: ignore[no-any-return]

    def messages(self, prompt: Prompt, protocol: Protocol) -> list[BaseMessage]:
        system = protocol.system(prompt)
        history = [
            m for exchange in prompt.exchanges for m in self.outgoing(exchange, protocol, prompt.offer.tools)
        ]
        return [SystemMessage(system), *history] if system else history

    def _bound(self, prompt: Prompt, protocol: Protocol) -> Any:
        key = (self, protocol, prompt.choice)
        if key not in prompt.offer.converted:
            options = protocol.options(prompt)
            if "tools" not in options:
                bound = self.model.bind(**options) if options else self.model
            else:
                # LangChain's own word for "required" is the one that every provider's class knows.
                choice = {"auto": None, "required": "any"}.get(prompt.choice, prompt.choice)
                if choice == "none" and "Anthropic" in type(self.model).__name__:
                    choice = {"type": "none"}  # type: ignore[assignment]
                extras = ({"tool_choice": choice} if choice else {}) | (
                    {"strict": True} if prompt.offer.strict else {}
                )
                try:
                    bound = self.model.bind_tools(options["tools"], **extras)
                except NotImplementedError:
                    raise UsageError(
                        f"{self.name} has no tool calling. Use protocol='json' or 'react'."
                    ) from None
            prompt.offer.converted[key] = bound
        return prompt.offer.converted[key]

    async def ask(self, prompt: Prompt, protocol: Protocol, watch: Watch) -> Reply:
        model, messages = self._bound(prompt, protocol), self.messages(prompt, protocol)
        reply, assembler = Reply(), CallAssembler(watch.call)
        if self.streams(prompt, watch):
            chunks = []
            async for chunk in model.astream(messages):
                chunks.append(chunk)
                watch.text(chunk.text)
                for piece in getattr(chunk, "tool_call_chunks", ()):
                    assembler.add(piece.get("index"), piece.get("id"), piece.get("name"), piece.get("args"))
            message = add_ai_message_chunks(*chunks) if isinstance(chunks[0], AIMessageChunk) else chunks[0]
        else:
            message = await model.ainvoke(messages)
            watch.text(message.text)
        reply.read_calls(message)
        if streamed := assembler.calls():
            reply.calls, reply.ordered = streamed, True
        usage = message.usage_metadata
        reply.text = str(message.text) or message.additional_kwargs.get("refusal") or ""
        reply.blocks = None if isinstance(message.content, str) else message.content
        reply.tokens = (usage["input_tokens"], usage["output_tokens"]) if usage else None
        reply.extras = {
            k: v
            for k, v in message.additional_kwargs.items()
            if k not in ("tool_calls", "function_call") and v
        }
        reply.metadata = {
            name: message.response_metadata[name]
            for name in _METADATA_KEPT
            if name in message.response_metadata
        }
        return reply
