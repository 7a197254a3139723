"""Runs the application under Uvicorn."""

import socket

import uvicorn
from fastapi import FastAPI

from toolweave.common.errors import UsageError


def listen(host: str, port: int) -> socket.socket:
    """Bound before anything starts, so that a port in use is a plain error and port 0 can be printed."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UsageError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port or --host."
        ) from None


def run_server(app: FastAPI, listener: socket.socket) -> None:
    """Until SIGTERM or Ctrl-C. The limit is for open connections; the worker's drain has none."""
    config = uvicorn.Config(app, log_level="warning", server_header=False, timeout_graceful_shutdown=10)
    server = uvicorn.Server(config)
    server.run([listener])
    if not server.started:
        raise UsageError("The service did not start. The cause is in the log above.")
