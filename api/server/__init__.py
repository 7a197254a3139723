"""Workers, the HTTP service and the approval inbox. They need the `server` extra."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from toolweave.common.extras import lazy_names, require

if TYPE_CHECKING:
    from toolweave.server.app import create_app
    from toolweave.server.auth import REVIEW, Tokens
    from toolweave.server.webhook import Webhook
    from toolweave.server.worker import Worker

__all__ = ["REVIEW", "Tokens", "Webhook", "Worker", "create_app"]

if not TYPE_CHECKING:
    for _module in ("dbos", "fastapi", "fastapi_offline", "sse_starlette", "standardwebhooks", "uvicorn"):
        if not find_spec(_module):  # a worker need not pay for importing them all
            require(_module, "server")
    __getattr__ = lazy_names(
        __name__,
        {
            "REVIEW": ".auth",
            "Tokens": ".auth",
            "Webhook": ".webhook",
            "Worker": ".worker",
            "create_app": ".app",
        },
    )
