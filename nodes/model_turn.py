"""One turn of a model: ask it, retry, fall back, and journal the reply."""

import asyncio
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count

from ..common.errors import ModelUnavailable, RunFailure, ToolweaveError, describe
from ..state.entries import Entry
from ..tools.calls import RawCall, secrets_in
from .events import ModelRetried, Text
from .models.adapter import Adapter
from .models.prompt import Prompt
from .models.protocols import Protocol
from .models.reply import Reply, Watch
from .models.retries import rejected_call, remedy, wait_before_retry
from .models.transcript import estimate_tokens, within
from .scheduler import Turn
from .site import Site

_SHARE_FOR_THE_PROMPT = 0.85  # the rest of the context window is left for the reply


@dataclass(slots=True)
class Asked:
    entry: Entry
    turn: Turn


class Model:
    """A model with its fallbacks, as one node's visit uses it."""

    def __init__(
        self, adapters: Sequence[Adapter], protocol: Protocol, parent: str, used_ids: set[str]
    ) -> None:
        self._adapters, self._protocol, self._parent, self.used_ids = adapters, protocol, parent, used_ids

    async def ask(
        self,
        site: Site,
        prompt: Prompt,
        position: int,
        fault_in: Callable[[Reply], str | None] = lambda _: None,
    ) -> Asked:
        """`fault_in` says why a reply is of no use; such a reply is journalled, and none of it runs."""
        session, budget = site.scope.session, site.limits.tokens
        if budget is not None and session.tokens >= budget:
            raise RunFailure(
                f"The run has used {session.tokens:,} tokens, and its budget is {budget:,}. "
                "Raise Limits(tokens=...) and resume it."
            )
        faults = []
        for adapter in self._adapters:
            for failures in count(1):
                try:
                    return await self._ask_once(site, adapter, prompt, position, fault_in)
                except ToolweaveError:
                    raise  # a misuse, or a failure of our own: no other model would fare better
                except Exception as error:
                    fault, advice = session.mask(describe(error)), remedy(error)
                    wait = wait_before_retry(adapter, error, failures)
                if wait is not None or adapter is not self._adapters[-1]:
                    session.emit(ModelRetried(session.run_id, site.node, fault))
                if wait is None:
                    faults.append(f"{adapter.name}: {fault}")
                    break
                await asyncio.sleep(wait)
        raise ModelUnavailable(f"The model gave no reply ({'; '.join(faults)}). {advice}")

    async def _ask_once(
        self,
        site: Site,
        adapter: Adapter,
        prompt: Prompt,
        position: int,
        fault_in: Callable[[Reply], str | None],
    ) -> Asked:
        session, tools = site.scope.session, prompt.offer.tools
        entry = Entry(site.scope.extend(secrets.token_hex(8)), "turn", adapter.name, self._parent, position)
        turn = Turn(site, entry, tools)
        exchanges = prompt.exchanges
        if window := site.limits.context_tokens or adapter.window:
            room = int(window * _SHARE_FOR_THE_PROMPT) - prompt.offer.tokens - estimate_tokens(prompt.system)
            exchanges = within(exchanges, room, first_turn=position == 0)
            if len(exchanges) < len(prompt.exchanges):
                entry.data["left_out"] = len(prompt.exchanges) - len(exchanges)
        prompt = replace(prompt, exchanges=exchanges, reply_id=entry.key, callbacks=site.callbacks)

        def on_text(text: str) -> None:
            if text and session.listeners:
                session.emit(Text(session.run_id, site.node, session.mask(str(text))))

        # Under a forced choice the whole reply may be thrown away, so nothing of it starts early.
        runs_calls = prompt.choice == "auto" and len(site.tools) > 0
        held: list[str] = []  # it may hold a secret, which is known as one only from the calls after it
        hear = held.append if tools.has_secrets else on_text
        watch = Watch(hear, turn.start_early if runs_calls else lambda _: None, session.streaming)
        session.journal.save(entry)
        try:
            reply = await adapter.ask(prompt, self._protocol, watch)
        except BaseException as error:
            await turn.halt()
            if not (rejection := rejected_call(error)):
                entry.end(
                    "failed" if isinstance(error, Exception) else "interrupted",
                    error=session.mask(describe(error)),
                )
                session.journal.save(entry)
                raise
            reply = Reply(rejection=rejection)
        reply.origin = adapter.origin
        self._protocol.read(reply, tools)
        reply.reopen_last_call()
        calls = reply.journalled_calls()
        if held:
            session.keep_secret([s for call in calls for s in secrets_in(RawCall(*call), tools, site.limits)])
            on_text("".join(held))
        tokens = reply.tokens or (
            sum(exchange.tokens for exchange in exchanges) + prompt.offer.tokens,
            estimate_tokens(reply.text + "".join(arguments for _, arguments in calls)),
        )
        session.tokens += sum(tokens)
        notes = {"thought": reply.thought, "truncated": reply.truncated, "unordered": not reply.ordered}
        notes |= {"estimated": reply.tokens is None, "nudge": fault_in(reply)}
        message = reply.message(entry.key, tools, site.limits, self.used_ids)
        entry.end(
            "done", message=message, calls=calls, tokens=list(tokens), **{k: v for k, v in notes.items() if v}
        )
        session.journal.save(entry)
        return Asked(entry, turn)
