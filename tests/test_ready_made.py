import email
import email.policy
import json
from xml.etree import ElementTree

import pytest

from toolweave import analyze
from toolweave.graphs.examples import analyst, errands, translate, trip
from toolweave.testing import ScriptedModel, call


def start(example, folder, db=None, **options):
    flow = example.build(ScriptedModel(example.SCRIPT), folder, db)
    return flow, flow.run(example.REQUEST, **options)


def test_errands_puts_the_forecast_into_the_reminder(tmp_path):
    _, run = start(errands, tmp_path)
    assert run.status == "done", run.error
    (reminder,) = (tmp_path / "reminders").iterdir()
    assert json.loads(reminder.read_text()) == {"day": "Friday", "text": "Collect the bicycle. Expect rain."}


def test_trip_adds_up_three_searches_in_one_turn(tmp_path):
    _, run = start(trip, tmp_path)
    assert run.output == "The trip costs 635.00 euros, 265.00 under budget."
    tools = [trip.search_flights, trip.search_hotels, trip.search_outings, trip.check_budget]
    assert analyze(trip.SCRIPT[0], tools).batches == [[0, 1, 2], [3]]


def outbox(folder):
    return [
        email.message_from_bytes(f.read_bytes(), policy=email.policy.default) for f in folder.glob("outbox/*")
    ]


def test_translate_sends_what_the_reviewer_approved(tmp_path):
    flow, run = start(translate, tmp_path)
    assert (run.status, outbox(tmp_path)) == ("waiting", [])
    (request,) = run.pending
    request.approve(by="ada", arguments={"mail": request.arguments["mail"] | {"subject": "Bureau fermé"}})
    assert flow.resume(run.id).status == "done"
    (mail,) = outbox(tmp_path)
    assert (mail["To"], mail["Subject"]) == ("camille@example.com", "Bureau fermé")
    assert mail.get_content() == "Le bureau est fermé vendredi.\n"


def test_translate_sends_nothing_that_was_rejected(tmp_path):
    flow, run = start(translate, tmp_path)
    run.pending[0].reject(by="ada", reason="Too curt.")
    assert (flow.resume(run.id).status, outbox(tmp_path)) == ("done", [])


def test_analyst_charts_its_sub_agents_figures_and_remembers(tmp_path, db):
    _, run = start(analyst, tmp_path, db, user=analyst.USER)
    assert run.output == "The chart is in charts/revenue.svg.", run.error
    texts = list(ElementTree.parse(tmp_path / "charts/revenue.svg").getroot().itertext())
    assert texts == ["South", "4,000", "North", "2,700", "West", "1,900"]

    later = ScriptedModel([call("recall_memory", query="chart"), lambda messages: messages[-1].text])
    assert "largest value first" in analyst.build(later, tmp_path, db).run("Hello", user=analyst.USER).output


@pytest.mark.parametrize("example", [errands, trip, translate, analyst])
def test_an_example_can_be_built_twice_in_one_folder(tmp_path, example):
    for _ in range(2):
        assert start(example, tmp_path, user="ada")[1].error is None
