"""Writes to the terminal. Text stays text: markup is off, and control characters are spelled out."""

import json
import os
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from io import TextIOWrapper
from typing import Any, TextIO

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from toolweave.common.display import visible
from toolweave.views import wording

COLOURS = {"good": "green", "bad": "red", "open": "yellow", "busy": "blue", "quiet": "dim"}
_PIPE_WIDTH = 140
Part = str | tuple[str, str] | Text


class _Command(Text):
    pass


def console(file: TextIO | None = None) -> Console:
    file = file or sys.stdout
    width = None if file.isatty() or "COLUMNS" in os.environ else _PIPE_WIDTH
    return Console(file=file, markup=False, highlight=False, emoji=False, width=width)


def text(*parts: Part) -> Text:
    """Parts are plain text, or text with its style."""
    joined = Text()
    for part in parts:
        content, style = part if isinstance(part, tuple) else (part, None)
        joined.append(content if isinstance(content, Text) else Text(visible(content), style or ""))
    return joined


def say(*parts: Part, on: Console | None = None) -> None:
    """A terminal gets it wrapped at words, unless it holds a command to copy. A pipe gets whole lines."""
    out, line = on or console(), text(*parts)
    if not out.is_terminal or any(isinstance(part, _Command) for part in parts):
        out.print(line, soft_wrap=True)
        return
    indent = min(len(line.plain) - len(line.plain.lstrip(" ")), out.width // 2)
    out.print(Padding(line[indent:], (0, 0, 0, indent), expand=False) if indent else line)


def status(name: str) -> Text:
    return text((name, COLOURS[wording.tone(name)]))


def mark(name: str) -> Text:
    return text((wording.mark(name), COLOURS[wording.tone(name)]))


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[Part]], *, right: Sequence[str] = ()
) -> None:
    """The last column takes the room that is left, so the ids before it are never cut."""
    cells = [[text(cell) for cell in row] for row in rows]
    out, table = console(), Table(box=None, pad_edge=False, header_style="dim")
    widths = [
        max([len(name), *(row[place].cell_len for row in cells)]) for place, name in enumerate(headings)
    ]
    widths[-1] = min(widths[-1], max(out.width - sum(width + 2 for width in widths[:-1]), len(headings[-1])))
    for heading, width in zip(headings, widths, strict=True):
        table.add_column(heading, justify="right" if heading in right else "left", no_wrap=True, width=width)
    for row in cells:
        table.add_row(*row)
    out.width = max(out.width, sum(width + 2 for width in widths) - 2)
    out.print(table)


def print_figures(figures: Iterable[tuple[str, str, str]]) -> None:
    for label, value, remark in figures:
        say((f"{label:<8}", "dim"), (f"{value:<12}", "bold"), (remark, "dim"))


def command(*words: str | None) -> Text:
    """A command to copy."""
    return _Command(visible(shlex.join(["toolweave", *filter(None, words)])), "bold")


def db_words(db: str | None, workflow: str | None = None) -> list[str]:
    """What a command to copy needs to reach the same database. A URL with a password is not repeated."""
    if not db or not any(word == "--db" or word.startswith("--db=") for word in sys.argv):
        return ["-w", workflow] if workflow and not db else []
    return ["--db", "URL" if "@" in db or "password" in db else db]


@contextmanager
def writing(output: str | None, encoding: str = "utf-8") -> Iterator[TextIO]:
    """The named file; without one, or for `-`, standard output."""
    if output in (None, "-"):
        if isinstance(sys.stdout, TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", newline="")
        yield sys.stdout
        return
    with open(str(output), "w", encoding=encoding, newline="") as file:
        yield file
    say(f"Wrote {output}", on=console(sys.stderr))
