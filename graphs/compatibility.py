"""Whether the code as it is now can continue a stored run."""

from collections.abc import Iterator

from ..common.errors import CodeChanged, did_you_mean
from ..nodes.group import ToolGroup
from ..nodes.pipeline import validate_again
from ..state import checkpoints
from ..state.conversation import call_key
from ..state.entries import Entry
from ..state.run import Run
from ..state.unpacking import Unpacker
from ..tools.calls import RawCall, prepare
from ..tools.limits import Limits
from ..tools.toolset import Toolset
from ..tools.values import InvalidArguments
from .compiler import Compiled
from .declaration import Declaration

_TRIGGER = "branch:to:"


def check_compatible(compiled: Compiled, run: Run) -> None:
    """Reads only, so that a run which cannot go on is left as it was. It blocks."""
    last = run.database.read(lambda connection: checkpoints.find(connection, run.thread, "", None))
    channels = Unpacker(run.thread).encoded(last.body)[1] if last and last.run_id == run.id else []
    due = [name.removeprefix(_TRIGGER) for name, _ in channels if name.startswith(_TRIGGER)]
    problems = [_missing_node(name, compiled.declared) for name in due if name not in compiled.graph.nodes]
    problems += _Check(run).of_scope(compiled.declared, "")
    if problems:
        raise CodeChanged(
            f"Run {run.id!r} cannot go on with this code: {' '.join(dict.fromkeys(problems))} "
            "Restore what it needs, or cancel the run. It was not changed."
        )


def _missing_node(name: str, declared: Declaration) -> str:
    return f"It stands at node {name!r}, which no longer exists.{did_you_mean(name, declared.nodes)}"


class _Check:
    def __init__(self, run: Run) -> None:
        entries, latest = run.entries(), {request.key: request for request in run.requests}
        self._over = {
            key for key, request in latest.items() if request.status in ("rejected", "expired", "settled")
        }
        self._by_key = {entry.key: entry for entry in entries}
        self._children: dict[str, list[Entry]] = {}
        for entry in entries:
            self._children.setdefault(entry.parent, []).append(entry)

    def of_scope(self, declared: Declaration, key: str) -> Iterator[str]:
        for visit in self._children.get(key, ()):
            if visit.kind != "node" or visit.status == "done":
                continue
            node = declared.nodes.get(visit.name)
            if node is None or getattr(node, "kind", "function") != visit.data["type"]:
                # A node of a workflow that was added as a subgraph is that workflow's to check.
                if not any(hasattr(other, "builder") for other in declared.nodes.values()):
                    yield _missing_node(visit.name, declared)
                continue
            for child in self._children.get(visit.key, ()):
                if isinstance(node, ToolGroup) and child.status == "done" and "nudge" not in child.data:
                    yield from self._of_turn(child, node.catalog.tools, declared.limits)
                elif child.kind == "call" and child.ended is None:
                    yield from self._of_call(child, node.tools)

    def _of_turn(self, turn: Entry, tools: Toolset, limits: Limits) -> Iterator[str]:
        for position, (name, arguments) in enumerate(turn.data["calls"]):
            entry = self._by_key.get(call_key(turn.key, position))
            if entry and entry.ended:
                continue
            if entry and "arguments" in entry.data:
                yield from self._of_call(entry, tools)
            elif position not in turn.data.get("unfit", [position]):
                call = prepare(RawCall(name, arguments), tools, limits)
                if call.tool is None:
                    yield _missing_tool(name, tools)
                elif not call.try_validation():
                    yield f"Its call to {call.name} no longer fits that tool's parameters."

    def _of_call(self, entry: Entry, tools: Toolset) -> Iterator[str]:
        if entry.key in self._over:
            return
        tool = tools.find(entry.name)
        if tool is None:
            yield _missing_tool(entry.name, tools)
            return
        try:
            if "arguments" in entry.data:
                validate_again(tool, entry)
        except InvalidArguments as error:
            yield str(error)
        if inner := getattr(tool.function, "declared", None):
            yield from self.of_scope(inner, entry.key)
        elif entry.data.get("skill"):
            known = Toolset([*tool.base_tools, *tools])
            for step in self._children.get(entry.key, ()):
                if step.ended is None and known.find(step.name):
                    yield from self._of_call(step, known)


def _missing_tool(name: str, tools: Toolset) -> str:
    return f"It has an open call to the tool {name!r}, which is gone.{did_you_mean(name, tools.by_name)}"
