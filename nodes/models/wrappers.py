"""What `bind`, `with_config`, `with_retry` and `with_fallbacks` have wrapped around a chat model."""

from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.runnables import RunnableBinding, RunnableConfig, RunnableWithFallbacks
from langchain_core.runnables.config import merge_configs
from langchain_core.runnables.retry import RunnableRetry

_SCHEMA_FIELDS = {"function", "parameters", "input_schema"}


@dataclass(frozen=True, slots=True)
class Wrapping:
    settings: dict[str, Any] = field(default_factory=dict)
    hosted_tools: list[Any] = field(default_factory=list)
    """Tools that the provider runs itself, such as its web search."""
    config: RunnableConfig = field(default_factory=RunnableConfig)
    retries: int | None = None


def unwrapped(model: Any, outer: Wrapping) -> list[tuple[Any, Wrapping]]:
    """The model, then its fallbacks. Binding tools to a wrapper would lose what the wrapper holds."""
    if isinstance(model, list | tuple):
        return [found for each in model for found in unwrapped(each, outer)]
    if isinstance(model, RunnableWithFallbacks):
        return unwrapped([model.runnable, *model.fallbacks], outer)
    if isinstance(model, RunnableRetry):
        outer = replace(outer, retries=model.max_attempt_number - 1)
    elif not isinstance(model, RunnableBinding):
        return [(model, outer)]
    # Which functions are offered, and whether one must be called, is each node's to say.
    settings = {name: value for name, value in model.kwargs.items() if name not in ("tools", "tool_choice")}
    hosted = [
        t for t in model.kwargs.get("tools", ()) if isinstance(t, dict) and not _SCHEMA_FIELDS & t.keys()
    ]
    config = merge_configs(model.config, outer.config)
    return unwrapped(
        model.bound, Wrapping(settings | outer.settings, outer.hosted_tools or hosted, config, outer.retries)
    )
