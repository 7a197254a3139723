"""Runs a workflow against a real server and model: python tests/real_model/run.py

It checks the wire format and the handling of bad output, not the model's accuracy. Each client must get
a real call run and its result accepted by the server, and every run must end in an orderly way.
"""

import os
import sys
import tempfile
from collections import Counter

from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI
from server import real_server

from toolweave import Workflow, tool

STOCK = {"A1": 12, "B2": 7, "C3": 30, "D4": 5}
ORDERLY_FAILURES = ("The model twice", "The model took", "The model is stuck")
ran = []


@tool(reads="stock:{sku}")
def check_stock(sku: str) -> int:
    """Units of a product in stock."""
    ran.append("check_stock")
    return STOCK[sku]


@tool(writes="order")
def create_order(sku: str) -> dict:
    """Order a product."""
    ran.append("create_order")
    return {"order_id": "ord-81"}


@tool(after=create_order, writes="order")
def pay_order(order_id: str) -> str:
    """Pay for an order."""
    ran.append(f"pay_order {order_id}")
    return "paid"


def example(first, second):
    """A small model makes valid calls only after it has seen some."""
    calls = [{"name": "check_stock", "args": {"sku": sku}, "id": f"{first}_{sku}"} for sku in (first, second)]
    return [
        HumanMessage(f"Check the stock of {first} and {second}."),
        AIMessage("", tool_calls=calls),
        *(ToolMessage(str(STOCK[call["args"]["sku"]]), tool_call_id=call["id"]) for call in calls),
        AIMessage(f"{first} has {STOCK[first]} units and {second} has {STOCK[second]}."),
    ]


EXAMPLES = [*example("A1", "B2"), *example("D4", "A1")]
TASKS = {
    "guided": ([*EXAMPLES, HumanMessage("Check the stock of C3 and D4.")], 80),
    "cut off": ([*EXAMPLES, HumanMessage("Check the stock of C3 and D4.")], 15),
    "order": ([*EXAMPLES, HumanMessage("Call create_order for A1 and pay_order.")], 80),
    "unguided": ("Order product A1 and pay for it.", 40),
}
CLIENTS = [
    ("chat", "native", False), ("chat", "native", True), ("chat", "json", False), ("chat", "json", True),
    ("responses", "native", False), ("responses", "native", True),
    ("anthropic", "native", False), ("anthropic", "native", True),
]  # fmt: skip


def model_for(client, url, **settings):
    settings |= {"model": "local", "api_key": "unused", "temperature": 0}
    if client == "anthropic":
        return ChatAnthropic(base_url=url, **settings)
    return ChatOpenAI(base_url=f"{url}/v1", use_responses_api=client == "responses", **settings)


def what_happened(run):
    seen = Counter()
    for entry in run.entries():
        if entry.kind == "call":
            seen[f"call {entry.status}"] += 1
        elif entry.kind == "turn":
            notes = {"request failed": entry.status != "done", "reply cut off": entry.data.get("truncated")}
            seen.update(note for note, so in (notes | {"asked again": entry.data.get("nudge")}).items() if so)
    return seen


def fault_of(task, run, seen):
    if run.status != "done" and not (run.error or "").startswith(ORDERLY_FAILURES):
        return run.error or run.status
    # An id that the user wrote does not count as invented, even if it names a product.
    known = {"ord-81"} if "create_order" in ran else set(STOCK)
    if any(call.split(" ", 1)[1] not in known for call in ran if call.startswith("pay_order")):
        return "a payment ran with an invented id"
    messages = run.state["messages"]
    made = [call["id"] for message in messages for call in getattr(message, "tool_calls", ())]
    if made != [message.tool_call_id for message in messages if message.type == "tool"]:
        return "the calls and their answers do not match"
    if task == "guided" and (not seen["call done"] or seen["call refused"] or run.status != "done"):
        return "the calls were not all run and followed by an answer"
    if task == "cut off" and not seen["reply cut off"]:
        return "the reply was cut off, and that went unnoticed"
    return None


def main():
    os.environ |= {"LANGSMITH_TRACING": "false", "HF_HUB_DISABLE_TELEMETRY": "1"}
    faults = 0
    with real_server() as url, tempfile.TemporaryDirectory() as folder:
        for client, protocol, streaming in CLIENTS:
            for task, (request, max_tokens) in TASKS.items():
                ran.clear()
                run = Workflow(
                    "shop",
                    model=model_for(client, url, streaming=streaming, max_tokens=max_tokens),
                    tools=[check_stock, create_order, pay_order],
                    protocol=protocol,
                    chaining_hint=False,
                    max_rounds=3,
                    db=f"sqlite:///{folder}/runs.db",
                ).run(request)
                seen = what_happened(run)
                fault = fault_of(task, run, seen)
                faults += fault is not None
                way = "streamed" if streaming else "whole"
                events = ", ".join(f"{count} {what}" for what, count in seen.items()) or "text only"
                print(
                    f"{'FAULT' if fault else 'ok':5} {client:9} {protocol:6} {way:8} {task:8} "
                    f"{run.status:6} {events}"
                )
                print(f"      ran {ran}; {fault or run.error or repr(run.output)[:70]}", flush=True)
    sys.exit(f"{faults} runs had a fault." if faults else 0)


if __name__ == "__main__":
    main()
