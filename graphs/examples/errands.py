"""Read a file, check the weather and set a reminder, with the file tools and two tools of its own."""

import json
from pathlib import Path
from typing import Any, Literal

from ...common.errors import ToolError, listing
from ...tools.context import ToolContext
from ...tools.standard.files import file_tools
from ...tools.tool import tool
from ..workflow import Workflow

REQUEST = "Read todo.txt, check the weather for my next errand, and remind me of it."
SCRIPT: list[Any] = [
    [{"name": "read_file", "arguments": {"path": "todo.txt"}}],
    [
        {"name": "get_weather", "arguments": {"city": "Bergen"}},
        {
            "name": "set_reminder",
            "arguments": {"day": "Friday", "text": "Collect the bicycle. Expect {{1.sky}}."},
        },
    ],
    lambda messages: messages[-1].text,
]

_SAMPLE_TODO = "Friday: collect the bicycle in Bergen\nSunday: lunch with Ada in Oslo\n"
_SAMPLE_WEATHER = {"Bergen": {"sky": "rain", "celsius": 9}, "Oslo": {"sky": "sun", "celsius": 14}}
Day = Literal["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]


@tool(reads="weather")
def get_weather(city: str) -> dict[str, Any]:
    """The forecast for a city (sky, celsius), from sample data."""
    if city.title() not in _SAMPLE_WEATHER:
        raise ToolError(f"There is no forecast for {city!r}, only for {listing(_SAMPLE_WEATHER)}.")
    return _SAMPLE_WEATHER[city.title()]


def build(model: Any, folder: Path, db: Any = None) -> Workflow:
    """It reads `folder`/documents and keeps reminders in `folder`/reminders; `db` is where the runs go."""
    documents, reminders = folder / "documents", folder / "reminders"
    for place in (documents, reminders):
        place.mkdir(exist_ok=True)
    if not (documents / "todo.txt").exists():
        (documents / "todo.txt").write_text(_SAMPLE_TODO)

    @tool(writes="reminder:{day}", idempotent=True)
    def set_reminder(day: Day, text: str, ctx: ToolContext) -> str:
        """Set a reminder for the morning of a day."""
        # Named by the call's key, so a second attempt after a crash adds no second reminder.
        (reminders / f"{ctx.idempotency_key}.json").write_text(json.dumps({"day": day, "text": text}))
        return f"Reminder set for {day}: {text}"

    tools = [*file_tools(documents, readonly=True), get_weather, set_reminder]
    return Workflow("errands", model=model, tools=tools, db=db, instructions="You help with errands.")
