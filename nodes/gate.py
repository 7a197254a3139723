"""A node that asks a person."""

from collections.abc import Callable, Collection, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

from langchain_core.messages import HumanMessage
from langgraph.constants import END
from pydantic import ValidationError

from ..common.errors import listing
from ..state.requests import Request
from ..state.run import LEDGER
from ..tools.options import seconds, several
from ..tools.values import to_json
from .attempt import evaluate
from .node import Departure, Node, Visit
from .session import Paused
from .state_shape import Update

_MESSAGE = "message"


class Gate(Node):
    """Waits for a decision. Approval follows the node's edges; rejection and expiry go to `on_reject`.

    `show` is the state keys to judge, or a function of the state; by default the last message, or the
    whole state if it has no messages. The gate is skipped where `when(state)` is false. `into` names a
    state key that receives `{"approved", "by", "reason"}`. `expires` is in seconds, or a timedelta.
    """

    kind = "gate"

    def __init__(
        self,
        question: str | Callable[[Any], str],
        *,
        show: str | Sequence[str] | Callable[[Any], Any] | None = None,
        when: Callable[[Any], Any] | None = None,
        on_reject: str = END,
        into: str | None = None,
        approvers: str | Collection[str] = (),
        expires: float | timedelta | None = None,
        description: str = "",
    ) -> None:
        self.question, self.on_reject = question, on_reject
        self.description = description or (question if isinstance(question, str) else "")
        self._show, self._when, self._into = show, when, into
        self._approvers, self._expires = list(several(approvers)), seconds(expires)
        self.state_keys = [*(() if callable(show) else several(show)), *several(into)]

    def detours(self, router: str | None) -> Sequence[str]:
        return [self.on_reject]

    async def run(self, visit: Visit) -> Departure:
        journal = visit.session.journal
        requests = journal.requests(visit.entry.key)
        if not requests:
            if not await self._applies(visit):
                visit.entry.data["skipped"] = True
                return Departure()
            requests = [journal.ask(visit.entry.key, "gate", self._request(visit), expires=self._expires)]
        request = requests[-1]
        if request.status == "pending":
            raise Paused([request])
        approved = request.status == "approved"
        verdict = {"approved": approved, "by": request.by, "reason": request.reason}
        updates: list[Update] = [(self._into, verdict)] if self._into else []
        if approved:
            try:
                return Departure(updates + self._edits(visit, request))
            except ValidationError as error:
                faults = listing(fault["msg"] for fault in error.errors())
                again = self._request(visit)
                again["question"] += f" (The last edit was not valid: {faults}.)"
                raise Paused([journal.ask(visit.entry.key, "gate", again, expires=self._expires)]) from None
        visit.entry.data["route"] = [self.on_reject]
        if self.on_reject != END and visit.messages:  # so that a group can try again and do better
            said = f"{request.by} rejected this." if request.by else "Nobody approved this in time."
            updates.append(
                ("messages", [HumanMessage(f"{said} {request.reason or ''}".strip(), id=visit.entry.key)])
            )
        return Departure(updates, goto=self.on_reject)

    async def _applies(self, visit: Visit) -> bool:
        try:
            return self._when is None or bool(await evaluate(partial(self._when, visit.state)))
        except Exception:
            return True  # a rule that fails must not open the gate

    def _request(self, visit: Visit) -> dict[str, Any]:
        values, editable = visit.place.shape.with_updates(visit.values, []), []
        if callable(self._show):
            shown = to_json(self._show(visit.state))
        elif self._show is None and visit.messages:
            shown, editable = {_MESSAGE: str(visit.messages[-1].text)}, [_MESSAGE]
        else:
            keys = several(self._show) or [key for key in values if key not in (LEDGER, "messages")]
            shown, editable = (
                {key: to_json(values.get(key)) for key in keys},
                [k for k in keys if k != "messages"],
            )
        return {
            "question": self.question(visit.state) if callable(self.question) else self.question,
            "arguments": shown if isinstance(shown, dict) else {"value": shown},
            "editable": editable,
            "approvers": self._approvers,
            "secrets": visit.session.secrets,
        }

    def _edits(self, visit: Visit, request: Request) -> list[Update]:
        shown, shape = request.data["arguments"], visit.place.shape
        edits = {
            key: value
            for key, value in request.decision.get("arguments", {}).items()
            if value != shown.get(key)
        }
        if self._show is None and visit.messages and edits:
            edited = visit.messages[-1].model_copy(update={"content": edits[_MESSAGE]})
            by_id: list[Update] = [("messages", [edited])]
            # Where the reducer replaces by id, this keeps what other branches add.
            if len(shape.with_updates(visit.values, by_id)["messages"]) == len(visit.messages):
                return by_id
            return [shape.replacing("messages", [*visit.messages[:-1], edited])]
        return [shape.replacing(key, shape.convert(key, value)) for key, value in edits.items()]
