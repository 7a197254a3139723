import pytest

from toolweave import Tool, tool
from toolweave.tools.lint import lint_offer, lint_tool

DESCRIBED = {"type": "string", "description": "The order's id."}


def made(name="refund_order", description="Give back the money paid.", parameter=DESCRIBED, **options):
    spec = {"name": name, "description": description, "parameters": {"properties": {"order_id": parameter}}}
    return Tool.from_schema(spec, dict, **{"writes": "order:{order_id}", **options})


@pytest.mark.parametrize(
    ("change", "rules"),
    [
        ({}, []),
        ({"description": "退还已支付的订单款项"}, []),
        ({"parameter": {"enum": ["a", "b"]}}, []),
        ({"description": " "}, ["no-description"]),
        ({"description": "Refunds the order."}, ["vague-description"]),
        ({"description": "A useful tool that does things."}, ["vague-description"]),
        ({"name": "do_stuff"}, ["vague-name"]),
        ({"name": "tool1"}, ["vague-name"]),
        ({"parameter": {"type": "string"}}, ["undescribed-parameter"]),
        ({"writes": "order:{orderid}"}, ["unknown-key-parameter"]),
        ({"writes": None}, ["undeclared"]),
    ],
)
def test_one_tool(change, rules):
    assert [finding.rule for finding in lint_tool(made(**change))] == rules


def test_a_tool_that_no_model_sees_needs_no_wording():
    assert lint_tool(made("f", "", writes=None), offered=False) == []


@pytest.mark.parametrize(
    ("one", "other", "twins"),
    [
        (("get_order", "Look up a purchase."), ("getOrders", "All that was bought."), True),
        (("refund", "Give back the money paid."), ("repay", "Gives back the money paid."), True),
        (("turn_on", "Start the heating."), ("turn_off", "Stop the heating."), False),
        (("read_file", "The text of a file."), ("write_file", "Replace the text of a file."), False),
    ],
)
def test_near_twins(one, other, twins):
    assert [finding.rule for finding in lint_offer("group", [made(*one), made(*other)])] == [
        "near-twins"
    ] * twins


@pytest.mark.parametrize(
    ("count", "searched", "found"), [(20, False, False), (21, False, True), (21, True, False)]
)
def test_too_many_tools(count, searched, found):
    tools = [made(f"shelf_{number}", f"Shelf {number}.") for number in range(count)]
    assert [finding.rule for finding in lint_offer("group", tools, searched=searched)] == [
        "too-many-tools"
    ] * found


def test_undescribed_parameters_are_one_warning_that_fits_where_the_tool_is_from():
    def refund_order(order_id: str, amount: int) -> None:
        """Give back the money paid."""

    (own,) = lint_tool(tool(refund_order, writes="order"))
    (served,) = lint_tool(made(parameter={"type": "string"}))
    assert "'order_id', 'amount'. Describe each parameter under Args:" in own.message
    assert "in its schema" in served.message
