"""The HTTP service, as an ASGI application."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from sqlalchemy.exc import SQLAlchemyError
from starlette.exceptions import HTTPException

from toolweave import Store
from toolweave.common import errors
from toolweave.server import request_routes, run_routes
from toolweave.server.auth import Authenticate, owner_only
from toolweave.server.guard import Guard
from toolweave.server.schemas import Health, Identity, Problem
from toolweave.server.served import Served, Workflows
from toolweave.server.service import Caller, Service
from toolweave.server.wire import Json
from toolweave.server.worker import Worker
from toolweave.state.watching import ping

_INBOX = Path(__file__).parent / "inbox"
_STATUSES: dict[type[Exception], int] = {
    errors.NotPermitted: 403,
    errors.NotFound: 404,
    errors.AlreadyDecided: 409,
    errors.RunBusy: 409,
    errors.CodeChanged: 409,
    errors.UsageError: 422,
    errors.StorageError: 503,
}
_PROBLEMS: dict[int | str, dict[str, Any]] = {
    status: {"model": Problem} for status in sorted({400, 401, 413, *_STATUSES.values()})
}
_log = logging.getLogger("toolweave.server")
_general = APIRouter(tags=["service"])


def create_app(
    workflows: Workflows,
    *,
    authenticate: Authenticate | None = None,
    worker: Worker | None = None,
    max_body_size: int = 1_000_000,
) -> FastAPI:
    """The API and the inbox, to serve or to mount.

    Args:
        authenticate: A function from the HTTP request to its user, or to None. By default there is one
            user, `owner`, whose token is `$TOOLWEAVE_TOKEN` or is made in `.toolweave/token`.
        worker: Started and drained with this application's lifespan. A mounted application is given no
            lifespan, so enter `app.router.lifespan_context(app)` in your own.
        max_body_size: In bytes.
    """
    flows = Served(workflows)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        if worker:
            await asyncio.to_thread(worker.start)
        try:
            yield
        finally:
            if worker:
                await asyncio.to_thread(worker.stop)

    app = FastAPIOffline(
        title="Toolweave",
        version=version("toolweave"),
        description="Start and follow runs, and decide their requests. Times are seconds since the epoch.",
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},  # the default is a host of Swagger's
        generate_unique_id_function=lambda route: route.name,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        lifespan=lifespan,
        max_body_size=max_body_size,
    )
    app.state.service = Service(flows, Store(flows.database), authenticate or owner_only(), worker)
    app.add_middleware(Guard)
    for kind in (*_STATUSES, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    app.include_router(run_routes.router, responses=_PROBLEMS)
    app.include_router(request_routes.router, responses=_PROBLEMS)
    app.include_router(_general)
    app.mount("/inbox", StaticFiles(directory=_INBOX, follow_symlink=True))  # some installers link files
    return app


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        name = HTTPStatus(error.status_code).phrase.title().replace(" ", "")
        return Json({"error": name, "detail": error.detail}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        # The stock answer repeats the input, which may be large, secret or not fit for JSON.
        faults = (f"{'.'.join(map(str, fault['loc']))[:100]}: {fault['msg']}" for fault in error.errors())
        detail = f"{errors.listing(faults, 10)}."
        if error.body and "json" not in request.headers.get("content-type", ""):
            detail = "The body must be JSON, sent with the header Content-Type: application/json."
        return Json({"error": "UsageError", "detail": detail}, 422)
    kind = next(kind for kind in _STATUSES if isinstance(error, kind))
    detail = str(error)
    if kind is errors.StorageError:
        _log.error("%s", detail)
        detail = "The database is not available. Try again later; the cause is in the service's log."
    return Json({"error": kind.__name__, "detail": detail}, _STATUSES[kind])


@_general.get("/", include_in_schema=False)
def inbox() -> Response:
    return FileResponse(_INBOX / "index.html")


@_general.get("/health", response_model=Health, responses={503: {"model": Health}})
async def health(request: Request) -> Response:
    """Needs no credentials. `worker` is null if this process has none."""
    service: Service = request.app.state.service
    try:
        # Not on the routes' threads, which an outage may all be holding.
        await asyncio.wait_for(asyncio.to_thread(ping, service.store.database), 5)
        database = True
    except (SQLAlchemyError, TimeoutError):
        database = False
    worker = service.worker.alive if service.worker else None
    well = database and worker is not False
    return Json(
        {"status": "ok" if well else "failing", "database": database, "worker": worker}, 200 if well else 503
    )


@_general.get("/me", response_model=Identity, responses={401: {"model": Problem}})
def identity(caller: Caller) -> Response:
    """Who the caller is, and which workflows they can start."""
    return Json(
        {"id": caller.user_id, "may_review": caller.may_review, "workflows": list(caller.service.flows)}
    )
