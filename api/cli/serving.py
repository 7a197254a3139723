"""The commands that keep running: `serve` and `worker`."""

import logging
import os
import signal
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from toolweave.cli.options import Db

if TYPE_CHECKING:
    from toolweave import Workflow
    from toolweave.server import Webhook

Targets = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="WORKFLOWS...",
        help="Files or modules, such as app.py or app:flow. By default, those in pyproject.toml.",
    ),
]
Concurrency = Annotated[int, typer.Option(min=1, help="Runs of each workflow that a worker drives at once.")]
Adopt = Annotated[
    bool, typer.Option("--adopt", help="Also continue interrupted runs that were started outside a worker.")
]
WebhookUrl = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        envvar="TOOLWEAVE_WEBHOOK",
        help="Where to announce waiting requests, signed with $TOOLWEAVE_WEBHOOK_SECRET.",
    ),
]


def serve(
    workflows: Targets = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Put TLS before any other.")
    ] = "127.0.0.1",
    db: Db = None,
    users: Annotated[
        Path | None, typer.Option(help="A TOML file of people and their tokens, in place of the one token.")
    ] = None,
    worker: Annotated[bool, typer.Option(help="Drive runs in this process too.")] = True,
    concurrency: Concurrency = 16,
    adopt: Adopt = False,
    webhook: WebhookUrl = None,
) -> None:
    """Serve the HTTP API and the approval inbox, with a worker."""
    from toolweave.common.errors import UsageError
    from toolweave.server import Tokens, Worker, create_app
    from toolweave.server.auth import TOKEN_PATH, owner_token
    from toolweave.server.listening import listen, run_server

    if webhook and not worker:
        raise UsageError(
            "Workers send the webhook. Pass --webhook to `toolweave worker`, or drop --no-worker."
        )
    flows = _prepare(workflows, db)
    own = Worker(flows, concurrency=concurrency, adopt=adopt, webhook=_webhook(webhook)) if worker else None
    app = create_app(flows, authenticate=Tokens.from_file(users) if users else None, worker=own)
    with listen(host, port) as listener:
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
        source = users or ("$TOOLWEAVE_TOKEN" if os.environ.get("TOOLWEAVE_TOKEN") else TOKEN_PATH.resolve())
        # A terminal is a person's own, but a log is read by others.
        sign_in = f"#token={owner_token()}" if sys.stdout.isatty() and not users else ""
        typer.echo(f"Serving {', '.join(flow.name for flow in flows)}")
        typer.echo(f"Inbox: {url}{sign_in}\nAPI:   {url}docs\nToken: in {source}")
        run_server(app, listener)


def worker(
    workflows: Targets = None,
    db: Db = None,
    concurrency: Concurrency = 16,
    adopt: Adopt = False,
    webhook: WebhookUrl = None,
) -> None:
    """Drive queued runs, and those whose requests were decided, until SIGTERM or Ctrl-C."""
    from toolweave.server import Worker

    flows = _prepare(workflows, db)
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    with Worker(flows, concurrency=concurrency, adopt=adopt, webhook=_webhook(webhook)):
        typer.echo(f"Working on {', '.join(flow.name for flow in flows)}")
        while not stop.wait(0.5):  # Python runs a handler only when the main thread wakes
            pass
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        typer.echo("Stopping once the started writes have finished. Ctrl-C stops at once.")


def _prepare(targets: list[str] | None, db: str | None) -> list["Workflow"]:
    from toolweave.loading import load_workflows

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("toolweave.server").setLevel(logging.INFO)
    return list(load_workflows(targets or [], db=db).values())


def _webhook(url: str | None) -> "Webhook | None":
    from toolweave.server import Webhook

    return Webhook(url, os.environ.get("TOOLWEAVE_WEBHOOK_SECRET", "")) if url else None
