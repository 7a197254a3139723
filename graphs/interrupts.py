"""A node of the user's that calls `interrupt()` gets a request, as a gate does."""

from typing import Any

from langgraph.types import Command, Interrupt

from ..nodes.session import Paused, Scope
from ..tools.values import to_json
from .compiler import Compiled


def pause_for(scope: Scope, interrupts: list[Interrupt]) -> Paused:
    journal = scope.session.journal
    for raised in interrupts:
        key, value = _interrupt_key(scope, raised), raised.value
        if not (isinstance(value, dict) and "toolweave_requests" in value) and not journal.requests(key):
            shown = to_json(value)
            question = shown if isinstance(shown, str) else "The workflow asks for a decision."
            arguments = shown if isinstance(shown, dict) else {"value": shown}
            journal.ask(key, "gate", {"question": question, "arguments": arguments, "interrupt": raised.id})
    mine = (request for request in journal.all_requests() if request.key.startswith(scope.key))
    return Paused([request for request in mine if request.status == "pending"])


async def answers_to_interrupts(compiled: Compiled, scope: Scope, config: Any) -> Command[Any] | None:
    """`interrupt()` returns True or False; or the edited arguments, of which a lone `value` is unwrapped."""
    journal, answers = scope.session.journal, {}
    if any("interrupt" in request.data for request in journal.all_requests()):
        # LangGraph would hand an answer that it has had before to the node's next question.
        for raised in (await compiled.graph.aget_state(config)).interrupts:
            for request in journal.requests(_interrupt_key(scope, raised)):
                edited = request.decision.get("arguments")
                value = edited["value"] if edited and edited.keys() == {"value"} else edited
                if request.status != "pending":
                    answers[raised.id] = request.status == "approved" if edited is None else value
    return Command(resume=answers) if answers else None


def _interrupt_key(scope: Scope, raised: Interrupt) -> str:
    return scope.extend(f"interrupt-{raised.id}")
