"""Writes that began, and whose end nobody saw."""

from .entries import Entry
from .journal import Journal
from .requests import Request


def is_doubtful(entry: Entry) -> bool:
    """A write that began, and whose end nobody has recorded. A skill has its effects in its own calls."""
    return (
        entry.status in ("running", "unknown")
        and bool(entry.data.get("write"))
        and not entry.data.get("skill")
    )


def ask_about_outcome(journal: Journal, entry: Entry, cause: str, *, holder: str = "") -> Request:
    """`holder` is the token that stays alive for as long as a timed-out attempt does."""
    entry.status = "unknown"
    journal.save(entry)
    data = {
        "tool": entry.name,
        "arguments": entry.data["arguments"],
        "secrets": entry.data.get("secrets", []),
        "question": f"Did {entry.name} take effect? Nobody saw it end: {cause}.",
        "attempt": entry.data.get("attempts", 1),
    }
    return journal.ask(entry.key, "unknown", data | ({"holder": holder} if holder else {}))


def request_about(journal: Journal, entry: Entry) -> Request | None:
    """The request about the outcome of the call's latest attempt."""
    requests = journal.requests(entry.key, "unknown")
    return requests[-1] if requests and requests[-1].data["attempt"] == entry.data["attempts"] else None
