import asyncio
import os
import signal
import subprocess
import sys
import time

import pytest
import source_servers
from source_servers import bank, serving
from starlette.responses import Response

from toolweave import OutcomeUnknown, ToolError, ToolweaveError, analyze
from toolweave.common.blocking import block_on
from toolweave.common.errors import DeclarationError
from toolweave.tools import mcp_tools
from toolweave.tools.outcomes import outcome_is_unknown


def command(ledger):
    return [sys.executable, source_servers.__file__, ledger]


def wait_for_exit(pid):
    with pytest.raises(ProcessLookupError):
        for _ in range(1000):
            os.kill(pid, 0)
            time.sleep(0.01)


@pytest.fixture(scope="module", params=["stdio", "http"])
def server(request, tmp_path_factory):
    ledger = tmp_path_factory.mktemp("bank") / "ledger"
    if request.param == "stdio":
        yield command(ledger)
    else:
        with serving(bank(ledger).streamable_http_app()) as url:
            yield f"{url}/mcp"


@pytest.fixture(scope="module")
def kit(server):
    with mcp_tools(server) as tools:
        yield tools


def test_tools_keep_their_description_and_schema(kit):
    assert kit["balance"].description == "The balance of an account."
    with pytest.raises(ToolError, match="amount"):
        kit["deposit"].validate({"account_id": "a", "amount": "much"})


def test_hints_of_a_server_that_is_not_trusted_are_ignored(kit):
    assert (kit["balance"].readonly, kit["balance"].untrusted) == (False, True)


def test_hints_of_a_trusted_server_are_used(server):
    with mcp_tools(server, trusted=True) as kit:
        assert (kit["balance"].readonly, kit["balance"].untrusted) == (True, False)
        assert not kit["deposit"].readonly


async def test_results_are_json_values(kit):
    assert await kit["balance"](account="ada") == 100
    assert await kit["open_account"](owner="bo") == {"account_id": "acc-bo"}
    assert await kit["logo"]() == "Our logo:\n[image image/png]"


async def test_an_error_of_the_server_is_a_definite_failure(kit):
    with pytest.raises(ToolError, match="No account eve"):
        await kit["balance"](account="eve")


def test_one_connection_serves_every_event_loop(kit):
    pids = {run(kit["about"]())["pid"] for run in (asyncio.run, block_on, asyncio.run)}
    assert len(pids) == 1


async def test_a_slow_call_holds_up_no_other_and_can_be_cancelled(kit):
    slow = asyncio.create_task(kit["wait"](seconds=600))
    await asyncio.sleep(0)
    assert await kit["balance"](account="ada") == 100
    slow.cancel()
    assert await kit["wait"](seconds=0) == "waited"


def test_order_and_approval_are_declared_by_the_servers_names(server):
    options = {"deposit": {"after": "open_account", "approval": lambda amount: amount > 5}}
    with mcp_tools(server, prefix="bank_", only=["deposit", "open_account"], options=options) as kit:
        calls = [
            {"name": "bank_deposit", "arguments": {"account_id": "{{account_id}}", "amount": 9}},
            {"name": "bank_open_account", "arguments": {"owner": "bo"}},
        ]
        assert len(kit) == 2
        assert analyze(calls, kit).batches == [[1], [0]]
        assert kit["bank_deposit"].approval({"amount": 9})


def test_options_for_a_misspelt_tool_are_refused(server):
    with pytest.raises(DeclarationError, match="Did you mean 'deposit'"):
        mcp_tools(server, options={"deposti": {"approval": True}})


async def test_a_server_that_dies_in_a_call_leaves_it_unknown_and_is_started_again(tmp_path):
    with mcp_tools(command(tmp_path / "ledger")) as kit:
        with pytest.raises(OutcomeUnknown):
            await kit["deposit"](account_id="a", amount=1, then_die=True)
        assert await kit["deposit"](account_id="a", amount=2) == "paid"
    assert (tmp_path / "ledger").read_text() == "a 1\na 2\n"


async def test_a_server_that_died_between_calls_costs_no_call(tmp_path):
    with mcp_tools(command(tmp_path / "ledger")) as kit:
        pid = (await kit["about"]())["pid"]
        os.kill(pid, signal.SIGKILL)
        wait_for_exit(pid)
        await asyncio.sleep(0.3)
        assert await kit["deposit"](account_id="a", amount=2) == "paid"


async def test_a_command_gets_only_the_given_variables_and_cannot_echo_a_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("OTHER_SECRET", "not for the server")
    with mcp_tools(command(tmp_path / "ledger"), env={"BANK_TOKEN": "s3cret-token"}) as kit:
        about = await kit["about"]()
    assert (about["token"], about["leak"]) == ("********", None)
    wait_for_exit(about["pid"])


