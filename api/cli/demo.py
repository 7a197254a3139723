"""The command that runs a ready-made workflow from start to end."""

import sys
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from toolweave.cli import options
from toolweave.cli.options import EXIT_CODES, UNFINISHED, BaseUrl, Db, Model
from toolweave.common.errors import UsageError, did_you_mean, listing

if TYPE_CHECKING:
    from toolweave import Request

_EXAMPLES = "toolweave.graphs.examples"


def demo(
    name: Annotated[
        str, typer.Argument(metavar="[NAME]", help="shop, errands, trip, translate or analyst.")
    ] = "shop",
    model: Model = None,
    base_url: BaseUrl = None,
    folder: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Keep the example's own files here, not in a temporary folder."),
    ] = None,
    db: Db = None,
) -> None:
    """Run a ready-made workflow. It needs no key."""
    from pkgutil import iter_modules
    from tempfile import TemporaryDirectory

    from toolweave.cli.progress import Progress
    from toolweave.cli.reports import print_trace
    from toolweave.cli.terminal import command, console, db_words, say
    from toolweave.testing import ScriptedModel

    names = [module.name for module in iter_modules(import_module(_EXAMPLES).__path__)]
    if name not in names:
        raise UsageError(
            f"There is no demo {name!r}.{did_you_mean(name, names)} The demos: {listing(names)}."
        )
    example = import_module(f"{_EXAMPLES}.{name}")
    chosen = options.chosen_model(model, base_url) or ScriptedModel(example.SCRIPT)
    with ExitStack() as stack:
        folder = folder or Path(stack.enter_context(TemporaryDirectory(prefix="toolweave-demo-")))
        folder.mkdir(parents=True, exist_ok=True)
        flow = example.build(chosen, folder, db)
        _ = flow.database  # a wrong URL is reported before anything else is said
        say((f"The {name} demo. ", "bold"), f"The model is {model}." if model else _SCRIPTED)
        say(("Request ", "dim"), example.REQUEST, "\n")
        run = Progress(console()).follow(flow.stream(example.REQUEST, user=getattr(example, "USER", None)))
        while run.status == "waiting" and all(request.kind != "unknown" for request in run.pending):
            say("\nThe run waits in the database, and holds no process.")
            for request in run.pending:
                _decide(request)
            say("\nResuming from the database, with the workflow built anew.")
            run = Progress(console()).follow(example.build(chosen, folder, db).stream(run_id=run.id))
    say()
    print_trace(run.trace)
    say("\nFor a browser: ", command("export", run.id, "trace.html", *db_words(db)))
    raise typer.Exit(EXIT_CODES.get(run.status, UNFINISHED))


_SCRIPTED = "The model is scripted; --model uses a real one."


def _decide(request: "Request") -> None:
    from toolweave.cli.reports import print_request
    from toolweave.cli.terminal import say
    from toolweave.state.store import RequestList

    print_request(RequestList([request]).to_dicts()[0], None)
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        say("There is no terminal to ask at, so the demo approves it by itself.")
        request.approve(by="demo")
    elif typer.confirm("Approve?", default=True):
        request.approve(by=options.who(None))
    else:
        request.reject(by=options.who(None))
