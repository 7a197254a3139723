"""The commands that list and decide requests."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from toolweave.cli import options
from toolweave.cli.options import By, Db, Home, Json, OfWorkflow, Reason
from toolweave.common.errors import UsageError, did_you_mean, listing

if TYPE_CHECKING:
    from toolweave import Request

Which = Annotated[
    str, typer.Argument(metavar="REQUEST", help="A request's id, or that of a run with one pending request.")
]


def pending(
    workflow: OfWorkflow = None,
    limit: Annotated[int | None, typer.Option("--limit", "-n", min=1, help="At most this many.")] = None,
    as_json: Json = False,
    db: Db = None,
) -> None:
    """List the requests that wait for a person."""
    from toolweave.cli.finding import find_store, workflow_name
    from toolweave.cli.reports import print_request
    from toolweave.cli.terminal import db_words, print_json, say

    requests = find_store(db, workflow).pending(workflow=workflow_name(workflow), limit=limit).to_dicts()
    if as_json:
        print_json(requests)
    elif not requests:
        say("Nothing waits for a decision.")
    else:
        for request in requests:
            print_request(request, db_words(db, workflow))


def _decide(
    name: str, workflow: str | None, db: str | None, as_json: bool, decide: "Callable[[Request], None]"
) -> None:
    from toolweave import Store
    from toolweave.cli.finding import find_request
    from toolweave.cli.terminal import command, db_words, print_json, say, status
    from toolweave.loading import listed_targets
    from toolweave.state.store import RequestList

    request = find_request(db, workflow, name)
    decide(request)
    store = Store(request.database)
    request, run = store.request(request.id), store.get(request.run_id)
    if as_json:
        print_json(RequestList([request]).to_dicts()[0])
        return
    say(
        f"Request {request.id} ({request.tool or request.kind}) ",
        status(request.status),
        f" by {request.by}.",
    )
    if run.pending:
        say(f"Still pending in this run: {listing(other.id for other in run.pending)}.")
    if run.status in ("waiting", "interrupted", "failed"):
        target = workflow or (None if listed_targets()[0] else "WORKFLOW")
        say("To go on: ", command("resume", target, run.id, *db_words(db)))


def approve(
    request: Which,
    changes: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change one argument first.")
    ] = None,
    arguments: Annotated[
        str | None, typer.Option(metavar="JSON", help="Replace all arguments first.")
    ] = None,
    by: By = None,
    reason: Reason = None,
    workflow: Home = None,
    as_json: Json = False,
    db: Db = None,
) -> None:
    """Approve a call or a gate. The run goes on when it is resumed."""

    def decide(found: "Request") -> None:
        edited = (
            found.arguments.copy() if arguments is None else options.json_object(arguments, "--arguments")
        )
        for change in changes or ():
            name, equals, value = change.partition("=")
            if not equals or name not in edited:
                raise UsageError(
                    "--set takes NAME=VALUE, with one of the names "
                    f"{listing(edited)}.{did_you_mean(name, edited)}"
                )
            # Text stays text, so that a postcode or an amount like 10.10 is not read as a number.
            edited[name] = value if isinstance(edited[name], str) else options.json_or_text(value)
        unchanged = arguments is None and not changes
        found.approve(by=options.who(by), arguments=None if unchanged else edited, reason=reason)

    _decide(request, workflow, db, as_json, decide)


def reject(
    request: Which,
    reason: Reason = None,
    by: By = None,
    workflow: Home = None,
    as_json: Json = False,
    db: Db = None,
) -> None:
    """Reject a call or a gate. The model is told the reason."""
    _decide(request, workflow, db, as_json, lambda found: found.reject(by=options.who(by), reason=reason))


def settle(
    request: Which,
    returned: Annotated[
        str | None,
        typer.Argument(metavar="[RESULT]", help="What the call would have returned: JSON or text."),
    ] = None,
    result: Annotated[str | None, typer.Option(metavar="RESULT", help="The same, as an option.")] = None,
    by: By = None,
    reason: Reason = None,
    workflow: Home = None,
    as_json: Json = False,
    db: Db = None,
) -> None:
    """Say that a write with an unknown outcome did happen."""
    given = returned if result is None else result
    value = None if given is None else options.json_or_text(given)
    _decide(
        request, workflow, db, as_json, lambda found: found.settle(value, by=options.who(by), reason=reason)
    )


def retry(
    request: Which,
    by: By = None,
    reason: Reason = None,
    workflow: Home = None,
    as_json: Json = False,
    db: Db = None,
) -> None:
    """Say that such a write did not happen, so it may run again."""
    _decide(request, workflow, db, as_json, lambda found: found.retry(by=options.who(by), reason=reason))
