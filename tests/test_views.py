import io
import json
import re
import time
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import nbformat
import pytest
from nbclient import NotebookClient
from support import flow_of, play

from toolweave import END, START, Gate, Router, Store, ToolError, ToolGroup, Workflow, analyze, tool, views
from toolweave.graphs.examples import shop
from toolweave.testing import ScriptedModel, call
from toolweave.views import wording
from toolweave.views.timeline import Timeline

HOSTILE = '</style></title><script>alert("x")</script><img src=x onerror=a>\x1b[31m\u202e$\\frac$'
NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


@tool(writes="note:{text}", repeatable=True, description=HOSTILE)
def echo(text: str) -> str:
    if text == "bad":
        raise ToolError(HOSTILE)
    return text


def test_hostile_text_stays_text_in_every_view():
    name = HOSTILE.replace("\x1b", "")
    calls = [call(echo, text=HOSTILE), call(echo, text=HOSTILE), call(echo, text="bad"), call(HOSTILE)]
    flow = Workflow(name, model=ScriptedModel([calls, HOSTILE]))
    flow.add_node(name, ToolGroup([echo])).add_node("gate", Gate(HOSTILE))
    run = (
        flow.add_edge(START, name)
        .add_edge(name, "gate")
        .add_edge("gate", END)
        .run(HOSTILE, user=name, run_id=name)
    )
    store = Store()
    lists = (store.runs(), store.pending(), store.stats())
    shown = (run, run.trace, run.pending[0], flow, analyze(calls, [echo]), run.trace.compare(run), *lists)
    for html in (*(each._repr_html_() for each in shown), views.trace_page(run), views.graph_svg(flow, run)):
        parsed = Parsed(html)
        assert "<script>" in parsed.text
        assert not parsed.tags & {"script", "img", "link", "iframe", "a"}
        assert not parsed.attributes & {"src", "href", "onerror"}
        assert not re.search("[\x1b\u202e]|url\\(|@import", html)
    assert ElementTree.fromstring(views.graph_svg(flow)).tag.endswith("svg")
    assert not re.search(r"<|\\|\$", views.graph_mermaid(flow))


def test_a_long_wait_for_a_person_is_folded(tmp_path, monkeypatch):
    flow = shop.build(ScriptedModel(shop.SCRIPT), tmp_path)
    run = flow.run(shop.REQUEST)
    later = time.time() + 3 * 86400 + 60
    monkeypatch.setattr(time, "time", lambda: later)
    trace = run.trace
    (pause,) = Timeline(trace).pauses
    assert (pause.cause, pause.folded) == ("waiting", True)
    assert (pause.left, pause.width) == pytest.approx((0.9, 0.1))
    assert "3 d" in Parsed(trace.to_html()).text


@pytest.mark.parametrize("chained", [False, True])
def test_a_thousand_calls_are_all_there_and_the_plan_stays_small(chained):
    numbered = tool(lambda number: f"result-{number}", name="numbered", readonly=not chained)
    html = play([numbered], [call(numbered, number=number) for number in range(1000)]).trace.to_html()
    assert len(set(re.findall(r"result-\d+", html))) == 1000
    assert html.count("<rect") == (11 if chained else 1)


def test_queued_cancelled_and_empty_things_have_views():
    flow = flow_of([echo])
    store = Store()
    assert "0 runs" in store.runs()._repr_html_()
    assert "0 calls" in analyze([], [echo])._repr_html_()
    assert len(store.stats().plot().axes) == 4
    queued = flow.submit("Later")
    assert "queued" in Parsed(views.trace_page(queued)).text
    assert "cancelled" in Parsed(views.trace_page(flow.cancel(queued.id))).text


def test_mermaid_marks_the_path_that_a_run_took():
    flow = Workflow("test")
    flow.add_node("pick", Router(lambda state: "end", ["end", "ask"])).add_node("end", lambda state: {})
    flow.add_node("ask", Gate("Sure?", on_reject="pick"))
    flow.add_edge(START, "pick").add_edge("end", END).add_edge("ask", END)
    lines = [line.strip() for line in views.graph_mermaid(flow, flow.run("go")).splitlines()]
    assert lines[:4] == ["flowchart LR", 'n0(["START"])', 'n1{{"pick"}}', 'n2["end"]']
    assert set(lines[6:]) == {
        "n0 ==> n1",
        "n1 ==> n2",
        "n2 ==> n4",
        "n1 -.-> n3",
        "n3 --> n4",
        "n3 -.->|rejected| n1",
    }
    assert views.graph_svg(flow).count('class="tw-arrow') == 6


def test_the_chart_has_each_tool_and_takes_dollars_as_text():
    odd = echo.with_options(name="$\\frac$")
    play([odd], [call(odd, text="a")])
    figure = Store().stats().plot()
    figure.savefig(io.BytesIO())
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == [odd.name]


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0, "0 ms"),
        (0.0012, "1.2 ms"),
        (0.9999, "1.00 s"),
        (61, "1 min 1 s"),
        (7200, "2 h"),
        (90000, "1 d 1 h"),
    ],
)
def test_durations(seconds, text):
    assert wording.duration(seconds) == text


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_saved_with_outputs_and_still_runs(path, tmp_path):
    def kinds_of_output(notebook):
        return [
            [sorted(output["data"]) for output in cell.get("outputs", ()) if "data" in output]
            for cell in notebook.cells
        ]

    notebook = nbformat.read(path, as_version=4)
    saved = kinds_of_output(notebook)
    assert any(saved)
    assert not re.search(r"(?<![\w+/])/(tmp|home|root|work|Users|var)/", json.dumps(notebook))
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert kinds_of_output(notebook) == saved
