"""The commands that read stored runs."""

import sys
from itertools import islice
from typing import Annotated

import typer

from toolweave.cli.options import (
    Before,
    Db,
    Home,
    Json,
    OfThread,
    OfUser,
    OfWorkflow,
    Output,
    Since,
    chosen_format,
    when,
)

RunId = Annotated[
    str | None, typer.Argument(metavar="[RUN]", help="The run's id. By default the newest run.")
]
_AUDIT_ROWS = 200


def runs(
    status: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="queued, running, waiting, interrupted, done, failed or cancelled."
        ),
    ] = None,
    workflow: OfWorkflow = None,
    user: OfUser = None,
    thread: OfThread = None,
    since: Since = None,
    before: Before = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=0, help="At most this many; 0 for all.")] = 50,
    as_json: Json = False,
    db: Db = None,
) -> None:
    """List runs, newest first."""
    from toolweave.cli import terminal
    from toolweave.cli.finding import find_store, workflow_name
    from toolweave.views.wording import line, moment

    found = find_store(db, workflow).runs(
        status=status and status.lower(),
        workflow=workflow_name(workflow),
        user=user,
        thread=thread,
        since=when(since),
        before=when(before),
        limit=limit + 1 if limit else None,
    )
    rows = found[: limit or None].to_dicts()
    if as_json:
        terminal.print_json(rows)
    elif rows:
        terminal.print_table(
            ("Run", "Workflow", "Status", "Started", "Input"),
            (
                (
                    row["id"],
                    row["workflow"],
                    terminal.status(row["status"]),
                    moment(row["created"]),
                    line(row["input"]),
                )
                for row in rows
            ),
        )
    else:
        terminal.say("No run matches.")
    if len(found) > len(rows):
        terminal.say(
            (f"These are the newest {limit}. --limit 0 lists all.", "dim"), on=terminal.console(sys.stderr)
        )


def show(
    run_id: RunId = None,
    full: Annotated[
        bool, typer.Option("--full", "-v", help="Every call, with its arguments and result.")
    ] = False,
    workflow: Home = None,
    as_json: Json = False,
    db: Db = None,
) -> None:
    """Show what a run did, on a timeline."""
    from toolweave.cli.finding import find_run
    from toolweave.cli.reports import print_request, print_trace
    from toolweave.cli.terminal import db_words, print_json, say
    from toolweave.state.store import RequestList

    run = find_run(db, workflow, run_id)
    pending = RequestList(run.pending).to_dicts()
    if as_json:
        print_json(run.trace.to_dict() | {"pending": pending})
        return
    print_trace(run.trace, everything=full)
    for request in pending:
        say()
        print_request(request, db_words(db, workflow))


def export(
    run_id: RunId = None,
    file: Annotated[str | None, typer.Argument(metavar="[FILE]", help="The same as --output.")] = None,
    output: Output = None,
    form: Annotated[
        str | None,
        typer.Option("--format", metavar="html|json", help="By default the file's ending, or html."),
    ] = None,
    workflow: Home = None,
    as_json: Json = False,
    db: Db = None,
) -> None:
    """Write a run's trace as one HTML file, or as JSON."""
    from toolweave.cli.finding import find_run
    from toolweave.cli.terminal import writing

    output = output or file
    form = chosen_format("json" if as_json else form, output, {"html": (".html",), "json": (".json",)})
    trace = find_run(db, workflow, run_id).trace
    if output is None and form == "html" and sys.stdout.isatty():
        output = "trace-" + "".join(sign if sign.isalnum() else "-" for sign in trace.run.id) + ".html"
    content = trace.to_html() if form == "html" else trace.to_json() + "\n"
    with writing(output) as target:
        target.write(content)


