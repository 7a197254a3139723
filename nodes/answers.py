"""How a call ended, and what the model is told of it."""

from ..common.errors import UsageError
from ..common.jsontext import dumps
from ..state.conversation import updates_of
from ..state.entries import Entry
from ..state.nested import nested_calls, what_was_done
from .events import CallEnded
from .results import Outcome
from .site import Site

READ_ON = "to read on.]"


def finish(site: Site, entry: Entry, outcome: Outcome) -> None:
    """Record how a call ended, and what the model is to be told."""
    session = site.scope.session
    entry.end(outcome.status, **outcome.data)
    if entry.data.get("skill") or session.journal.children(entry.key):
        _sum_up_nested(site, entry)
    if "updates" in entry.data:
        try:
            session.journal.packer.encode(entry.data["updates"])
        except UsageError as error:  # the result must be recorded all the same
            del entry.data["updates"]
            entry.data["fault"] = f"{entry.name} made a state update that cannot be kept. {error}"
    told = _for_model(site, entry)
    if told is not entry.data["text"]:
        entry.data["told"] = told
    session.writes.note(entry)
    session.journal.save(entry)
    if session.listeners:
        text, seconds = session.mask(entry.data["text"]), entry.data.get("running", 0.0)
        session.emit(CallEnded(session.run_id, entry.key, entry.name, entry.status, text, seconds))


def _sum_up_nested(site: Site, entry: Entry) -> None:
    nested = nested_calls(entry, site.scope.session.journal.children)
    if source := next((inner.data["untrusted"] for inner in nested if "untrusted" in inner.data), None):
        entry.data["untrusted"] = source
    if entry.status != "done":
        entry.data["text"] += what_was_done(nested)
        entry.data.pop("json", None)
    elif updates := [
        list(change) for change in updates_of(inner for inner in nested if inner.parent == entry.key)
    ]:
        entry.data["updates"] = [*updates, *entry.data.get("updates", ())]


def _for_model(site: Site, entry: Entry) -> str:
    text: str = entry.data["text"]
    if site.pager and len(text) > site.limits.result_size:
        text = page(text, entry.key, 0, site.limits.result_size, site.pager)
    if entry.status == "failed" and not entry.data.get("json"):
        text = f"Error: {text}"
    if editor := entry.data.get("edited"):
        arguments = dumps(site.scope.session.mask(entry.data["arguments"]))
        text = f"[{editor} edited the arguments before approving. They became: {arguments}]\n{text}"
    return text


def page(text: str, key: str, offset: int, size: int, pager: str) -> str:
    """A part of a long result that, with its pointer to the next, stays within `size`."""
    if len(text) - offset <= size:
        return text[offset:]
    end = offset + max(size - 300, size // 2)
    pointer = f"Call {pager} with result={dumps(key)} and offset={end} {READ_ON}"
    return f"{text[offset:end]}\n[Cut at character {end} of {len(text)}. {pointer}"
