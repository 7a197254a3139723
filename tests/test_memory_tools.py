import json

import pytest
from langchain_core.embeddings import Embeddings

from toolweave import Workflow
from toolweave.testing import ScriptedModel, call
from toolweave.tools import memory_tools


@pytest.fixture
def ask(db):
    """Makes the calls in a run of their own, and gives the answer to the last."""

    def ask(*calls, user="ada", **options):
        model = ScriptedModel([list(calls), lambda messages: messages[-1].text])
        run = Workflow("assistant", model=model, tools=memory_tools(**options), db=db).run("Hi", user=user)
        assert run.status == "done", run.error
        return run.output

    return ask


def save(text):
    return call("save_memory", text=text)


def recalled(ask, query="", k=5, **options):
    return [note["text"] for note in json.loads(ask(call("recall_memory", query=query, k=k), **options))]


def test_a_later_run_recalls_the_notes_that_fit(ask):
    ask(save("Is allergic to peanuts."), save("Prefers window seats."), save("住在北京"))
    assert recalled(ask, "which seat?") == ["Prefers window seats."]
    assert recalled(ask, "北京的天气") == ["住在北京"]
    assert recalled(ask, "zebra") == []
    assert recalled(ask, k=2) == ["住在北京", "Prefers window seats."]


def test_a_user_can_neither_read_nor_forget_anothers_notes(ask):
    note = json.loads(ask(save("Likes tea.")))
    assert recalled(ask, user="eve") == []
    assert "no note" in ask(call("forget_memory", id=note["id"]), user="eve")
    assert recalled(ask) == ["Likes tea."]


def test_a_note_is_forgotten_by_reference(ask):
    ask(save("Likes tea."), save("Owns a cat."))
    ask(call("recall_memory", query="tea"), call("forget_memory", id="{{1[0].id}}"))
    assert recalled(ask) == ["Owns a cat."]


def test_saving_twice_keeps_one_note_and_a_full_memory_says_so(ask):
    ask(save("Likes tea."))
    assert "full" not in ask(save("Likes tea."), max_notes=1)
    assert "full" in ask(save("Owns a cat."), max_notes=1)
    assert recalled(ask) == ["Likes tea."]


def test_a_run_without_a_user_has_no_memory(ask):
    assert "user=" in ask(save("Likes tea."), user=None)


def test_only_a_long_text_is_summarised(ask):
    summariser = ScriptedModel(["Likes long walks."])
    ask(save("Walks. " * 100), save("Likes tea."), summarize=summariser)
    assert recalled(ask) == ["Likes tea.", "Likes long walks."]
    assert summariser.requests[0][-1].text.startswith("Walks. Walks.")


def test_embeddings_recall_by_meaning(ask):
    class Drinks(Embeddings):
        def embed_query(self, text):
            return [1, 0] if "tea" in text or "drink" in text else [0, 1]

        def embed_documents(self, texts):
            return [self.embed_query(text) for text in texts]

    ask(save("Likes tea."), save("Owns a cat."))
    assert recalled(ask, "a drink", embeddings=Drinks()) == ["Likes tea."]
