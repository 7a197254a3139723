"""An analyst: a sub-agent queries the sales, and the analyst draws a chart and remembers preferences.

Memory is kept for each user, so run it with one: `flow.run(REQUEST, user=USER)`.
"""

import json
import sqlite3
from contextlib import closing
from html import escape
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat

from ...tools.context import ToolContext
from ...tools.standard.files import file_tools
from ...tools.standard.memory import memory_tools
from ...tools.standard.sql import sql_tools
from ...tools.tool import tool
from ..workflow import Workflow

USER = "ada"
REQUEST = "Chart our revenue by region. Remember that I want the largest first."
_QUERY = "SELECT region, sum(euros) AS revenue FROM sales GROUP BY region ORDER BY revenue DESC"
SCRIPT: list[Any] = [
    [
        {"name": "save_memory", "arguments": {"text": "Wants charts sorted with the largest value first."}},
        {"name": "researcher", "arguments": {"request": "Revenue by region, largest first."}},
    ],
    [{"name": "describe_database", "arguments": {}}],
    [{"name": "query_database", "arguments": {"sql": _QUERY}}],
    lambda messages: json.dumps(dict(json.loads(messages[-1].text)["rows"])),
    lambda messages: [
        {"name": "draw_chart", "arguments": {"name": "revenue", "bars": json.loads(messages[-1].text)}}
    ],
    lambda messages: messages[-1].text,
]

_SAMPLE_SALES = """
CREATE TABLE IF NOT EXISTS sales (id INTEGER PRIMARY KEY, region TEXT, month TEXT, euros INTEGER);
INSERT OR IGNORE INTO sales VALUES
    (1, 'North', '2026-01', 1200), (2, 'South', '2026-01', 2100), (3, 'West', '2026-01', 800),
    (4, 'North', '2026-02', 1500), (5, 'South', '2026-02', 1900), (6, 'West', '2026-02', 1100);
"""


def _bar_chart(bars: dict[str, float]) -> str:
    scale = 300 / (max(bars.values()) or 1)
    rows = "".join(
        f'<g transform="translate(0 {30 * row})"><text x="140" y="20" text-anchor="end">'
        f"{escape(label)}</text>"
        f'<rect x="150" y="4" width="{value * scale:.0f}" height="22" fill="steelblue"/>'
        f'<text x="{156 + value * scale:.0f}" y="20">{value:,.10g}</text></g>'
        for row, (label, value) in enumerate(bars.items())
    )
    return f'<svg xmlns="http://www.w3.org/2000/svg" width="560" height="{30 * len(bars)}">{rows}</svg>'


def build(model: Any, folder: Path, db: Any = None) -> Workflow:
    """The sales are in `folder`, and charts go to `folder`/charts; `db` is where runs and memory go."""
    with closing(sqlite3.connect(folder / "sales.db")) as sales:
        sales.executescript(_SAMPLE_SALES)
    write_file = file_tools(folder / "charts")["write_file"]

    @tool(uses=[write_file])
    async def draw_chart(
        name: str, bars: Annotated[dict[str, NonNegativeFloat], Field(min_length=1)], ctx: ToolContext
    ) -> str:
        """Draw a bar chart.

        Args:
            name: The file's name, without an extension.
            bars: Each bar's label and value, from top to bottom.
        """
        await ctx.call(write_file, path=f"{name}.svg", content=_bar_chart(bars))
        return f"The chart is in charts/{name}.svg."

    researcher = Workflow(
        "researcher",
        model=model,
        tools=sql_tools(folder / "sales.db"),
        description="Answers a question about sales from the database.",
        instructions="Look at the tables, query them, and answer with the figures alone.",
    )
    task = "You are a sales analyst. Recall the user's preferences before you draw, and save new ones."
    return Workflow(
        "analyst", model=model, tools=[researcher, draw_chart, *memory_tools()], db=db, instructions=task
    )
