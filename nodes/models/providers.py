"""From what a user passes as `model` to the adapters that ask it."""

import os
import sys
from typing import Any

from ...common.errors import DeclarationError, UsageError, did_you_mean, listing
from ...common.extras import require
from .adapter import Adapter
from .wrappers import Wrapping, unwrapped

_PROVIDERS = ("openai", "openai-responses", "anthropic", "ollama")


def _key(variable: str, base_url: str | None) -> str:
    """A server of one's own often needs no key."""
    if key := os.environ.get(variable) or (base_url and "unused"):
        return key
    raise UsageError(
        f"The model needs an API key. Set {variable}, or give the base URL of a server that needs none."
    )


def split_name(name: str) -> tuple[str, str]:
    provider, _, model = name.partition(":")
    if provider not in _PROVIDERS or not model:
        raise DeclarationError(
            f"The model {name!r} must be written as 'provider:name', as in 'openai:gpt-4o-mini'."
            f"{did_you_mean(provider, _PROVIDERS)} The providers: {listing(_PROVIDERS)}. "
            "For any other, pass its LangChain chat model."
        )
    return provider, model


def chat_model(name: str, *, base_url: str | None = None) -> Any:
    """The model for `"provider:name"`. It streams, so that reads can start before the reply ends."""
    provider, model = split_name(name)
    if provider == "ollama":
        return require("langchain_ollama", "ollama").ChatOllama(model=model, base_url=base_url)
    options: dict[str, Any] = {"model": model, "streaming": True, "stream_usage": True}
    if provider == "anthropic":
        base_url = base_url or os.environ.get("ANTHROPIC_BASE_URL") or os.environ.get("ANTHROPIC_API_URL")
        kind, key = (
            require("langchain_anthropic", "anthropic").ChatAnthropic,
            _key("ANTHROPIC_API_KEY", base_url),
        )
    else:
        base_url = base_url or os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_BASE")
        key = _key("OPENAI_API_KEY", base_url)
        from langchain_openai import ChatOpenAI as kind

        options |= {"use_responses_api": True} if provider == "openai-responses" else {}
    options |= {"base_url": base_url} if base_url else {}
    return kind(**options, api_key=key)


def adapters_for(model: Any) -> list[Adapter]:
    """The model's adapter, then those of its fallbacks."""
    adapters = [_adapter(each, wrapping) for each, wrapping in unwrapped(model, Wrapping())]
    if not adapters:
        raise UsageError("`model` is an empty list. Give at least one model.")
    return adapters


def _adapter(model: Any, wrapping: Wrapping) -> Adapter:
    model = chat_model(model) if isinstance(model, str) else model
    if not hasattr(model, "ainvoke"):
        raise UsageError(
            f"`model` must be a LangChain chat model or 'provider:name', not a {type(model).__name__}."
        )
    if "langchain_openai" in sys.modules:  # else it is no ChatOpenAI, and the import takes a second
        from . import openai_chat

        if openai_chat.serves(model, wrapping):
            return openai_chat.OpenAIChat(model, wrapping)
    return Adapter(model, wrapping)
