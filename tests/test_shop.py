import sqlite3

import pytest

from toolweave import AlreadyDecided, Store
from toolweave.graphs.examples import shop
from toolweave.testing import ScriptedModel


def payments(folder):
    return sqlite3.connect(folder / "shop.db").execute("SELECT order_id FROM payments").fetchall()


@pytest.mark.parametrize("streaming", [False, True])
def test_the_shop_waits_for_approval_and_resumes_over_http(db, tmp_path, endpoint, streaming):
    endpoint.script = [*shop.SCRIPT[:2], "Paid."]
    run = shop.build(endpoint.model(streaming=streaming), tmp_path, db).run(shop.REQUEST)
    assert (run.status, payments(tmp_path)) == ("waiting", [])

    (request,) = Store(db).pending()
    assert (request.tool, request.arguments) == ("pay_order", {"order_id": 1, "amount": "116.00"})
    request.approve(by="ada")
    with pytest.raises(AlreadyDecided, match="approved by ada"):
        run.pending[0].approve(by="bob")

    run = shop.build(endpoint.model(streaming=streaming), tmp_path, db).resume(run.id)
    assert (run.status, run.output, payments(tmp_path)) == ("done", "Paid.", [(1,)])
    assert endpoint.answers() == ["400", "6", "Paid 116.00 for order 1.", '{"order_id":1,"total":"116.00"}']
    offered = [[tool["function"]["name"] for tool in request["tools"]] for request in endpoint.requests]
    assert offered[:2] == [
        ["route_to_orders", "route_to_billing"],
        ["check_stock", "create_order", "pay_order"],
    ]


def test_a_rejected_payment_is_not_made(tmp_path):
    flow = shop.build(ScriptedModel(shop.SCRIPT), tmp_path)
    run = flow.run(shop.REQUEST)
    run.pending[0].reject(by="ada", reason="Too many mugs")
    run = flow.resume(run.id)
    assert run.output.endswith("not paid yet.")
    assert payments(tmp_path) == []
    assert "Too many mugs" in run.state["messages"][4].text
