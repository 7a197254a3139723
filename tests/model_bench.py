"""Tools that record their calls, and each kind of model client with its scripted server."""

import contextlib
from decimal import Decimal
from enum import StrEnum

import pytest
from endpoint import Answer, Endpoint, wire_call
from langchain_openai import AzureChatOpenAI, ChatOpenAI
from provider_endpoints import Anthropic, Ollama, Responses
from pydantic import BaseModel

from toolweave import END, START, ToolGroup, Workflow, tool

NOW = {"retry-after-ms": "1"}


class Speed(StrEnum):
    SLOW = "slow"
    FAST = "fast"


class Address(BaseModel):
    city: str
    floor: int = 0


class Bench:
    def __init__(self):
        self.ran = []

        @tool(reads="stock")
        def stock(sku: str = "any", limit: int = 1) -> int:
            """Units in stock."""
            self.ran.append(("stock", sku))
            return 7

        @tool(writes="ledger", repeatable=True)
        def pay(amount: Decimal = Decimal(1)) -> str:
            """Pay."""
            self.ran.append(("pay", str(amount)))
            return f"paid {amount}"

        @tool(writes="parcel")
        def ship(to: Address, items: list[str], speed: Speed = Speed.SLOW) -> str:
            """Ship."""
            self.ran.append(("ship", to.city, items))
            return "shipped"

        @tool(writes="ledger", approval=True)
        def refund() -> str:
            """Refund."""
            self.ran.append(("refund",))
            return "refunded"

        self.tools = [stock, pay, ship, refund]

    def flow(self, model, **options):
        return Workflow("bench", model=model, tools=self.tools, **options)

    def run(self, model, **options):
        return self.flow(model, **options).run("Go")

    def run_group(self, model, **options):
        flow = Workflow("bench", model=model).add_node("work", ToolGroup(self.tools, **options))
        return flow.add_edge(START, "work").add_edge("work", END).run("Go")


class OwnChatOpenAI(ChatOpenAI):
    pass


class Subclass(Endpoint):
    def model(self, **settings):
        return OwnChatOpenAI(model="scripted", base_url=self.url, api_key="unused", **settings)


class Azure(Endpoint):
    def model(self, **settings):
        where = {"azure_endpoint": self.url, "azure_deployment": "scripted", "api_version": "2024-10-21"}
        return AzureChatOpenAI(model="scripted", api_key="unused", **where, **settings)


SERVERS = {
    "openai": Endpoint, "subclass": Subclass, "azure": Azure,
    "responses": Responses, "anthropic": Anthropic, "ollama": Ollama,
}  # fmt: skip
both_ways = pytest.mark.parametrize("streaming", [False, True], ids=["whole", "streamed"])
every_client = pytest.mark.parametrize("client", [name for name in SERVERS if name != "subclass"])
"""A subclass takes the same path as Azure."""


@contextlib.contextmanager
def serving(client, *script):
    with SERVERS[client](script) as server:
        yield server
    assert server.complaints == []


def calls(*made, finish="tool_calls", **message):
    """A reply with these calls, each `(name, arguments)` or `(name, arguments, id)`."""
    listed = [
        wire_call(name, arguments, *(id or [f"id{n}"])) for n, (name, arguments, *id) in enumerate(made)
    ]
    return Answer({"tool_calls": listed, **message}, finish)


def failure(status, message="no", headers=NOW, **error):
    return Answer(status=status, error={"message": message, **error}, headers=headers)
