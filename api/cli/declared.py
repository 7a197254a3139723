"""The commands that look at a workflow without running it."""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from toolweave.cli.options import FAILED, Db, Json, Output, Target, chosen_format, explained
from toolweave.common.errors import DeclarationError, UsageError, did_you_mean, listing

if TYPE_CHECKING:
    from toolweave import Workflow


def check(
    targets: Annotated[
        list[str] | None, typer.Argument(metavar="[WORKFLOW]...", help="By default all in [tool.toolweave].")
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 on warnings too.")] = False,
    as_json: Json = False,
    db: Db = None,
) -> None:
    """Check a workflow's graph and lint its tools. It exits with 1 on errors."""
    from toolweave.cli.finding import workflows
    from toolweave.cli.terminal import print_json, say
    from toolweave.views.wording import count

    try:
        reports = {name: _findings(flow) for name, flow in workflows(targets or []).items()}
    except DeclarationError as error:  # a tool that is declared wrongly stops the import
        reports = {listing(targets or ["[tool.toolweave]"]): [_error(explained(error))]}
    if as_json:
        print_json(
            [{"workflow": name, **finding} for name, findings in reports.items() for finding in findings]
        )
    for name, findings in () if as_json else reports.items():
        for finding in findings:
            level = finding["level"], "red" if finding["level"] == "error" else "yellow"
            say(level, f": {finding['message']} ", (f"[{finding['rule']}]", "dim"))
        errors = sum(finding["level"] == "error" for finding in findings)
        say((name, "bold"), f": {count(errors, 'error')}, {count(len(findings) - errors, 'warning')}")
    if any(strict or finding["level"] == "error" for findings in reports.values() for finding in findings):
        raise typer.Exit(FAILED)


def _error(message: str) -> dict[str, Any]:
    return {"level": "error", "rule": "declaration", "subject": None, "message": message}


def _findings(flow: "Workflow") -> list[dict[str, Any]]:
    from toolweave import ToolGroup
    from toolweave.tools.lint import lint_offer, lint_tool

    try:
        flow.compile()
        errors = []
    except DeclarationError as error:
        errors = [_error(problem) for problem in error.problems]
    groups = {name: node for name, node in flow.declared.own_nodes.items() if isinstance(node, ToolGroup)}
    offered = {tool for group in groups.values() for tool in group.tools}
    tools = dict.fromkeys(tool for node in flow.declared.own_nodes.values() for tool in node.tools)
    found = [finding for tool in tools for finding in lint_tool(tool, offered=tool in offered)]
    for name, group in groups.items():
        found += lint_offer(name, list(group.tools), searched=group.catalog.searched)
    return errors + [{"level": "warning", **asdict(finding)} for finding in dict.fromkeys(found)]


def plan(
    workflow: Target,
    file: Annotated[
        str, typer.Argument(metavar="CALLS.json", help="A saved model reply; - reads standard input.")
    ],
    node: Annotated[
        str | None, typer.Option(metavar="NAME", help="Plan with this node's tools only.")
    ] = None,
    as_json: Json = False,
    db: Db = None,
) -> None:
    """Show in which order a reply's calls would run, and why. Nothing runs.

    The file holds an OpenAI response, a message, or a list of calls. It exits with 1 if a call cannot run.
    """
    from toolweave import analyze
    from toolweave.cli.finding import one_workflow
    from toolweave.cli.reports import print_plan
    from toolweave.cli.saved_replies import invalid_arguments, read_saved_calls
    from toolweave.cli.terminal import print_json, say
    from toolweave.tools.toolset import Toolset
    from toolweave.views.wording import count

    calls = read_saved_calls(file)
    nodes = one_workflow(workflow).declared.own_nodes
    if node is not None and node not in nodes:
        raise UsageError(
            f"There is no node {node!r}.{did_you_mean(node, nodes)} The nodes: {listing(nodes)}."
        )
    tools = Toolset(tool for name, each in nodes.items() if node in (None, name) for tool in each.tools)
    planned = analyze(calls, tools)
    planned = replace(planned, refused=invalid_arguments(calls, tools) | planned.refused)
    if as_json:
        print_json(asdict(planned) | {"edges": [list(edge) for edge in planned.edges]})
    else:
        say((f"{count(len(planned.names), 'call')} in {count(len(planned.batches), 'batch')}", "bold"))
        print_plan(planned)
        for position, reason in sorted(planned.refused.items()):
            say((f"  {position + 1} cannot run: ", "red"), reason)
    raise typer.Exit(FAILED if planned.refused else 0)


def graph(
    workflow: Annotated[
        str | None, typer.Argument(metavar="[WORKFLOW]", help="By default the one in [tool.toolweave].")
    ] = None,
    form: Annotated[
        str | None,
        typer.Option("--format", metavar="mermaid|svg", help="By default the file's ending, or mermaid."),
    ] = None,
    run_id: Annotated[
        str | None, typer.Option("--run", metavar="ID", help="Mark the path that this run took.")
    ] = None,
    output: Output = None,
    db: Db = None,
) -> None:
    """Draw a workflow's graph as Mermaid or SVG."""
    from toolweave import Store, views
    from toolweave.cli.finding import one_workflow
    from toolweave.cli.terminal import writing

    form = chosen_format(form, output, {"mermaid": (".mmd",), "svg": (".svg",)})
    flow = one_workflow(workflow, db)
    run = None if run_id is None else flow.get(Store(flow.db, create=False).get(run_id).id)
    drawing = (views.graph_svg if form == "svg" else views.graph_mermaid)(flow, run)
    with writing(output) as file:
        file.write(drawing)
