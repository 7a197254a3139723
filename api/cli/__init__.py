"""The `toolweave` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import gc
import os
import sys
from collections.abc import Sequence
from io import TextIOWrapper
from typing import Annotated

import typer

from toolweave.cli import deciding, declared, demo, reading, running, serving, upkeep
from toolweave.cli.options import MISUSE, explained
from toolweave.common.collector import ALLOCATIONS_PER_COLLECTION
from toolweave.common.display import visible
from toolweave.common.errors import ToolweaveError

app = typer.Typer(
    name="toolweave",
    help="Run a language model's tool chains, decide what they ask, and see what they did.",
    epilog="Start with: toolweave demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich's help takes longer to import than all the rest
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

for _command in (
    *(demo.demo, running.run, running.resume, running.cancel),
    *(deciding.pending, deciding.approve, deciding.reject, deciding.settle, deciding.retry),
    *(reading.runs, reading.show, reading.export, reading.compare, reading.stats, reading.audit),
    *(declared.check, declared.plan, declared.graph),
    *(upkeep.prune, upkeep.delete_thread, serving.serve, serving.worker),
):
    app.command()(_command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"toolweave {version('toolweave')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    context: typer.Context,
    db: Annotated[str | None, typer.Option(metavar="URL", help="The database, for any command.")] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    if db:
        os.environ["TOOLWEAVE_DB"] = db


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, and exit with its code. `TOOLWEAVE_DEBUG=1` shows the traceback behind an error."""
    # At Python's default, collecting garbage during imports takes a good part of a short command's time.
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a sign that the locale lacks must not end a run
    try:
        app(arguments, prog_name="toolweave")
    except (ToolweaveError, OSError) as error:
        if os.environ.get("TOOLWEAVE_DEBUG"):
            raise
        typer.echo(f"Error: {visible(explained(error))}", err=True)
        sys.exit(MISUSE)
