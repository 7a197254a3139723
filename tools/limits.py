"""The sizes past which a run refuses, shortens or fails."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """Pass one to `Workflow(limits=...)`. Sizes are in characters."""

    calls_per_turn: int = 2048
    """A turn with more calls runs none of them."""
    argument_size: int = 1_000_000
    argument_depth: int = 32
    result_size: int = 50_000
    """The model gets this much of a longer result, and can page on."""
    nesting: int = 5
    """How deep skills and sub-agents may call each other."""
    steps: int = 1000
    """Graph steps between two pauses of a run."""
    concurrent_calls: int = 512
    """Calls running at once, counted over all runs of the process."""
    threads: int = 64
    """Sync tools running at once, counted likewise. One that has timed out no longer counts."""
    tokens: int | None = None
    """Input and output tokens of one run; past it the model is not asked again."""
    context_tokens: int | None = None
    """The model's context window; by default what its LangChain profile says."""
