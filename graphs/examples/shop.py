"""A small shop on SQLite: order, pay behind an approval, and refund.

Like every example it has `build`, a `REQUEST` to run, and a `SCRIPT` for a scripted model. The script holds,
for each turn of the model, text, a list of calls, or a function of the messages.
"""

import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

from langgraph.constants import END, START
from pydantic import BaseModel, Field

from ...common.errors import ToolError
from ...nodes import Router, ToolGroup
from ...tools.context import ToolContext
from ...tools.tool import tool
from ..workflow import Workflow

REQUEST = "Are mugs and teapots in stock? Order eight mugs and pay for them."
SCRIPT: list[Any] = [
    [{"name": "route_to_orders", "arguments": {}}],
    [
        {"name": "check_stock", "arguments": {"sku": "mug"}},
        {"name": "check_stock", "arguments": {"sku": "teapot"}},
        {"name": "pay_order", "arguments": {"order_id": "{{4.order_id}}", "amount": "{{4.total}}"}},
        {"name": "create_order", "arguments": {"sku": "mug", "quantity": 8}},
    ],
    lambda messages: (
        "Both are in stock. Your eight mugs are ordered, and "
        + ("paid." if all(m.status == "success" for m in messages if m.type == "tool") else "not paid yet.")
    ),
]

_TABLES = """
CREATE TABLE IF NOT EXISTS products (sku TEXT PRIMARY KEY, cents INTEGER, stock INTEGER);
CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, sku TEXT, quantity INTEGER, cents INTEGER);
CREATE TABLE IF NOT EXISTS payments (order_id INTEGER PRIMARY KEY, key TEXT, refunded INTEGER DEFAULT 0);
CREATE TRIGGER IF NOT EXISTS take_stock AFTER INSERT ON orders
    BEGIN UPDATE products SET stock = stock - NEW.quantity WHERE sku = NEW.sku; END;
INSERT OR IGNORE INTO products VALUES ('mug', 1450, 400), ('teapot', 3900, 6);
"""


class Order(BaseModel):
    order_id: int
    total: Decimal


def build(model: Any, folder: Path, db: Any = None) -> Workflow:
    """The shop keeps its own data in `folder`; `db` is where the runs go."""
    with closing(sqlite3.connect(folder / "shop.db")) as shop:
        shop.executescript(_TABLES)

    def first_row(sql: str, *values: Any) -> Any:
        with closing(sqlite3.connect(folder / "shop.db")) as shop, shop:
            return next(iter(shop.execute(sql, values).fetchall()), None)

    @tool(reads="stock:{sku}")
    def check_stock(sku: Annotated[str, "The product, such as 'mug' or 'teapot'."]) -> int:
        """How many units of a product are in stock."""
        if found := first_row("SELECT stock FROM products WHERE sku = ?", sku):
            return int(found[0])
        raise ToolError(f"There is no product {sku!r}. We sell 'mug' and 'teapot'.")

    @tool(writes=["stock:{sku}", "order"])
    def create_order(sku: str, quantity: Annotated[int, Field(ge=1)] = 1) -> Order:
        """Create an unpaid order.

        Args:
            sku: The product to order.
            quantity: How many units.
        """
        created = first_row(
            "INSERT INTO orders (sku, quantity, cents) SELECT sku, ?2, cents * ?2 FROM products "
            "WHERE sku = ?1 AND stock >= ?2 RETURNING id, cents",
            sku,
            quantity,
        )
        if not created:
            raise ToolError(f"We do not have {quantity} of {sku!r}.")
        return Order(order_id=created[0], total=Decimal(created[1]).scaleb(-2))

    @tool(
        after=create_order, writes="order:{order_id}", approval=lambda amount: amount > 100, idempotent=True
    )
    def pay_order(order_id: int, amount: Decimal, ctx: ToolContext) -> str:
        """Pay for an order.

        Args:
            order_id: The order to pay for.
            amount: The order's total, in euros.
        """
        if not first_row("SELECT 1 FROM orders WHERE id = ? AND cents = ?", order_id, float(amount * 100)):
            raise ToolError(f"There is no order {order_id} with a total of {amount}.")
        first_row(
            "INSERT OR IGNORE INTO payments (order_id, key) VALUES (?, ?)", order_id, ctx.idempotency_key
        )
        if first_row("SELECT key FROM payments WHERE order_id = ?", order_id)[0] != ctx.idempotency_key:
            raise ToolError(f"Order {order_id} was paid before.")
        return f"Paid {amount} for order {order_id}."

    @tool(writes="order:{order_id}", approval=True, idempotent=True)
    def refund_order(order_id: Annotated[int, "The order to refund."]) -> str:
        """Give back the money paid for an order."""
        if not first_row("UPDATE payments SET refunded = 1 WHERE order_id = ? RETURNING 1", order_id):
            raise ToolError(f"Order {order_id} has not been paid.")
        return f"Refunded order {order_id}."

    flow = Workflow("shop", model=model, db=db, instructions="You are the clerk of a small pottery shop.")
    flow.add_node("triage", Router(["orders", "billing"]))
    flow.add_node(
        "orders", ToolGroup([check_stock, create_order, pay_order], description="Stock and orders.")
    )
    flow.add_node("billing", ToolGroup([refund_order], description="Refunds of paid orders."))
    return flow.add_edge(START, "triage").add_edge("orders", END).add_edge("billing", END)
