"""A copy of a provider's model for each event loop, whose client neither retries nor waits for ever.

Connections belong to the loop that opened them, and blocking calls use another loop than async ones.
LangChain shares one pool among them all. An HTTP client that the user gave is used as it is.
"""

import asyncio
from collections.abc import Callable
from typing import Any

_LONGEST_SILENCE = 600.0  # seconds, as in the providers' own SDKs


def _openai(model: Any) -> Any:
    from .pools import PooledClient

    if (given := model.root_async_client) is None:
        return model
    client = given.with_options(
        max_retries=0,
        timeout=given.timeout or _LONGEST_SILENCE,
        http_client=model.http_async_client or PooledClient(),
    )
    return model.model_copy(update={"root_async_client": client, "async_client": client.chat.completions})


def _anthropic(model: Any) -> Any:
    import anthropic

    if model.async_client:
        changes = {"async_client": model.async_client.with_options(max_retries=0)}
    elif model.http_async_client:
        changes = {}
    else:
        changes = {
            "http_async_client": anthropic.DefaultAsyncHttpxClient(proxy=model.anthropic_proxy),
            "default_request_timeout": model.default_request_timeout or _LONGEST_SILENCE,
        }
    copy = model.model_copy(update=changes | {"max_retries": 0})
    for cached in vars(copy).keys() - type(model).model_fields.keys():
        del vars(copy)[cached]  # among them the client that it has built
    return copy


def _ollama(model: Any) -> Any:
    settings = {"timeout": _LONGEST_SILENCE} | (model.client_kwargs or {})
    # Validating is what builds its client.
    return model.model_validate(
        model.model_copy(update={"client_kwargs": settings, "validate_model_on_init": False})
    )


_COPIERS: dict[str, Callable[[Any], Any]] = {"openai": _openai, "anthropic": _anthropic, "ollama": _ollama}


def family_of(model: Any) -> str | None:
    """`openai`, `anthropic` or `ollama`, if the model's class is or extends one from that package."""
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    return next((family for family in _COPIERS if f"langchain_{family}" in packages), None)


class Connections:
    def __init__(self, model: Any) -> None:
        self._model, self._family = model, family_of(model)
        self._copies: dict[asyncio.AbstractEventLoop, Any] = {}

    def model(self) -> Any:
        """The model to ask from the running loop."""
        if self._family is None:
            return self._model
        loop = asyncio.get_running_loop()
        if (copy := self._copies.get(loop)) is None:
            copy = _COPIERS[self._family](self._model)
            self._copies = {other: kept for other, kept in self._copies.items() if not other.is_closed()} | {
                loop: copy
            }
        return copy
