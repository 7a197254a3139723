"""What every route needs: the workflows, the store, and a caller who may see only so much."""

import inspect
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, HTTPException
from fastapi import Request as HttpRequest
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPBearer

from toolweave import Request, Run, Store
from toolweave.common.errors import NotFound
from toolweave.common.users import id_of, scopes_of
from toolweave.server.auth import REVIEW, Authenticate
from toolweave.server.served import Served
from toolweave.server.worker import Worker


@dataclass(frozen=True, slots=True)
class Service:
    flows: Served
    store: Store
    authenticate: Authenticate
    worker: Worker | None

    def wake(self) -> None:
        if self.worker:
            self.worker.wake()


@dataclass(frozen=True, slots=True)
class Access:
    """The service as one caller sees it. What is not theirs does not exist for them."""

    service: Service
    user: Any
    user_id: str
    may_review: bool

    @property
    def only_user(self) -> str | None:
        return None if self.may_review else self.user_id

    def run(self, run_id: str) -> Run:
        with suppress(NotFound):
            run = self.service.store.get(run_id)
            if self.may_review or run.user_id == self.user_id:
                return run
        raise NotFound(f"There is no run {run_id[:200]!r}. GET /runs lists yours.")

    def request(self, request_id: str) -> tuple[Run, Request]:
        with suppress(NotFound):
            request = self.service.store.request(request_id)
            return self.run(request.run_id), request
        raise NotFound(f"There is no request {request_id[:200]!r}. GET /requests lists the open ones.")


async def _access(request: HttpRequest, _: Annotated[Any, Depends(HTTPBearer(auto_error=False))]) -> Access:
    service: Service = request.app.state.service
    user = await run_in_threadpool(service.authenticate, request)
    if inspect.isawaitable(user):
        user = await user
    # True and False are ints, but no function that returns them has said who is calling.
    user_id = None if isinstance(user, bool) else id_of(user)
    if not user_id:
        detail = "Credentials are missing or wrong. Send the header `Authorization: Bearer <token>`."
        raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
    return Access(service, user, user_id, REVIEW in scopes_of(user))


Caller = Annotated[Access, Depends(_access)]
