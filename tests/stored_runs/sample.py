"""The workflow of the stored samples. For a new format, run this file; never change an existing sample."""

import datetime
import sqlite3
import tempfile
from decimal import Decimal
from pathlib import Path

from langgraph.graph import MessagesState
from pydantic import BaseModel

from toolweave import User, Workflow, tool
from toolweave.state.schema import REVISIONS
from toolweave.testing import ScriptedModel, call


class Basket(BaseModel):
    day: datetime.date


class State(MessagesState):
    basket: Basket


def build(db, effects):
    @tool(writes="order")
    def create_order():
        effects.append("create")
        return {"order_id": "o-1", "terms": "A long text, which is stored apart. " * 9}

    @tool(after=create_order, approval=True, scopes="pay")
    def pay_order(order_id: str, amount: Decimal):
        effects.append(f"pay {order_id} {amount}")

    def reply(messages):
        if messages[-1].text != "Order and pay":
            return "done"
        return [call(pay_order, order_id="{{order_id}}", amount="120.50"), call(create_order)]

    return Workflow("sample", model=ScriptedModel(reply), tools=[create_order, pay_order], state=State, db=db)


if __name__ == "__main__":
    path, ada = Path(tempfile.mkdtemp(), "sample.db"), User("ada", ["pay"])
    flow = build(path, [])
    flow.run({"messages": "Hello", "basket": Basket(day=datetime.date(2027, 1, 2))}, thread="chat", user=ada)
    flow.run("Order and pay", run_id="waiting", thread="chat", user=ada)
    with Path(__file__).with_name(f"{REVISIONS[-1]}.sql").open("x") as file:
        file.writelines(f"{line}\n" for line in sqlite3.connect(path).iterdump())
