"""A join of nodes that may turn aside, such as two gates that must both approve.

LangGraph's own join remembers an arrival for as long as the thread lives. An approval from an earlier run,
or an earlier lap of a cycle, would then stand in for one that was refused.
"""

from collections.abc import Callable, Mapping
from typing import Any

from langgraph.types import Command

from ..common.jsontext import digest
from ..state.run import LEDGER


def add_join(builder: Any, schema: Any, exits: Mapping[str, str], target: str) -> None:
    """`exits` maps each source to the node that its edges start from."""
    name = f"join.{digest(sorted(exits), target)[:6]}"

    def arrival(source: str) -> Callable[[Any], Any]:
        async def arrive(values: Any) -> Any:
            return {LEDGER: {f":{name}:{source}": values[LEDGER].get(source, 0)}}

        return arrive

    async def join(values: Any) -> Any:
        # An arrival counts only while the visit that it came from is its source's latest.
        ledger = values[LEDGER]
        if all(ledger.get(f":{name}:{source}") == ledger.get(source, 0) for source in exits):
            return Command(update={LEDGER: {f":{name}:{source}": None for source in exits}}, goto=target)
        return None

    builder.add_node(name, join, input_schema=schema, destinations=(target,))
    for source, exit_node in exits.items():
        builder.add_node(f"{name}.{source}", arrival(source), input_schema=schema)
        builder.add_edge(exit_node, f"{name}.{source}").add_edge(f"{name}.{source}", name)
