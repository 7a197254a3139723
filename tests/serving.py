"""Real workers and services, for tests."""

import contextlib
import os
import ssl
import subprocess
import sys
import threading
from pathlib import Path

import httpx2
import served_bank
import uvicorn
from support import until

from toolweave import User
from toolweave.server import REVIEW, Tokens, Worker, create_app
from toolweave.server.listening import listen

_NO_ROOTS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading certificates for each client is slow
PEOPLE = {"ada": [REVIEW], "eve": [REVIEW], "bob": [], "cy": []}


def token_of(name):
    return f"token-of-{name}-0123456789"


TOKENS = Tokens({token_of(name): User(name, scopes) for name, scopes in PEOPLE.items()})


def reaches(flow, run_id, status):
    return until(lambda: (run := flow.get(run_id)).status == status and run)


@contextlib.contextmanager
def command(*arguments, **environment):
    """`toolweave` in a process of its own, with short leases."""
    settings = {"PYTHONPATH": str(Path(__file__).parent), "TOOLWEAVE_LEASE_SECONDS": "3", **environment}
    process = subprocess.Popen(
        [
            sys.executable,
            "-m",
            "toolweave",
            *arguments,
        ],
        env=os.environ | settings,
        stdout=subprocess.PIPE,
        text=True,
    )
    with process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def hosted(app):
    """The URL of an application on loopback."""
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1))
    with listen("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            until(lambda: server.started or not thread.is_alive())
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


class Service:
    """The bank behind HTTP. `service.ada` is a client with her token, and so on."""

    def __init__(self, flow, url):
        self.flow, self.url = flow, url
        self.nobody = httpx2.Client(base_url=url, timeout=30, trust_env=False, verify=_NO_ROOTS)
        for name in PEOPLE:
            headers = {"Authorization": f"Bearer {token_of(name)}"}
            setattr(
                self,
                name,
                httpx2.Client(base_url=url, headers=headers, timeout=30, trust_env=False, verify=_NO_ROOTS),
            )

    def waiting(self, name, /, **arguments):
        """The request of a run of Bob's that has stopped at that call."""
        return self.flow.run(served_bank.ask(name, **arguments), user="bob").pending[0]


@contextlib.contextmanager
def serving(flow, *, worker=False):
    with hosted(create_app(flow, authenticate=TOKENS, worker=Worker(flow) if worker else None)) as url:
        service = Service(flow, url)
        try:
            yield service
        finally:
            for name in ("nobody", *PEOPLE):
                getattr(service, name).close()
