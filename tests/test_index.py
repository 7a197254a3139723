import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.embeddings import DeterministicFakeEmbedding, Embeddings
from langchain_core.tools import tool as langchain_tool

from toolweave import ToolError, tool
from toolweave.common.errors import UsageError
from toolweave.tools import CachedEmbeddings, LocalEmbeddings, ToolIndex


def definition(name, description="", **properties):
    parameters = {"type": "object", "properties": properties}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


CATALOG = [
    definition("noop", "Does nothing."),
    definition("getHTTPStatus"),
    definition("billing.resend_invoice"),
    definition("weather", "查询城市的天气预报"),
    definition("flights", "预订飞机票"),
    definition("menu", "Dishes of the café."),
    definition("ride", "Call a taxi.", kind={"anyOf": [{"enum": ["limousine"]}]}),
    definition(
        "paint", "Colour it.", walls={"items": {"properties": {"hexCode": {"description": "A shade"}}}}
    ),
    definition("rechnung", "Eine Rechnung senden."),
]


def names(tools):
    return [found.name for found in tools]


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("the http status", "getHTTPStatus"),
        ("Resending my invoices", "billing.resend_invoice"),
        ("my invoce", "billing.resend_invoice"),
        ("明天北京天气怎么样", "weather"),
        ("帮我订一张机票", "flights"),
        ("ＣＡＦＥ", "menu"),
        ("a limousine", "ride"),
        ("hex", "paint"),
        ("which shade?", "paint"),
        ("Stromrechnung", "rechnung"),
    ],
)
def test_the_best_tool_comes_first(query, name):
    assert names(ToolIndex(CATALOG).search(query, 1)) == [name]


def test_a_short_wish_is_not_drowned_by_a_long_one():
    hotels = [definition(f"hotel_{n}", "Book a cheap quiet hotel room near the beach.") for n in range(3)]
    near = [definition(f"guide_{n}", "A guide to cheap quiet rooms.") for n in range(5)]
    others = [definition(f"other_{n}", "Something else.") for n in range(30)]
    index = ToolIndex([*hotels, *near, *others, definition("ride", "Call a taxi.")])
    assert "ride" in names(index.search("Book a cheap quiet hotel room near the beach. Then get a taxi.", 4))


def test_every_kind_of_tool_is_accepted():
    @tool
    def declared():
        """Water plants."""

    def bare():
        """Feed cats."""

    @langchain_tool
    def foreign():
        """Walk dogs."""

    index = ToolIndex([declared, bare, foreign, {"name": "plain", "description": "Wash cars."}])
    assert index.search("plants", 1) == [declared]
    assert [index.search(query, 1)[0].name for query in ("cat", "dog", "car")] == ["bare", "foreign", "plain"]
    with pytest.raises(ToolError, match="only a definition"):
        index.search("car", 1)[0]()


def test_tools_that_do_not_match_fill_up_in_their_order_unless_declined():
    index = ToolIndex(CATALOG)
    assert names(index.search("taxi", 3)) == ["ride", "noop", "getHTTPStatus"]
    assert names(index.search("taxi", 3, fill=False)) == ["ride"]
    assert names(index.search("taxi", 3, among={"menu"})) == ["menu"]


@given(st.text(), st.integers(0, 12), st.sampled_from([[], [definition("a")], CATALOG]))
def test_any_query_gives_k_different_tools(query, k, catalog):
    assert len(set(names(ToolIndex(catalog).search(query, k)))) == min(k, len(catalog))


def test_a_request_after_a_long_text_is_found():
    assert names(ToolIndex(CATALOG).search("Lorem ipsum. " * 100_000 + "Call a taxi.", 1)) == ["ride"]


def test_threads_share_an_index():
    index = ToolIndex(CATALOG)
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda query: index.search(query, 1)[0].name, ["taxis", "dishes"] * 200))
    assert found == ["ride", "menu"] * 200


def test_misuse_is_explained():
    with pytest.raises(UsageError, match="k=-1"):
        ToolIndex(CATALOG).search("taxi", -1)
    with pytest.raises(UsageError, match="LocalEmbeddings"):
        ToolIndex(CATALOG, embeddings="all-MiniLM-L6-v2")


class Counting(Embeddings):
    def __init__(self, model="one"):
        self.model, self.texts = model, []

    def embed_documents(self, texts):
        self.texts += texts
        return [[1.0, 0.0] if "taxi" in text or "cab" in text else [0.0, 1.0] for text in texts]

    def embed_query(self, text):
        return self.embed_documents([text])[0]


def test_embeddings_find_what_shares_no_word():
    assert names(ToolIndex(CATALOG, Counting()).search("a cab", 1)) == ["ride"]


def test_embeddings_that_are_pydantic_models_work():
    assert "ride" in names(ToolIndex(CATALOG, DeterministicFakeEmbedding(size=8)).search("taxi", 2))


def test_a_text_is_embedded_once():
    embeddings = Counting()
    for catalog in (CATALOG, [*CATALOG, definition("new")]):
        ToolIndex(catalog, embeddings).search("a cab", 1)
    assert len(embeddings.texts) == len(CATALOG) + 2


def test_vectors_in_a_folder_serve_the_same_model_only():
    first, again, other = Counting(), Counting(), Counting("two")
    for embeddings in (first, again, other):
        assert names(ToolIndex(CATALOG, CachedEmbeddings(embeddings, "vectors")).search("cab", 1)) == ["ride"]
    assert again.texts == ["cab"]
    assert other.texts == first.texts


def test_a_folder_without_a_model_is_explained(tmp_path):
    pytest.importorskip("tokenizers")
    with pytest.raises(UsageError, match=r"has no tokenizer\.json"):
        LocalEmbeddings(tmp_path)


@pytest.mark.skipif("TOOLWEAVE_DATA" not in os.environ, reason="needs $TOOLWEAVE_DATA")
@pytest.mark.parametrize(("hybrid", "least"), [(False, 0.90), (True, 0.93)])
def test_recall_on_a_public_catalog(hybrid, least):
    catalog, queries = (
        [json.loads(line) for line in Path(os.environ["TOOLWEAVE_DATA"], name).read_bytes().splitlines()]
        for name in ("catalog.jsonl", "queries.jsonl")
    )
    index = ToolIndex(catalog, LocalEmbeddings() if hybrid else None)
    hits = [set(query["needs"]) <= set(names(index.search(query["query"], 10))) for query in queries]
    assert sum(hits) / len(hits) >= least
