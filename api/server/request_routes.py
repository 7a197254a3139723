"""/requests"""

from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Response

from toolweave import Request, Workflow
from toolweave.common.errors import NotPermitted, UsageError
from toolweave.common.jsontext import printable
from toolweave.common.masking import unmask
from toolweave.server.auth import REVIEW
from toolweave.server.run_routes import Limit, Moment
from toolweave.server.schemas import Approval, Decision, Name, RequestView, Settlement
from toolweave.server.service import Access, Caller
from toolweave.server.shown import Shown
from toolweave.server.wire import Json
from toolweave.state.watching import pending_page
from toolweave.tools.values import InvalidArguments

router = APIRouter(prefix="/requests", tags=["requests"])


@router.get("", response_model=list[RequestView])
def list_requests(
    caller: Caller, workflow: Name | None = None, after: Moment = None, limit: Limit = 50
) -> Response:
    """The requests that wait for a person, oldest first."""
    found = pending_page(
        caller.service.store.database,
        user=caller.only_user,
        workflow=workflow and printable(workflow),
        after=after,
        limit=limit,
    )
    runs = {run_id: Shown(caller.run(run_id)) for run_id in {request.run_id for request in found}}
    return Json([runs[request.run_id].request(request) for request in found])


@router.get("/{request_id}", response_model=RequestView)
def read_request(caller: Caller, request_id: str) -> Response:
    run, request = caller.request(request_id)
    return Json(Shown(run).request(request))


def _decide(caller: Access, request_id: str, decide: Callable[[Request, Shown], None]) -> Response:
    run, request = caller.request(request_id)
    if not caller.may_review:
        raise NotPermitted(f"Only users with the scope {REVIEW!r} may decide requests.")
    decide(request, Shown(run))
    caller.service.wake()
    return read_request(caller, request_id)


def _check_edit(flow: Workflow, request: Request, arguments: dict[str, Any], shown: Shown) -> None:
    """The run validates an edit too, but by then a slip of the hand has used up the one decision."""
    if request.kind != "approval" or request.status != "pending" or "/" in request.key:
        return  # a nested call's tool may be another of the same name
    tools = [node.tools.find(request.tool or "") for node in flow.declared.own_nodes.values()]
    faults = []
    for tool in filter(None, tools):
        try:
            tool.validate(arguments)
            return
        except InvalidArguments as error:
            faults.append(error)
    if faults:
        raise UsageError(shown.mask(str(faults[0])))


@router.post("/{request_id}/approve", response_model=RequestView)
def approve(caller: Caller, request_id: str, body: Approval = Approval()) -> Response:
    """Let the call run, or the gate open, as shown or with other arguments."""

    def decide(request: Request, shown: Shown) -> None:
        edited, stored = body.arguments, request.data.get("arguments", {})
        if edited is not None:
            edited = unmask(edited, shown.request(request)["arguments"], stored)
            if edited != stored and (flow := caller.service.flows.get(shown.run.workflow)):
                _check_edit(flow, request, edited, shown)
        request.approve(by=caller.user_id, arguments=edited, reason=body.reason)

    return _decide(caller, request_id, decide)


@router.post("/{request_id}/reject", response_model=RequestView)
def reject(caller: Caller, request_id: str, body: Decision = Decision()) -> Response:
    """The model is told the reason."""
    return _decide(
        caller, request_id, lambda request, _: request.reject(by=caller.user_id, reason=body.reason)
    )


@router.post("/{request_id}/settle", response_model=RequestView)
def settle(caller: Caller, request_id: str, body: Settlement = Settlement()) -> Response:
    """For an unknown outcome: the write did happen."""
    return _decide(
        caller,
        request_id,
        lambda request, _: request.settle(body.result, by=caller.user_id, reason=body.reason),
    )


@router.post("/{request_id}/retry", response_model=RequestView)
def retry(caller: Caller, request_id: str, body: Decision = Decision()) -> Response:
    """For an unknown outcome: the write did not happen, so it may run again."""
    return _decide(
        caller, request_id, lambda request, _: request.retry(by=caller.user_id, reason=body.reason)
    )
