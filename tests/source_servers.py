"""The servers that the tests of MCP and OpenAPI tools talk to. Run as a script, it is the MCP server."""

import asyncio
import contextlib
import os
import socket
import sys
import threading
import time
from pathlib import Path

import uvicorn

NO_TELEMETRY = {"tracing": False, "metrics": False, "logs": False, "auto_configure": False}


@contextlib.contextmanager
def serving(app, port=0):
    """Serve an ASGI application on the loopback interface, and give its address."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        while not server.started:
            assert thread.is_alive()
            time.sleep(0.01)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def bank(ledger: Path):
    from mcp.server.mcpserver import Image, MCPServer
    from mcp.server.mcpserver.exceptions import ToolError
    from mcp.types import ToolAnnotations

    server = MCPServer("bank", log_level="CRITICAL")

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def balance(account: str) -> int:
        """The balance of an account."""
        if account != "ada":
            raise ToolError(f"No account {account}.")
        return 100

    @server.tool()
    def open_account(owner: str) -> dict:
        """Open an account."""
        return {"account_id": f"acc-{owner}"}

    @server.tool()
    def deposit(account_id: str, amount: int, then_die: bool = False) -> str:
        """Pay into an account."""
        with ledger.open("a") as file:
            file.write(f"{account_id} {amount}\n")
        if then_die:
            os._exit(1)
        return "paid"

    @server.tool()
    async def wait(seconds: float) -> str:
        await asyncio.sleep(seconds)
        return "waited"

    @server.tool()
    def about() -> dict:
        return {"pid": os.getpid(), "token": os.getenv("BANK_TOKEN"), "leak": os.getenv("OTHER_SECRET")}

    @server.tool()
    def logo():
        return ["Our logo:", Image(data=b"png", format="png")]

    return server


if __name__ == "__main__":
    bank(Path(sys.argv[1])).run()
