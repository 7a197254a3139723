"""Plan a trip in one turn: three searches run at once, and the budget takes their prices by reference."""

from decimal import Decimal
from pathlib import Path
from typing import Any

from pydantic import BaseModel, PositiveInt

from ...common.errors import ToolError, listing
from ...tools.tool import tool
from ..workflow import Workflow

REQUEST = "Plan three nights in Lisbon for two, with one outing. Can we do it for 900 euros?"
SCRIPT: list[Any] = [
    [
        {"name": "search_flights", "arguments": {"city": "Lisbon", "travellers": 2}},
        {"name": "search_hotels", "arguments": {"city": "Lisbon", "nights": 3}},
        {"name": "search_outings", "arguments": {"city": "Lisbon", "travellers": 2}},
        {
            "name": "check_budget",
            "arguments": {"prices": ["{{1.price}}", "{{2.price}}", "{{3.price}}"], "budget": 900},
        },
    ],
    lambda messages: messages[-1].text,
]

# Prices in euros: of a flight or an outing for one person, and of a room for one night.
_SAMPLE_OFFERS = {
    "Lisbon": {
        "flight": {"Morning flight": "189.00", "Evening flight": "149.50"},
        "hotel": {"Casa do Rio": "96.00", "Hotel Miradouro": "140.00"},
        "outing": {"Tram tour": "24.00", "Day in Sintra": "65.00"},
    },
    "Vienna": {
        "flight": {"Noon flight": "120.00"},
        "hotel": {"Pension Prater": "110.00"},
        "outing": {"Opera": "85.00", "Palace tour": "32.00"},
    },
}


class Offer(BaseModel):
    name: str
    price: Decimal


def _cheapest(kind: str, city: str, units: int) -> Offer:
    if city.title() not in _SAMPLE_OFFERS:
        raise ToolError(f"There are no offers for {city!r}, only for {listing(_SAMPLE_OFFERS)}.")
    offers = _SAMPLE_OFFERS[city.title()][kind].items()
    return min(
        (Offer(name=name, price=Decimal(price) * units) for name, price in offers), key=lambda o: o.price
    )


@tool(readonly=True)
def search_flights(city: str, travellers: PositiveInt = 1) -> Offer:
    """The cheapest return flight to a city, with its price for all travellers."""
    return _cheapest("flight", city, travellers)


@tool(readonly=True)
def search_hotels(city: str, nights: PositiveInt) -> Offer:
    """The cheapest double room in a city, with its price for all nights."""
    return _cheapest("hotel", city, nights)


@tool(readonly=True)
def search_outings(city: str, travellers: PositiveInt = 1) -> Offer:
    """The cheapest outing in a city, with its price for all travellers."""
    return _cheapest("outing", city, travellers)


@tool(readonly=True)
def check_budget(prices: list[Decimal], budget: Decimal) -> str:
    """Add up prices and compare the total with a budget, in euros."""
    total = sum(prices, Decimal())
    side = "over" if total > budget else "under"
    return f"The trip costs {total:.2f} euros, {abs(budget - total):.2f} {side} budget."


def build(model: Any, folder: Path, db: Any = None) -> Workflow:
    """It searches sample offers and keeps nothing in `folder`; `db` is where the runs go."""
    tools = [search_flights, search_hotels, search_outings, check_budget]
    return Workflow("trip", model=model, tools=tools, db=db, instructions="You plan trips within a budget.")
