"""The commands that delete stored runs."""

from typing import TYPE_CHECKING, Annotated

import typer

from toolweave.cli.options import Db, Home, Json, age
from toolweave.common.errors import NotFound

if TYPE_CHECKING:
    from toolweave import Store


def prune(
    older_than: Annotated[str, typer.Option(metavar="AGE", help="As in 12h, 30d or 8w.")],
    as_json: Json = False,
    db: Db = None,
) -> None:
    """Delete the threads whose runs all ended long ago.

    It covers every workflow in the database. Unfinished runs, and those with an unsettled write, are kept.
    """
    from toolweave.cli.finding import find_store

    span = age(older_than)
    store = find_store(db)
    _report(store, store.prune(older_than=span), as_json)


def delete_thread(
    thread: Annotated[
        str, typer.Argument(metavar="THREAD", help="A run without a thread is in one named as itself.")
    ],
    workflow: Home = None,
    as_json: Json = False,
    db: Db = None,
) -> None:
    """Delete all that is stored for a thread. It must have no unfinished run."""
    from toolweave.cli.finding import find

    def delete(store: "Store") -> None:
        runs = store.runs(thread=thread)
        if not runs:
            raise NotFound(
                f"No run is in a thread {thread!r}. `toolweave runs --json` shows each run's thread."
            )
        store.delete_thread(thread)
        _report(store, len(runs), as_json)

    find(db, workflow, delete)


def _report(store: "Store", deleted: int, as_json: bool) -> None:
    from toolweave.cli.terminal import print_json, say
    from toolweave.views.wording import count

    if as_json:
        print_json({"deleted_runs": deleted})
    else:
        say(f"Deleted {count(deleted, 'run')} from {store.database.name}.")