def test_a_script_that_never_closes_ends_with_its_server(tmp_path):
    script = (
        "import asyncio; from toolweave.tools import mcp_tools\n"
        f"print(asyncio.run(mcp_tools({command(str(tmp_path / 'ledger'))})['about']())['pid'])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stderr == ""
    wait_for_exit(int(done.stdout))


@pytest.mark.parametrize(
    ("server", "timeout", "message"),
    [
        (["./no-such-program"], 30, "No such file"),
        ([sys.executable, "-c", "pass"], 30, "Connection closed"),
        ([sys.executable, "-c", "import sys; sys.stdin.read()"], 0.3, "no answer in 0.3 s"),
        ("python server.py", 30, "list of words"),
    ],
)
def test_a_server_that_does_not_start_is_explained(server, timeout, message):
    with pytest.raises(ToolweaveError, match=message):
        mcp_tools(server, connect_timeout=timeout)


class Gateway:
    """Stands before a server: it asks for a token, and can lose the server's answer."""

    def __init__(self, app):
        self.app, self.status = app, None

    async def __call__(self, scope, receive, send):
        async def lose(message):
            pass

        if scope["type"] == "http" and (b"authorization", b"Bearer letmein") not in scope["headers"]:
            return await Response(status_code=401)(scope, receive, send)
        await self.app(scope, receive, lose if self.status else send)
        if self.status and scope["type"] == "http":
            await Response(status_code=self.status)(scope, receive, send)
        return None


@pytest.mark.parametrize("status", [502, 504])
async def test_a_gateway_error_leaves_the_outcome_unknown(tmp_path, status):
    gateway = Gateway(bank(tmp_path / "ledger").streamable_http_app())
    with serving(gateway) as url, mcp_tools(f"{url}/mcp", headers={"Authorization": "Bearer letmein"}) as kit:
        gateway.status = status
        with pytest.raises(OutcomeUnknown):
            await kit["deposit"](account_id="a", amount=1)
        gateway.status = None
        assert await kit["balance"](account="ada") == 100
    assert (tmp_path / "ledger").read_text() == "a 1\n"


def test_refused_credentials_are_named_but_not_shown(tmp_path):
    app = Gateway(bank(tmp_path / "ledger").streamable_http_app())
    with serving(app) as url, pytest.raises(ToolweaveError, match="HTTP 401") as raised:
        mcp_tools(f"{url}/mcp?key=hunter2", headers={"Authorization": "Bearer hunter2"})
    assert "hunter2" not in str(raised.value)


async def test_a_refused_connection_is_a_plain_failure_and_a_restart_heals_it(tmp_path):
    with serving(bank(tmp_path / "ledger").streamable_http_app()) as url:
        kit = mcp_tools(f"{url}/mcp")
    with kit:
        with pytest.raises(ToolweaveError, match="Could not reach") as raised:
            await kit["deposit"](account_id="a", amount=1)
        assert not outcome_is_unknown(raised.value)
        with serving(bank(tmp_path / "ledger").streamable_http_app(), int(url.rpartition(":")[2])):
            assert await kit["deposit"](account_id="a", amount=2) == "paid"


async def test_a_session_that_an_older_server_forgot_is_opened_again(tmp_path):
    def older():
        app = bank(tmp_path / "ledger").streamable_http_app()

        async def without_discovery(scope, receive, send):
            if (b"mcp-method", b"server/discover") in scope.get("headers", ()):
                return await Response(status_code=400)(scope, receive, send)
            sessions.update(value for name, value in scope.get("headers", ()) if name == b"mcp-session-id")
            return await app(scope, receive, send)

        return without_discovery

    sessions = set()
    with serving(older()) as url:
        kit = mcp_tools(f"{url}/mcp")
    with serving(older(), int(url.rpartition(":")[2])), kit:
        assert await kit["deposit"](account_id="a", amount=2) == "paid"
    assert len(sessions) == 2
    assert (tmp_path / "ledger").read_text() == "a 2\n"


def test_a_server_that_does_not_start_names_its_folder(tmp_path):
    with pytest.raises(ToolweaveError) as caught:
        mcp_tools([sys.executable, "absent.py"], cwd=tmp_path)
    assert str(tmp_path) in caught.value.__notes__[0]


def test_an_unset_variable_is_named():
    with pytest.raises(ToolweaveError, match="'LEDGER_KEY' must be text"):
        mcp_tools([sys.executable, "absent.py"], env={"LEDGER_KEY": None})
