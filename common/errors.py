"""Every error that Toolweave raises."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class ToolweaveError(Exception):
    """Base of all Toolweave errors."""


class UsageError(ToolweaveError, ValueError):
    """The program or the command asked for something that cannot be done as asked."""


class DeclarationError(UsageError):
    """A tool or a workflow is declared wrongly. `problems` lists all that was found."""

    def __init__(self, problems: str | Sequence[str], *, subject: str = "") -> None:
        self.problems = [problems] if isinstance(problems, str) else list(problems)
        several = len(self.problems) > 1
        body = "".join(f"\n  - {problem}" for problem in self.problems) if several else self.problems[0]
        heading = f"{subject} has {len(self.problems)} problems:" if several else f"{subject}: "
        super().__init__(heading + body if subject else body)


class MissingExtra(ToolweaveError, ImportError):
    """A feature needs an optional dependency that is not installed."""


class NotFound(ToolweaveError, LookupError):
    """No run, request or thread has that id."""


class RunBusy(ToolweaveError):
    """Another process drives the run, or the thread has another unfinished run."""

    def __init__(self, message: str, run_id: str = "") -> None:
        super().__init__(message)
        self.run_id = run_id


class AlreadyDecided(ToolweaveError):
    """The request was decided before, has expired, or was voided by a cancel."""

    def __init__(self, message: str, status: str = "", by: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.by = by


class NotPermitted(ToolweaveError):
    """That person may not decide this request, or that user may not use this thread or run."""


class CodeChanged(ToolweaveError):
    """A stored run needs a node, a tool or a signature that the code no longer has."""


class StorageError(ToolweaveError):
    """The database cannot be opened, read or written."""


class RunFailure(ToolweaveError):
    """Ends a run as `failed`; the message becomes `run.error`."""


class ModelUnavailable(RunFailure):
    """The model and its fallbacks gave no reply. The run can be resumed."""


class ToolError(ToolweaveError):
    """Raise it in a tool to give the model exactly this message. It is never retried."""


class CallFailed(ToolError):
    """A call made with `ctx.call` did not succeed. `status` tells failed, refused and rejected apart."""

    def __init__(self, message: str, tool: str = "", status: str = "failed") -> None:
        super().__init__(message)
        self.tool = tool
        self.status = status


class OutcomeUnknown(ToolweaveError):
    """Raise it in a tool that cannot tell whether its side effect happened."""


def did_you_mean(name: object, choices: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing when no choice is close."""
    close = get_close_matches(str(name)[:200], list(choices), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def listing(choices: Iterable[object], most: int = 40) -> str:
    """The choices joined by commas, cut short where there are many."""
    names = [str(choice) for choice in choices]
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more if names else "none"


def describe(error: BaseException) -> str:
    """An exception as a short text without a traceback."""
    text = str(error).partition("Traceback (most recent call last)")[0].strip()[:2000]
    if isinstance(error, ToolweaveError) and text:
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
