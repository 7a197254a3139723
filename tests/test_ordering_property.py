"""Whatever the tools, delays and failures, a turn equals its calls run one at a time in the plan's order."""

import asyncio

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from support import flow_of, statuses

from toolweave import ToolError, analyze, tool
from toolweave.tools.conflicts import Conflicts

CELLS = ["a:1", "a:2", "a:2/x", "b:1"]
KEYS = ["a", "b", *CELLS]
KINDS = {
    "anything": lambda key: ([], [""]),
    "readonly": lambda key: ([""], []),
    "reads": lambda key: ([key], []),
    "writes": lambda key: ([], [key]),
    "both": lambda key: (["b"], [key]),
}
OPTIONS = {
    "anything": {},
    "readonly": {"readonly": True},
    "reads": {"reads": "{key}"},
    "writes": {"writes": "{key}"},
    "both": {"reads": "b", "writes": "{key}"},
}


@st.composite
def turns(draw):
    kinds = draw(st.lists(st.sampled_from(list(KINDS)), min_size=1, max_size=4))
    afters = [draw(st.none() | st.integers(0, n - 1)) if n else None for n in range(len(kinds))]
    count = draw(st.integers(1, 8))
    call = st.fixed_dictionaries(
        {
            "tool": st.integers(0, len(kinds) - 1),
            "key": st.sampled_from(KEYS),
            "delay": st.integers(0, 3),
            "fails": st.sampled_from([False] * 5 + [True]),
            "uses": st.sampled_from([None] * 2 * count + list(range(count))),
        }
    )
    return kinds, afters, draw(st.lists(call, min_size=count, max_size=count))


def under(keys):
    return [cell for cell in CELLS if any(cell.startswith(key) for key in keys)]


def conflict(one, other):
    def meet(mine, theirs):
        return any(a.startswith(b) or b.startswith(a) for a in mine for b in theirs)

    return meet(one[1], other[0] + other[1]) or meet(one[0], other[1])


def effect(cells, touched, position, passed):
    """Its result shows all that it saw, so any change of order shows."""
    seen = (
        f"{position}<{passed}|" + ",".join(str(cells[cell]) for cell in under(touched[0] + touched[1])) + ">"
    )
    return seen, dict.fromkeys(under(touched[1]), position)


def one_at_a_time(order, calls, afters, touched):
    cells, results, failed = dict.fromkeys(CELLS), {}, [p for p in range(len(calls)) if p not in order]
    for position in order:
        made = calls[position]
        first = [p for p, other in enumerate(calls) if other["tool"] == afters[made["tool"]]]
        needs = [made["uses"]] if made["uses"] in first else [*first, made["uses"]]
        stopped = touched[position][1] and any(
            touched[p][1] and conflict(touched[p], touched[position]) and (p in order or p < position)
            for p in failed
        )
        if made["fails"] or stopped or any(p in failed for p in needs):
            failed.append(position)
        else:
            results[position], written = effect(cells, touched[position], position, results.get(made["uses"]))
            cells.update(written)
    return cells, results


def check(case):
    kinds, afters, calls = case
    touched = [KINDS[kinds[made["tool"]]](made["key"]) for made in calls]
    cells, running, overlaps, started = dict.fromkeys(CELLS), set(), [], []

    async def act(position: int, key: str, passed: str | None = None):
        started.append(position)
        overlaps.extend(other for other in running if conflict(touched[other], touched[position]))
        running.add(position)
        result, written = effect(cells, touched[position], position, passed)
        await asyncio.sleep(calls[position]["delay"] / 1000)
        running.remove(position)
        if calls[position]["fails"]:
            raise ToolError("no")
        cells.update(written)
        return result

    tools = [
        tool(act, name=f"t{n}", after=None if after is None else f"t{after}", **OPTIONS[kind])
        for n, (kind, after) in enumerate(zip(kinds, afters, strict=True))
    ]
    turn = [
        {"name": f"t{made['tool']}", "arguments": {"position": position, "key": made["key"]}}
        for position, made in enumerate(calls)
    ]
    for sent, made in zip(turn, calls, strict=True):
        if made["uses"] is not None:
            sent["arguments"]["passed"] = f"{{{{{made['uses'] + 1}}}}}"

    run = flow_of(tools, turn).run("go")
    reply, *answers = run.state["messages"][1:-1]
    assert [answer.tool_call_id for answer in answers] == [sent["id"] for sent in reply.tool_calls]
    assert (overlaps, len(started)) == ([], len(set(started)))
    results = {p: answer.text for p, answer in enumerate(answers) if statuses(run)[p] == "done"}
    assert (cells, results) == one_at_a_time(analyze(turn, tools).order, calls, afters, touched)


quick = settings(max_examples=150, suppress_health_check=list(HealthCheck))


@quick
@given(turns())
def test_a_turn_equals_its_calls_run_one_at_a_time(case):
    check(case)


def test_the_property_fails_when_the_conflict_rule_is_broken(monkeypatch):
    earlier = Conflicts._earlier
    monkeypatch.setattr(Conflicts, "_earlier", lambda self, key, writes: earlier(self, key, False))
    with pytest.raises(AssertionError):
        settings(quick, phases=[Phase.generate], report_multiple_bugs=False)(given(turns())(check))()
