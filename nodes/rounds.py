"""One visit to a group: rounds of a model's turn and its calls.

The whole visit is one graph step, and the journal makes each turn and call durable. After a pause or a
crash the visit starts again from its top, and takes from the journal whatever had happened.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from ..common.errors import RunFailure, listing
from ..common.jsontext import as_text
from ..state.conversation import call_key, calls_in_order, messages_of_turn, updates_of
from ..state.entries import Entry
from ..tools.values import InvalidArguments, parse_arguments, to_json
from . import faults
from .builtins import FinalAnswer
from .history import distrust_history, evidence_in
from .model_turn import Model
from .models.adapter import Adapter
from .models.prompt import Offer, Prompt
from .models.protocols import Protocol
from .models.reply import Reply
from .models.transcript import Exchange, exchanges_of, ids_in
from .node import Departure, Instructions, Visit
from .offering import Catalog, Offering
from .scheduler import Turn
from .state_shape import Update

CHAINING_HINT = (
    "You may make several tool calls in one turn; they are run in a safe order. To use one call's result in "
    'another call of the same turn, write a reference as the value: "{{1.field}}" is that field of the first '
    'call\'s result, and "{{1}}" all of it. Never make up an id. Once you can answer, stop calling tools.'
)
_MOST_HAND_BACKS = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupOptions:
    instructions: Instructions
    final: FinalAnswer | None
    into: str | None
    max_rounds: int | None
    protocol: Protocol | None
    choice: str
    hand_back: bool


class Rounds:
    def __init__(
        self, visit: Visit, options: GroupOptions, catalog: Catalog, adapters: Sequence[Adapter]
    ) -> None:
        self._visit, self._options, self._catalog = visit, options, catalog
        self._place, self._journal = visit.place, visit.session.journal
        self._protocol = options.protocol or visit.place.protocol
        self._system = visit.system(options.instructions)
        self._exchanges = exchanges_of(visit.messages)
        self._model = Model(adapters, self._protocol, visit.entry.key, ids_in(self._exchanges))
        self._site = visit.site(
            catalog.own, state=self._state, said=lambda: self._said, pager=catalog.pager.name
        )
        may_hand_back = options.hand_back and visit.count < _MOST_HAND_BACKS
        self._offering = Offering(catalog, [catalog.final, catalog.hand_back if may_hand_back else None])
        self._messages: list[BaseMessage] = []
        self._updates: list[Update] = []
        self._open_turn: Entry | None = None
        self._nudge: list[Exchange] = []
        self._repeats = faults.Repeats()

    @cached_property
    def _said(self) -> list[Any]:
        return [self._system, *evidence_in(self._visit.messages)]

    def _state(self) -> Any:
        """As a running tool sees it: with all that this visit has done so far."""
        updates = [("messages", self._messages), *self._updates]
        if turn := self._open_turn:
            updates += [
                ("messages", [turn.data["message"]]),
                *updates_of(calls_in_order(turn, self._journal.entries)),
            ]
        return self._place.shape.for_user(self._place.shape.with_updates(self._visit.values, updates))

    async def run(self) -> Departure:
        distrust_history(self._visit.session, self._catalog.tools, self._visit.messages)
        await self._open_offering()
        recorded = {
            turn.position: turn
            for turn in self._journal.children(self._visit.entry.key)
            if turn.status == "done"
        }
        warned = False
        for position in count():
            entry, turn = recorded.get(position), None
            if entry is None:
                prompt = self._prompt(position)
                if position:
                    await self._journal.durable()
                asked = await self._model.ask(self._site, prompt, position, partial(self._fault_in, prompt))
                entry, turn = asked.entry, asked.turn
            if fault := entry.data.get("nudge"):
                if turn and warned and not fault.startswith(faults.REJECTED):
                    raise RunFailure(faults.explain(fault, prompt))
                warned = turn is not None and not fault.startswith(faults.REJECTED)
                said = (
                    [Exchange([AIMessage(text)])] if (text := str(entry.data["message"].text).strip()) else []
                )
                self._nudge = [*said, Exchange([HumanMessage(fault)])]
                continue
            warned, self._nudge = False, []
            if not entry.data["calls"]:
                self._messages.append(entry.data["message"])
                return self._answer(self._typed(entry.data["message"].text) if self._options.final else None)
            if step := self._take_in(entry, await self._run_calls(entry, turn), live=turn is not None):
                return step
        raise AssertionError

    async def _open_offering(self) -> None:
        messages = self._visit.messages
        answers = [message for message in messages if isinstance(message, ToolMessage)]
        request = next((str(m.text) for m in reversed(messages) if m.type == "human"), "")
        texts = (answer.content for answer in answers if isinstance(answer.content, str))
        used = [answer.name for answer in answers if answer.name and answer.status == "success"]
        await self._offering.open(self._site, request, used, texts, self._options.choice)

    def _prompt(self, position: int) -> Prompt:
        most = self._options.max_rounds or self._place.max_rounds
        if position >= most:
            raise RunFailure(
                f"The model took {most} rounds in {self._place.name!r} without answering. "
                "Raise max_rounds and resume the run, or narrow the task."
            )
        offer = self._offering.now(self._site)
        chains = len(offer.tools.by_name.keys() & self._catalog.own.by_name.keys()) > 1
        hinted = self._place.chaining_hint and chains and self._protocol.several_calls and not offer.strict
        system = "\n\n".join(filter(None, [self._system, hinted and CHAINING_HINT]))  # type: ignore[list-item]
        return Prompt(system, [*self._exchanges, *self._nudge], offer, self._choice(offer))

    def _choice(self, offer: Offer) -> str:
        choice = self._options.choice
        if choice == "none" and self._catalog.final:
            return offer.tools.wire_name(self._catalog.final.name)
        if choice in ("auto", "none"):
            return choice
        # Forced for good, the model could never answer.
        if self._messages or not offer.tools:
            return "auto"
        if choice == "required":
            return choice
        return offer.tools.wire_name(choice) if offer.tools.find(choice) else "auto"

    def _fault_in(self, prompt: Prompt, reply: Reply) -> str | None:
        fault = faults.fault_in(reply, prompt, self._protocol)
        if fault or reply.calls or not self._catalog.final:
            return fault
        try:
            self._typed(reply.text)
        except InvalidArguments:
            return f"Give your answer by calling {self._catalog.final.name}."
        return None

    def _typed(self, text: str) -> Any:
        assert self._options.final
        bare = text.strip().removeprefix("```json").strip("`")
        return self._options.final.value(parse_arguments(bare, self._site.limits))

    async def _run_calls(self, entry: Entry, turn: Turn | None) -> list[Entry]:
        keys = (call_key(entry.key, position) for position in range(len(entry.data["calls"])))
        self._model.used_ids.update(call["id"] for call in entry.data["message"].tool_calls)
        if turn is None:
            ended = [call for key in keys if (call := self._journal.entries.get(key)) and call.ended]
            if len(ended) == len(entry.data["calls"]):
                return ended
            turn = Turn(self._site, entry, self._offering.now(self._site).tools)
        self._open_turn = entry
        try:
            calls = await turn.run()
            self._journal.commit()  # the disk works while the next request is put together
            return calls
        finally:
            self._open_turn = None

    def _take_in(self, entry: Entry, calls: list[Entry], *, live: bool) -> Departure | None:
        """Add a finished round to the conversation. Returns the visit's end, if the round was its last."""
        messages = messages_of_turn(entry, self._journal.entries)
        self._messages += messages
        self._updates += self._place.shape.checked(
            list(updates_of(calls_in_order(entry, self._journal.entries)))
        )
        self._offering.learn(calls, self._journal)
        final, hand_back = self._catalog.final, self._catalog.hand_back
        # An answer given beside a call that failed was given too early.
        for call in calls if all(call.status == "done" for call in calls) else ():
            if final and self._options.final and call.name == final.name:
                value = self._options.final.value(call.data.get("given", call.data["arguments"]))
                self._messages.append(AIMessage(as_text(to_json(value)), id=f"{entry.key}.answer"))
                return self._answer(value)
            if call.name == hand_back.name:
                self._visit.entry.data["route"] = [self._place.router]
                return Departure([("messages", self._messages), *self._updates], goto=self._place.router)
        times = self._repeats.note(entry, calls)
        if times == 3 and live:
            names = listing(dict.fromkeys(call.name for call in calls))
            raise RunFailure(
                f"The model is stuck in a loop: it called {names} a third time with the same arguments "
                "and results."
            )
        if times > 1:
            messages = [
                *messages[:-1],
                messages[-1].model_copy(update={"content": messages[-1].text + faults.LOOP_WARNING}),
            ]
        self._exchanges.append(Exchange(messages))
        return None

    def _answer(self, typed: Any) -> Departure:
        last = self._messages[-1]
        # Messages that tools added go before the answer, which stays the conversation's last word.
        updates: list[Update] = [("messages", self._messages[:-1]), *self._updates, ("messages", [last])]
        if self._options.into:
            updates.append((self._options.into, str(last.text) if typed is None else typed))
        return Departure(updates, answer=None if typed is None else [last.id, typed])
