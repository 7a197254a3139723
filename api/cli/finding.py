"""Finds the database, workflow, run or request that a command is about. Nothing here creates a database."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout, suppress
from typing import TYPE_CHECKING, Any, TypeVar

from toolweave.common.errors import NotFound, UsageError, listing
from toolweave.loading import listed_targets, load_workflows
from toolweave.state.requests import Request
from toolweave.state.run import Run
from toolweave.state.store import Store

if TYPE_CHECKING:
    from toolweave import Workflow

T = TypeVar("T")


def workflows(targets: Sequence[str], db: str | None = None) -> "dict[str, Workflow]":
    with redirect_stdout(sys.stderr):  # what a module prints must not end up in a command's JSON
        return load_workflows(targets, db)


def one_workflow(target: str | None, db: str | None = None) -> "Workflow":
    flows = workflows([target] if target else [], db)
    if len(flows) > 1:
        form = f"{target}:{next(iter(flows))}" if target else next(iter(flows))
        raise UsageError(f"There are several workflows: {listing(flows)}. Pick one, as in {form}.")
    return next(iter(flows.values()))


def _is_code(workflow: str) -> bool:
    return workflow.endswith(".py") or ":" in workflow


def workflow_name(workflow: str | None) -> str | None:
    return one_workflow(workflow).name if workflow and _is_code(workflow) else workflow


def _databases(db: str | None, workflow: str | None) -> Iterator[Any]:
    """The default comes before the listed workflows' own, because importing those takes a second."""
    if db:
        yield db
    elif workflow and _is_code(workflow):
        yield from (flow.db for flow in workflows([workflow]).values())
    else:
        yield None
        if listed_targets()[0]:
            listed = workflows([])
            yield from (flow.db for flow in ([listed[workflow]] if workflow in listed else listed.values()))


def find(db: str | None, workflow: str | None, look: Callable[[Store], T]) -> T:
    """What `look` finds in the first database that has it."""
    no_database, not_there = None, None
    for candidate in _databases(db, workflow):
        try:
            store = Store(candidate, create=False)
        except NotFound as error:
            no_database = error
            continue
        try:
            return look(store)
        except NotFound as error:
            not_there = error
    missing = not_there or no_database or NotFound()
    if not (db or workflow):
        missing.add_note("If the workflow has a db= of its own, name its file, as in -w flow.py.")
    raise missing


def find_store(db: str | None, workflow: str | None = None) -> Store:
    return find(db, workflow, lambda store: store)


def find_run(db: str | None, workflow: str | None, run_id: str | None) -> Run:
    """Without an id, the newest run."""

    def newest(store: Store) -> Run:
        for run in store.runs(limit=1):
            return run
        raise NotFound("This database has no runs yet. Start one with `toolweave run`.")

    return find(db, workflow, newest if run_id is None else lambda store: store.get(run_id))


def find_request(db: str | None, workflow: str | None, name: str) -> Request:
    """By its id, or by that of a run that has one pending request."""

    def look(store: Store) -> Request:
        with suppress(NotFound):
            return store.request(name)
        try:
            run = store.get(name)
        except NotFound:
            raise NotFound(
                f"There is no request or run {name!r}. `toolweave pending` lists what waits."
            ) from None
        if len(run.pending) > 1:
            choices = listing(f"{request.id} ({request.tool or request.kind})" for request in run.pending)
            raise UsageError(f"Run {name} has {len(run.pending)} pending requests. Name one: {choices}.")
        if not run.pending:
            last = run.requests[-1] if run.requests else None
            fate = f" Its last is already {last.status}{f' by {last.by}' if last.by else ''}." if last else ""
            raise UsageError(f"Run {name} is {run.status}, and has no pending request.{fate}")
        return run.pending[0]

    return find(db, workflow, look)
