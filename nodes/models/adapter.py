"""Asks any LangChain chat model, through its own methods."""

from typing import Any
from urllib.parse import urlsplit

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, HumanMessage, SystemMessage
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.runnables.config import ensure_config, merge_configs

from ...common.errors import UsageError
from ...tools.toolset import Toolset
from .connections import Connections, family_of
from .deltas import CallAssembler
from .prompt import Prompt
from .protocols import Protocol
from .reply import BrokenStream, Reply, Watch, finish_reasons
from .transcript import MISTRAL, Exchange
from .wrappers import Wrapping

_RETRIES = 3
_URL_FIELDS = ("openai_api_base", "anthropic_api_url", "base_url", "endpoint", "azure_endpoint")
_METADATA_KEPT = ("id", "model_name", "model_provider", "output_version")


class Adapter:
    def __init__(self, model: Any, wrapping: Wrapping) -> None:
        self.model, self.wrapping = model, wrapping
        names = (getattr(model, field, None) for field in ("model_name", "model", "deployment_name"))
        self.name = str(wrapping.settings.get("model") or next(filter(None, names), type(model).__name__))
        self.family, self.connections = family_of(model), Connections(model)
        url = next((str(found) for name in _URL_FIELDS if (found := getattr(model, name, None))), "")
        host = urlsplit(url).netloc.rpartition("@")[2]
        self.origin = f"{self.family or type(model).__name__}:{self.name}@{host}"
        profile = getattr(model, "profile", None) or {}
        self.window: int | None = getattr(model, "num_ctx", None) or profile.get("max_input_tokens")
        stated = (
            getattr(model, "max_retries", None)
            if "max_retries" in getattr(model, "model_fields_set", ())
            else None
        )
        self.client_retries = not self.family and getattr(model, "max_retries", 0) != 0
        """Its own client retries failed requests, and two layers of retries would multiply."""
        self.retries: int = next(n for n in (wrapping.retries, stated, _RETRIES) if n is not None)
        self._user_speaks_last = self.family == "anthropic" or bool(MISTRAL.search(self.origin))

    def streams(self, prompt: Prompt, watch: Watch) -> bool:
        disabled = getattr(self.model, "disable_streaming", False)
        if disabled is True or (disabled and prompt.offer.functions):
            return False
        # A model that streams inside `ainvoke` would complete cut-off JSON before we saw it.
        streaming = bool(getattr(self.model, "streaming", self.family == "ollama"))
        if streaming or "streaming" in getattr(self.model, "model_fields_set", ()):
            return streaming
        handlers = prompt.callbacks.handlers if prompt.callbacks else ()
        return watch.wanted or any(hasattr(handler, "tap_output_aiter") for handler in handlers)

    def exchanges(self, prompt: Prompt) -> list[Exchange]:
        """Some providers reject a conversation that ends with an answer, as after an earlier group."""
        if self._user_speaks_last and prompt.exchanges and prompt.exchanges[-1].messages[-1].type == "ai":
            return [*prompt.exchanges, Exchange([HumanMessage("Continue.")])]
        return prompt.exchanges

    def outgoing(self, exchange: Exchange, protocol: Protocol, tools: Toolset) -> list[BaseMessage]:
        if self not in exchange.converted:
            first, *answers = exchange.for_provider(self.origin, tools)
            made_calls = isinstance(first, AIMessage) and answers
            exchange.converted[self] = protocol.render(first, answers) if made_calls else [first]  # type: ignore[arg-type]
        return exchange.converted[self]  # type: ignore[no-any-return]

    def messages(self, prompt: Prompt, protocol: Protocol) -> list[BaseMessage]:
        system = protocol.system(prompt)
        history = [
            m
            for exchange in self.exchanges(prompt)
            for m in self.outgoing(exchange, protocol, prompt.offer.tools)
        ]
        return [SystemMessage(system), *history] if system else history

    def _bind(self, model: Any, prompt: Prompt, protocol: Protocol) -> Any:
        options = protocol.options(prompt)
        if "functions" in options and (
            self.family in ("anthropic", "ollama") or getattr(model, "use_responses_api", None)
        ):
            raise UsageError(f"Only Chat Completions has protocol='functions'. Use 'native' for {self.name}.")
        if tools := [*options.pop("tools", ()), *self.wrapping.hosted_tools]:
            # LangChain's own word for "required" is the one that every provider's class knows.
            words = {"auto": None, "required": "any"}
            choice: Any = (
                words.get(prompt.choice, prompt.choice) if options.pop("tool_choice", None) else None
            )
            if choice == "none" and self.family == "anthropic":
                choice = {"type": "none"}
            extras = {"tool_choice": choice, "strict": prompt.offer.strict}
            try:
                model = model.bind_tools(tools, **{name: value for name, value in extras.items() if value})
            except NotImplementedError:
                raise UsageError(
                    f"{self.name} has no tool calling. Use protocol='json' or 'react'."
                ) from None
        options = self.wrapping.settings | options
        if not tools:
            options.pop("parallel_tool_calls", None)  # OpenAI rejects it without tools
        return model.bind(**options) if options else model

    async def ask(self, prompt: Prompt, protocol: Protocol, watch: Watch) -> Reply:
        bound, key = prompt.offer.converted.setdefault(self, {}), (protocol, prompt.choice)
        plain = self.connections.model()
        made_from, model = bound.get(key, (None, None))
        if made_from is not plain:
            model = self._bind(plain, prompt, protocol)
            bound[key] = plain, model
        messages = self.messages(prompt, protocol)
        config = merge_configs(ensure_config(), self.wrapping.config) if self.wrapping.config else None
        reply, assembler = Reply(), CallAssembler(watch.call)
        if stream := self.streams(prompt, watch):
            chunks = []
            async for chunk in model.astream(messages, config):
                chunks.append(chunk)
                watch.text(chunk.text)
                for piece in getattr(chunk, "tool_call_chunks", ()):
                    assembler.add(piece.get("index"), piece.get("id"), piece.get("name"), piece.get("args"))
            message = add_ai_message_chunks(*chunks) if isinstance(chunks[0], AIMessageChunk) else chunks[0]
        else:
            message = await model.ainvoke(messages, config)
            watch.text(message.text)
        # LangChain notices a stream that just stops only on a provider's own address.
        states_its_end = self.family and plain.require_finish_signal is not False
        if states_its_end and (stream or self.family == "ollama") and not finish_reasons(message):
            raise BrokenStream("the stream ended before the reply did")
        reply.read_calls(message)
        if streamed := assembler.calls():
            reply.calls, reply.ordered = streamed, True
        usage = message.usage_metadata
        reply.text = str(message.text) or _refusal(message)
        reply.blocks = None if isinstance(message.content, str) else message.content
        reply.tokens = (usage["input_tokens"], usage["output_tokens"]) if usage else None
        # llama.cpp's Responses API calls a reply complete although it has used up its tokens.
        most = self.wrapping.settings.get("max_tokens") or getattr(plain, "max_tokens", None)
        reply.truncated |= bool(usage and most and usage["output_tokens"] >= most)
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


def _refusal(message: AIMessage) -> str:
    holders = (message.additional_kwargs, *(block for block in message.content if isinstance(block, dict)))
    return "".join(holder.get("refusal") or "" for holder in holders)
