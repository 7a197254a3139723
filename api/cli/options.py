"""The options that several commands share, and the reading of what users type into them."""

import getpass
import json
import re
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

import typer

from toolweave.common.errors import UsageError

FAILED, MISUSE = 1, 2
EXIT_CODES = {"done": 0, "failed": FAILED, "waiting": 3, "cancelled": 5}
UNFINISHED = 4

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_SPAN = re.compile(r"(\d{1,6}(?:\.\d+)?) *(s|sec|second|m|min|minute|h|hour|d|day|w|week)s?(?<!ms)")


def explained(error: Exception) -> str:
    """An error as one line, with its notes."""
    words = [str(error), *getattr(error, "__notes__", ())]
    if "_API_KEY" in str(error) and Path(".env").is_file():
        words.append("The file .env is not read. Export its variables first: set -a; . ./.env; set +a")
    return " ".join(words)


Db = Annotated[
    str | None,
    typer.Option(
        "--db", envvar="TOOLWEAVE_DB", metavar="URL", help="The database: a SQLAlchemy URL or a .db file."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Target = Annotated[
    str,
    typer.Argument(metavar="WORKFLOW", help="file.py, file.py:name, module, module:name or a listed name."),
]
Home = Annotated[
    str | None,
    typer.Option("--workflow", "-w", metavar="WORKFLOW", help="The workflow, to find its database."),
]
OfWorkflow = Annotated[
    str | None,
    typer.Option("--workflow", "-w", metavar="WORKFLOW", help="Only this workflow: its name or file."),
]
OfUser = Annotated[str | None, typer.Option("--user", metavar="ID", help="Only this user's.")]
OfThread = Annotated[str | None, typer.Option("--thread", metavar="ID", help="Only this thread's.")]
Since = Annotated[
    str | None, typer.Option(metavar="WHEN", help="From an age such as 2h or 7d, or an ISO date.")
]
Before = Annotated[str | None, typer.Option(metavar="WHEN", help="Up to an age or an ISO date.")]
Output = Annotated[str | None, typer.Option("--output", "-o", metavar="FILE", help="Write to this file.")]
Model = Annotated[
    str | None, typer.Option(metavar="PROVIDER:NAME", help="Use this model, as in openai:gpt-4o-mini.")
]
BaseUrl = Annotated[str | None, typer.Option(metavar="URL", help="Where the model's server is.")]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who decides. By default your login name.")]
Reason = Annotated[str | None, typer.Option(metavar="TEXT", help="Why.")]


def age(text: str) -> timedelta:
    found = _SPAN.fullmatch(text.strip().lower())
    if not found:
        raise UsageError(f"{text!r} is not an age. Write it as 90s, 15m, 12h, 30d or 2w.")
    return timedelta(seconds=float(found[1]) * _SECONDS[found[2][0]])


def when(text: str | None) -> timedelta | datetime | None:
    if text is None:
        return None
    try:
        return age(text) if _SPAN.fullmatch(text.strip().lower()) else datetime.fromisoformat(text.strip())
    except ValueError:
        raise UsageError(
            f"{text!r} is not a time. Write an age such as 7d, or a date as 2026-03-31."
        ) from None


def json_object(text: str, option: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError as error:
        raise UsageError(f"{option} is not JSON: {error}. Write it as '{{\"name\": 1}}'.") from None
    if not isinstance(value, dict):
        raise UsageError(f"{option} must be a JSON object, as in '{{\"name\": 1}}'.")
    return value


def json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def who(by: str | None) -> str:
    try:
        return getpass.getuser() if by is None else by
    except (KeyError, OSError):
        raise UsageError("This account has no login name. Say who decides with --by.") from None


def chosen_model(name: str | None, base_url: str | None) -> Any:
    """The model that the options name, if they name one. A name without a provider is OpenAI's kind."""
    if name is None:
        if base_url:
            raise UsageError("--base-url needs --model, as in --model openai:gpt-4o-mini.")
        return None
    if base_url and not base_url.startswith(("http://", "https://")):
        raise UsageError("--base-url must start with http:// or https://, as in http://localhost:8000/v1.")
    from toolweave.nodes import chat_model

    return chat_model(name if ":" in name else f"openai:{name}", base_url=base_url)


def chosen_format(given: str | None, output: str | None, formats: dict[str, tuple[str, ...]]) -> str:
    """The format asked for, else the one that the file's ending stands for, else the first."""
    if given is not None and given.lower() not in formats:
        raise UsageError(f"There is no format {given!r}. Use one of: {', '.join(formats)}.")
    by_ending = (name for name, endings in formats.items() if (output or "").lower().endswith(endings))
    return given.lower() if given else next(by_ending, next(iter(formats)))