def compare(
    first: Annotated[str, typer.Argument(metavar="RUN")],
    second: Annotated[str, typer.Argument(metavar="OTHER_RUN")],
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Write HTML to this file.")
    ] = None,
    workflow: Home = None,
    as_json: Json = False,
    db: Db = None,
) -> None:
    """Show two runs side by side."""
    from toolweave.cli.finding import find_run
    from toolweave.cli.reports import print_comparison
    from toolweave.cli.terminal import print_json, writing

    compared = find_run(db, workflow, first).trace.compare(find_run(db, workflow, second))
    if output:
        with writing(output) as file:
            file.write(compared.to_html())
    if as_json:
        print_json(compared.to_dict())
    elif not output:
        print_comparison(compared)


def stats(
    workflow: OfWorkflow = None,
    user: OfUser = None,
    since: Since = None,
    before: Before = None,
    as_json: Json = False,
    db: Db = None,
) -> None:
    """Show counts, failure rates, latency and tokens across runs."""
    from toolweave.cli.finding import find_store, workflow_name
    from toolweave.cli.terminal import print_figures, print_json, print_table, say
    from toolweave.views.wording import duration, line, totals

    store = find_store(db, workflow)
    found = store.stats(workflow=workflow_name(workflow), user=user, since=when(since), before=when(before))
    if as_json:
        print_json(found.to_dict())
        return
    print_figures(totals(found))
    for title, unit, usages in (("Tool", "Calls", found.tools), ("Model", "Turns", found.models)):
        figures = (unit, "Failed", "Not run", "p50", "p95", "Total")
        rows = [
            [line(each.name, 40), f"{each.count:,}", f"{each.failure_rate:.1%}", f"{each.not_run:,}"]
            + [duration(seconds) for seconds in (each.p50, each.p95, each.total)]
            for each in usages
        ]
        if rows:
            say()
            print_table((title, *figures), rows, right=figures)


def audit(
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="Only this tool's calls.")] = None,
    status: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Only calls that are done, failed, refused, rejected, ..."),
    ] = None,
    run_id: Annotated[str | None, typer.Option("--run", metavar="ID", help="Only this run's.")] = None,
    user: OfUser = None,
    workflow: OfWorkflow = None,
    thread: OfThread = None,
    since: Since = None,
    before: Before = None,
    form: Annotated[
        str | None,
        typer.Option("--format", metavar="table|jsonl|csv|json", help="By default the file's ending."),
    ] = None,
    output: Output = None,
    as_json: Json = False,
    db: Db = None,
) -> None:
    """List or export every call, refusals included."""
    from toolweave.cli import terminal
    from toolweave.cli.finding import find_store, workflow_name
    from toolweave.views.wording import line, signature

    formats: dict[str, tuple[str, ...]] = {"jsonl": (".jsonl",), "csv": (".csv",), "json": (".json",)}
    form = chosen_format("json" if as_json else form, output, formats if output else {"table": (), **formats})
    records = find_store(db, workflow).audit(
        tool=tool,
        status=status and status.lower(),
        user=user,
        workflow=workflow_name(workflow),
        run_id=run_id,
        thread=thread,
        since=when(since),
        before=when(before),
    )
    if form != "table":
        # Without the byte order mark, Excel reads a file in the machine's own code page.
        with terminal.writing(output, "utf-8-sig" if form == "csv" else "utf-8") as file:
            {"jsonl": records.write_jsonl, "csv": records.write_csv, "json": records.write_json}[form](file)
        return
    rows = (
        (
            each.time[:19].replace("T", " "),
            each.run_id,
            each.user or "",
            terminal.status(each.status),
            line(f"{each.decision} by {each.decided_by}" if each.decided_by else each.decision or "", 30),
            f"{line(each.tool, 64)}({signature(each.arguments, 200)})",
        )
        for each in records
    )
    printed = False
    while page := list(islice(rows, _AUDIT_ROWS)):
        terminal.print_table(("Time (UTC)", "Run", "User", "Status", "Decision", "Call"), page)
        printed = True
    if not printed:
        terminal.say("No call matches.")
