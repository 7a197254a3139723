"""The HTML for each kind of thing that can be shown."""

from typing import Any

from markupsafe import Markup

from toolweave.common.errors import UsageError
from toolweave.state.comparison import Comparison
from toolweave.state.requests import Request
from toolweave.state.run import Run
from toolweave.state.span_reader import text_of
from toolweave.state.statistics import Statistics
from toolweave.state.store import RequestList, RunList
from toolweave.state.trace import Trace
from toolweave.views.plans import PlanPicture
from toolweave.views.rendering import macros
from toolweave.views.timeline import Timeline, thin_out

_ROWS_LISTED = 50
_PLANS_DRAWN = 20


def html(subject: Any) -> str:
    """A fragment with its own styles, for a notebook or a page of yours.

    `subject` is a trace, run, request, list of runs or requests, plan, workflow, comparison or statistics.
    """
    return str(macros("frame.html").fragment(_body(subject)))


def page(subject: Any) -> str:
    """The same as one HTML document, which needs no script and no network."""
    run = getattr(subject, "run", subject)
    title = f"{run.workflow} · {run.id}" if isinstance(run, Run) else "Toolweave"
    return str(macros("frame.html").document(title, _body(subject)))


def trace_page(run: Run) -> str:
    """A run's trace as one HTML document, which needs no script and no network."""
    return page(run.trace)


def _body(subject: Any) -> Markup:
    drawn: Markup
    match subject:
        case Trace():
            turns = [turn for turn in subject.turns if "batches" in turn.details and len(turn.calls) > 1]
            plans = [
                (subject.turns.index(turn) + 1, PlanPicture.of_turn(turn)) for turn in turns[:_PLANS_DRAWN]
            ]
            drawn = macros("trace.html").full(
                subject, text_of(subject.input), Timeline(subject), thin_out, plans, len(turns) - len(plans)
            )
        case Run():
            drawn = macros("trace.html").brief(subject.trace, text_of(subject.trace.input))
        case Request():
            drawn = _body(RequestList([subject]))
        case RequestList():
            drawn = macros("lists.html").requests(
                RequestList(subject[:_ROWS_LISTED]).to_dicts(), len(subject)
            )
        case RunList():
            drawn = macros("lists.html").runs(subject[:_ROWS_LISTED].to_dicts(), len(subject))
        case Statistics():
            drawn = macros("lists.html").statistics(subject)
        case Comparison():
            drawn = macros("comparison.html").comparison(subject)
        case _:
            drawn = _declared(subject)
    return drawn


def _declared(subject: Any) -> Any:
    """These are imported late, because showing a stored run needs neither LangGraph nor pydantic."""
    from toolweave import Plan

    if isinstance(subject, Plan):
        return macros("diagram.html").lone_plan(PlanPicture.of_plan(subject), subject.refused)
    from toolweave import Workflow
    from toolweave.views.workflows import workflow_diagram

    if isinstance(subject, Workflow):
        return macros("diagram.html").workflow(subject.declared, workflow_diagram(subject))
    raise UsageError(f"There is no view of a {type(subject).__name__}. Pass a run, trace, plan or workflow.")
