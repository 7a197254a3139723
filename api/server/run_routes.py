"""/runs"""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Response
from fastapi.responses import HTMLResponse
from sse_starlette import EventSourceResponse

from toolweave import Workflow
from toolweave.common.errors import NotFound, UsageError, did_you_mean, listing
from toolweave.common.jsontext import digest
from toolweave.graphs.compatibility import check_compatible
from toolweave.server import events
from toolweave.server.schemas import MessageView, Name, RunSummary, RunView, Start, Status
from toolweave.server.served import Served
from toolweave.server.service import Caller
from toolweave.server.shown import Shown, summary
from toolweave.server.wire import Json
from toolweave.state.due import hand_to_workers
from toolweave.state.runs import FINISHED
from toolweave.views import trace_page

router = APIRouter(prefix="/runs", tags=["runs"])
Limit = Annotated[int, Query(ge=1, le=500)]
Moment = Annotated[
    float | None, Query(allow_inf_nan=False, description="The `created` of a page's last item.")
]
_SANDBOX = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"


def _workflow(flows: Served, name: str | None) -> Workflow:
    if name is None and len(flows) > 1:
        raise UsageError(f"Name the `workflow` to run: {listing(flows)}.")
    if name is not None and name not in flows:
        raise NotFound(f"{name!r} is not served here.{did_you_mean(name, flows)} Served: {listing(flows)}.")
    return flows[name or next(iter(flows))]


def _check_is_users_text(given: str | dict[str, Any]) -> None:
    """A caller who could send any message could speak as the system, the model or a tool."""
    messages = given.get("messages", []) if isinstance(given, dict) else given
    if not all(isinstance(text, str) for text in (messages if isinstance(messages, list) else [messages])):
        raise UsageError("`messages` must be the user's text, or a list of such texts.")


@router.post("", status_code=202, response_model=RunView)
def start_run(
    caller: Caller,
    body: Start,
    idempotency_key: Annotated[
        Name | None, Header(description="The same key from the same user gives the same run.")
    ] = None,
) -> Response:
    """Queue a run, on behalf of the caller."""
    flow = _workflow(caller.service.flows, body.workflow)
    _check_is_users_text(body.input)
    run_id = idempotency_key and digest(caller.user_id, idempotency_key)
    run = flow.submit(body.input, run_id=run_id, thread=body.thread, user=caller.user)
    caller.service.wake()
    return Json(Shown(caller.run(run.id)).view(), 202)


@router.get("", response_model=list[RunSummary])
def list_runs(
    caller: Caller,
    status: Status | None = None,
    workflow: Name | None = None,
    thread: Name | None = None,
    before: Moment = None,
    limit: Limit = 50,
) -> Response:
    """The caller's runs, or for a reviewer all runs, newest first."""
    found = caller.service.store.runs(
        status=status, workflow=workflow, thread=thread, user=caller.only_user, before=before, limit=limit
    )
    return Json([summary(run) for run in found])


@router.post("/{run_id:path}/cancel", response_model=RunView)
def cancel_run(caller: Caller, run_id: str) -> Response:
    """Started writes finish first. If they take more than a few seconds, the run is still `running`."""
    return Json(Shown(caller.service.store.cancel(caller.run(run_id).id)).view())


@router.post("/{run_id:path}/resume", status_code=202, response_model=RunView)
def resume_run(caller: Caller, run_id: str) -> Response:
    """Hand a failed or interrupted run to the workers. A decided request needs no such call."""
    run = caller.run(run_id)
    if run.status in ("failed", "interrupted", "waiting"):
        check_compatible(_workflow(caller.service.flows, run.workflow).compiled, run)
        run.database.submit(partial(hand_to_workers, run_id=run.id)).result()
        caller.service.wake()
    return Json(Shown(caller.run(run_id)).view(), 202)


@router.get(
    "/{run_id:path}/events",
    response_class=Response,
    responses={
        200: {"content": {"text/event-stream": {}}},
        204: {"description": "The caller has seen the end."},
    },
)
def follow_run(caller: Caller, run_id: str, last_event_id: Annotated[str, Header()] = "") -> Response:
    """Server-sent events, from the run's start or from after `Last-Event-ID`, to its end."""
    run = caller.run(run_id)
    if run.status in FINISHED and last_event_id == events.end_of(run):
        return Response(status_code=204)  # or a browser's EventSource would reconnect for ever
    return EventSourceResponse(events.follow(partial(caller.run, run_id), last_event_id), send_timeout=30)


@router.get("/{run_id:path}/messages", response_model=list[MessageView])
def read_conversation(caller: Caller, run_id: str) -> Response:
    """The thread's conversation, as far as this run has taken it."""
    return Json(Shown(caller.run(run_id)).conversation())


@router.get("/{run_id:path}/trace", response_model=dict[str, Any])
def read_trace(caller: Caller, run_id: str) -> Response:
    return Json(caller.run(run_id).trace.to_dict())


@router.get("/{run_id:path}/trace.html", response_class=HTMLResponse)
def read_trace_page(caller: Caller, run_id: str) -> Response:
    """The notebook's view of the trace, as one document without scripts."""
    page = trace_page(caller.run(run_id))
    return HTMLResponse(page.encode(errors="replace"), headers={"content-security-policy": _SANDBOX})


# Last, because a run's id may hold slashes.
@router.get("/{run_id:path}", response_model=RunView)
def read_run(caller: Caller, run_id: str) -> Response:
    return Json(Shown(caller.run(run_id)).view())
