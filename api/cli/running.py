"""The commands that start, continue and stop runs."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Any

import typer

from toolweave.cli import options
from toolweave.cli.options import EXIT_CODES, MISUSE, UNFINISHED, BaseUrl, Db, Home, Json, Model
from toolweave.common.errors import NotFound, RunBusy, ToolweaveError, UsageError, listing

if TYPE_CHECKING:
    from toolweave import Run, Workflow
    from toolweave.nodes.events import Event

Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")]


def run(
    workflow: options.Target,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="TEXT", help="The request; - reads standard input.")
    ] = None,
    state: Annotated[
        str | None, typer.Option("--input", "--state", metavar="JSON", help="State values to start from.")
    ] = None,
    run_id: Annotated[str | None, typer.Option(metavar="ID", help="A known id continues that run.")] = None,
    thread: Annotated[str | None, typer.Option(metavar="ID", help="Continue this conversation.")] = None,
    user: Annotated[str | None, typer.Option(metavar="ID", help="On whose behalf it runs.")] = None,
    scope: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A scope that the user has.")
    ] = None,
    model: Model = None,
    base_url: BaseUrl = None,
    quiet: Quiet = False,
    as_json: Json = False,
    db: Db = None,
) -> None:
    """Run a workflow until it ends or needs a person.

    Exit codes: 0 done, 1 failed, 2 misuse, 3 waiting, 4 interrupted, 5 cancelled.
    """
    from toolweave import User
    from toolweave.cli.finding import one_workflow

    if scope and user is None:
        raise UsageError("--scope needs --user: a run without a user has no scopes.")
    flow = one_workflow(workflow, db).replace(model=options.chosen_model(model, base_url))
    person = User(user, scope) if user is not None and scope else user
    events = flow.stream(_input(words or [], state), run_id=run_id, thread=thread, user=person)
    ended = _drive(events, workflow, db, quiet=quiet)
    _report([ended], workflow, db, as_json=as_json)


def _input(words: Sequence[str], state: str | None) -> Any:
    request = sys.stdin.read().strip() if list(words) == ["-"] else " ".join(words)
    if state is not None:
        return options.json_object(state, "--input") | ({"messages": request} if request else {})
    if not request.strip():
        raise UsageError(
            'Say what to do, as in: toolweave run flow.py "Order two mugs". Or pass --input JSON.'
        )
    return request


def resume(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[WORKFLOW] RUN", help="The run's id, after its workflow.")
    ] = None,
    workflow: Annotated[
        str | None, typer.Option("--workflow", "-w", metavar="WORKFLOW", help="The run's workflow.")
    ] = None,
    everything: Annotated[
        bool,
        typer.Option("--all", help="Every interrupted run, and every waiting one that has been decided."),
    ] = False,
    model: Model = None,
    base_url: BaseUrl = None,
    quiet: Quiet = False,
    as_json: Json = False,
    db: Db = None,
) -> None:
    """Continue a waiting, interrupted or failed run.

    The workflow comes before the run, from --workflow, or from [tool.toolweave] in pyproject.toml.
    Finished calls do not run again. The exit codes are those of `run`.
    """
    from toolweave.cli.finding import workflows

    targets = sorted(names or [], key=lambda name: not name.endswith(".py"))  # a file may follow the run too
    if not everything and all(name.endswith(".py") for name in targets):
        raise UsageError("Name the run to resume, or pass --all. `toolweave runs` lists them.")
    run_id = None if everything else targets.pop()
    targets += [workflow] if workflow else []
    chosen = options.chosen_model(model, base_url)
    flows = {name: flow.replace(model=chosen) for name, flow in workflows(targets, db).items()}
    target = targets[0] if len(targets) == 1 else None
    if run_id is None:
        _resume_all(flows.values(), target, db, quiet=quiet, as_json=as_json)
    else:
        ended = _drive(_owner(flows, run_id).stream(run_id=run_id), target, db, quiet=quiet)
        _report([ended], target, db, as_json=as_json)


def _owner(flows: "dict[str, Workflow]", run_id: str) -> "Workflow":
    from toolweave import Store

    missing = NotFound()
    for flow in flows.values():
        try:
            name = Store(flow.db, create=False).get(run_id).workflow
        except NotFound as error:
            missing = error
            continue
        if name not in flows:
            raise UsageError(
                f"Run {run_id} belongs to the workflow {name!r}, not to {listing(map(repr, flows))}. "
                "Name the file that declares it."
            )
        return flows[name]
    raise missing


def _resumable(flows: "Iterable[Workflow]") -> "list[tuple[Workflow, Run]]":
    from toolweave import Store

    found, missing = [], []
    for flow in flows:
        try:
            store = Store(flow.db, create=False)
        except NotFound as error:
            missing.append(error)
            continue
        decided = [run for run in store.runs(status="waiting", workflow=flow.name) if not run.pending]
        found.append(
            [(flow, run) for run in (*store.runs(status="interrupted", workflow=flow.name), *decided)]
        )
    if not found:
        raise missing[0]
    return sorted((pair for pairs in found for pair in pairs), key=lambda pair: pair[1].created)


def _resume_all(
    flows: "Iterable[Workflow]", target: str | None, db: str | None, *, quiet: bool, as_json: bool
) -> None:
    from toolweave.cli.terminal import console, say

    ended, stuck = [], False
    for flow, found in _resumable(flows):
        try:
            ended.append(_drive(flow.stream(run_id=found.id), target, db, quiet=quiet))
        except ToolweaveError as error:  # one run must not hold up the others
            stuck = stuck or not isinstance(error, RunBusy)
            say(f"Run {found.id} was not resumed: {error}", on=console(sys.stderr))
    if not (ended or stuck or as_json):
        say("No run needs resuming.")
    _report(ended, target, db, as_json=as_json, as_list=True, least_code=MISUSE if stuck else 0)


def _drive(events: "Iterable[Event]", target: str | None, db: str | None, *, quiet: bool) -> "Run":
    from toolweave.cli.progress import Progress
    from toolweave.cli.terminal import command, console, db_words, say

    out = console(sys.stderr)
    out.quiet = quiet
    progress = Progress(out)
    try:
        with closing(events):  # type: ignore[type-var]
            return progress.follow(events)
    except KeyboardInterrupt:
        if progress.run_id:
            again = command("resume", target, progress.run_id, *db_words(db))
            say("Interrupted. To go on: ", again, on=console(sys.stderr))
        raise


def _report(
    runs: "Sequence[Run]",
    target: str | None,
    db: str | None,
    *,
    as_json: bool,
    as_list: bool = False,
    least_code: int = 0,
) -> None:
    """Say how the runs ended, and exit with the code of the one that most needs attention."""
    from toolweave.cli.reports import print_request
    from toolweave.cli.terminal import command, db_words, print_json, say, status
    from toolweave.state.store import RequestList
    from toolweave.views import wording

    outcomes: list[dict[str, Any]] = [
        each.trace.outcome() | {"pending": RequestList(each.pending).to_dicts()} for each in runs
    ]
    if as_json:
        print_json(outcomes if as_list else outcomes[0])
    for outcome in () if as_json else outcomes:
        if outcome["output"] is not None:
            say(wording.block(outcome["output"], sys.maxsize))
        error = f": {outcome['error']}" if outcome["error"] else ""
        say((f"Run {outcome['id']} ", "dim"), status(outcome["status"]), error)
        for request in outcome["pending"]:
            print_request(request, db_words(db, target if target and _has_own_db(target) else None))
        if outcome["status"] in ("waiting", "interrupted", "failed"):
            say("To go on: ", command("resume", target, outcome["id"], *db_words(db)))
    codes = [least_code, *(EXIT_CODES.get(each.status, UNFINISHED) for each in runs)]
    raise typer.Exit(min(filter(None, codes), default=0))


def _has_own_db(target: str) -> bool:
    from toolweave.cli.finding import workflows

    return any(flow.db is not None for flow in workflows([target]).values())


def cancel(
    run_id: Annotated[str, typer.Argument(metavar="RUN")],
    workflow: Home = None,
    as_json: Json = False,
    db: Db = None,
) -> None:
    """Cancel a run. Writes that have started finish first."""
    from toolweave.cli.finding import find
    from toolweave.cli.reports import print_request
    from toolweave.cli.terminal import db_words, print_json, say
    from toolweave.state.store import RequestList

    ended = find(db, workflow, lambda store: store.cancel(run_id))
    pending = RequestList(ended.pending).to_dicts()
    if ended.status in ("done", "failed"):
        raise UsageError(f"Run {run_id} had ended as {ended.status}, so there is nothing to cancel.")
    if as_json:
        return print_json(ended.trace.outcome() | {"pending": pending})
    say(f"Run {run_id} " + ("is cancelled." if ended.status == "cancelled" else "stops once its writes end."))
    for request in pending:
        print_request(request, db_words(db, workflow))
    return None
