"""A replacement for LangGraph's `ToolNode`."""

import contextlib
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, RemoveMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langgraph.types import Command

from ..common.blocking import blocking
from ..common.errors import UsageError
from ..common.jsontext import digest
from ..common.users import storable
from ..state.conversation import answer, calls_in_order, updates_of
from ..state.database import Database
from ..state.entries import Entry
from ..state.housekeeping import erase
from ..state.journal import Journal
from ..state.objects import Types
from ..state.runs import Submission
from ..state.tenure import Tenure
from ..tools.limits import Limits
from ..tools.toolset import Toolset
from .gateway import has_scopes
from .history import distrust_history, evidence_in
from .models.reply import Reply
from .node import active_callbacks, was_sent
from .scheduler import Turn
from .session import Paused, Scope, Session, driving
from .site import Site

_NEEDS_APPROVAL = "It needs a person's approval, and ToolStep has no db to wait in."
_RUNS_KEPT = 32  # their journals stay in memory, so that a step need not read all those before it


class ToolStep(RunnableLambda[Any, Any]):
    """Runs the calls of the last AI message in a safe order, in a graph that you already have.

    With `db` the calls are journalled and can wait for approval: the graph needs a checkpointer and a
    `thread_id`, requests are decided through `Store(db)`, and `graph.invoke(None, config)` goes on. Without
    `db` nothing is kept, and a call that needs a person does not run. The user is `configurable["user"]`.
    """

    def __init__(
        self,
        tools: Iterable[Any],
        db: Any = None,
        *,
        name: str = "tools",
        messages_key: str = "messages",
        limits: Limits | None = None,
        exempt: Sequence[str] = (),
    ) -> None:
        self.tools, self._db, self._messages_key = Toolset(tools), db, messages_key
        self._limits, self._exempt = limits or Limits(), exempt
        self._recent: dict[str, Tenure] = {}
        super().__init__(blocking(self._run), afunc=self._run, name=name)

    @property
    def deps(self) -> list[Runnable[Any, Any]]:
        return []  # RunnableLambda would read the source of the functions to find them

    @property
    def definitions(self) -> list[dict[str, Any]]:
        """The tools for `model.bind_tools`, under names that providers accept."""
        return [{"type": "function", "function": self.tools.definition(tool)} for tool in self.tools]

    @cached_property
    def _database(self) -> Database:
        return Database.open(self._db or "sqlite://")

    @contextlib.asynccontextmanager
    async def _session(self, messages: list[BaseMessage], config: RunnableConfig) -> AsyncIterator[Session]:
        given = config.get("configurable", {})
        user, thread, run_id = storable(given.get("user")), None, None
        if self._db is not None:
            if given.get("thread_id") is None or not all(message.id for message in messages[-2:]):
                raise UsageError(
                    "ToolStep(db=...) needs a graph with a checkpointer, a thread_id in its config, and "
                    "messages under the add_messages reducer."
                )
            thread = _thread(config)  # with one run in it for each message of the user
            run_id = digest(thread, next((m.id for m in reversed(messages) if m.type == "human"), None))[:16]
        submission = Submission.of("ToolStep", None, user, run_id, thread, Types(None))
        before = self._recent.pop(submission.run_id, None)
        tenure = await Tenure.take(self._database, submission, Types(None), before=before)
        try:
            async with driving(tenure, user, exempt=self._exempt) as session:
                with session.step():
                    yield session
        finally:
            if self._db is None:
                self._database.submit(partial(erase, threads=[tenure.journal.thread]))
            else:
                self._recent[submission.run_id] = tenure
                for stale in list(self._recent)[:-_RUNS_KEPT]:
                    self._recent.pop(stale, None)

    async def _run(self, state: Any, config: RunnableConfig) -> Any:
        key = self._messages_key
        listed = (
            state
            if isinstance(state, list)
            else state.get(key)
            if isinstance(state, Mapping)
            else getattr(state, key, None)
        )
        messages = convert_to_messages(listed or [])
        place = next((p for p in reversed(range(len(messages))) if isinstance(messages[p], AIMessage)), None)
        if place is None:
            raise UsageError(
                f"ToolStep found no AI message under {key!r}. Put it after the node that calls the model."
            )
        reply: Any = messages[place]
        async with self._session(messages[: place + 1], config) as session:
            distrust_history(session, self.tools, messages)
            turn = self._turn(
                session.journal,
                reply,
                messages[place - 1].id if place else None,
                config.get("metadata", {}).get("langgraph_step", 0),
            )
            site = Site(
                Scope(session),
                self.get_name(),
                self._limits,
                self.tools,
                state=lambda: state,
                said=lambda: evidence_in(messages),
                callbacks=active_callbacks(config),
            )
            offered = self.tools.only(tool.name for tool in self.tools if has_scopes(tool, session.user))
            try:
                calls = await Turn(site, turn, offered).run()
            except Paused as pause:
                if self._db is not None:
                    pause.interrupt()
                calls = _without_a_person(session.journal, turn)
        made = turn.data["message"]
        answers: list[BaseMessage] = [
            answer(sent, call.key, call) for sent, call in zip(made.tool_calls, calls, strict=True)
        ]
        if made.id != reply.id:
            answers = [RemoveMessage(reply.id), made, *answers]
        elif made.id and (turn.data.get("renamed") or turn.key != _key_of(reply)):
            answers = [made, *answers]  # the same message, with the calls that are answered
        updates = list(updates_of(calls_in_order(turn, session.journal.entries)))
        graph, goto = next((call.data["goto"] for call in calls if "goto" in call.data), (None, ()))
        if updates or goto:
            return Command(graph=graph, update=[(key, answers), *updates], goto=goto)
        return answers if isinstance(state, list) else {key: answers}

    def _turn(self, journal: Journal, message: AIMessage, follows: str | None, step: int) -> Entry:
        """The journal's entry for this reply, or for the one that it replaces."""
        read = Reply(text=str(message.text))
        read.read_calls(message)
        key = _key_of(message)
        if key in journal.entries:
            return journal.entries[key]
        # The graph may have lost the reply in a crash and asked the model again. If writes have started
        # since, the first reply must stand, or they would be made a second time.
        entries = list(journal.entries.values())
        for place, entry in enumerate(entries):
            if entry.kind != "turn" or entry.data["follows"] != follows:
                continue
            # A graph that drops old messages comes by here again too, but at a later step. A fork adds one.
            replaced = entry.data["message"].id == message.id or step <= entry.data["step"] + 1
            if replaced and any(
                later.data.get("write") and later.data.get("attempts") for later in entries[place:]
            ):
                return entry
        calls = read.message(key, self.tools, self._limits, set()).tool_calls
        turn = Entry(key, "turn", message.response_metadata.get("model_name", "model"), position=len(entries))
        renamed = [call["id"] for call in calls] != [call.id for call in read.calls]
        for call, raw in zip(calls, read.calls, strict=True):
            call["name"] = raw.name
        stored = message.model_copy(update={"tool_calls": calls, "invalid_tool_calls": []})
        notes = {"truncated": read.truncated, "unordered": not read.ordered, "renamed": renamed}
        turn.end(
            "done",
            message=stored,
            calls=read.journalled_calls(),
            follows=follows,
            step=step,
            **{k: v for k, v in notes.items() if v},
        )
        journal.save(turn)
        return turn


def _thread(config: RunnableConfig) -> str:
    """A thread has one driver, so nodes that may run side by side each get their own."""
    given = config["configurable"]
    graph, _, task = given.get("checkpoint_ns", "").rpartition("|")
    place = graph, task if was_sent(config) else task.partition(":")[0]
    return str(given["thread_id"]) + ("" if place in (("", "tools"), ("", "")) else f"/{digest(*place)[:12]}")


def _key_of(message: AIMessage) -> str:
    return digest(message.id, [[call["name"], call["args"]] for call in message.tool_calls])[:16]


def _without_a_person(journal: Journal, turn: Entry) -> list[Entry]:
    calls = sorted(journal.children(turn.key), key=lambda call: call.position)
    for call in calls:
        if call.ended is None and call.status != "unknown":
            why = _NEEDS_APPROVAL if journal.requests(call.key) else "It had to follow one that did not."
            call.end("skipped", text=f"This call did not run. {why}")
    return calls
