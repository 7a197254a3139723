"""The queue, which is DBOS. A ticket names a run and its fencing number, and holds nothing else.

Tickets can be lost, repeated or deleted without harm: a run that stays due is offered again.
"""

import secrets
import sys
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from dbos import DBOS, DBOSConfig, DBOSPortableJSONSerializer, WorkflowSerializationFormat
from sqlalchemy import URL

from toolweave.common.errors import UsageError
from toolweave.state.database import Database
from toolweave.state.dialects import make_engine, use_write_ahead_log
from toolweave.state.due import Agenda, Due
from toolweave.state.ownership import LEASE_SECONDS

OFFER_SECONDS = LEASE_SECONDS / 4
SCHEMA = "toolweave_queue"
_NAME = "toolweave_drive"
# The same for every release of the user's code, or a deploy would strand the tickets of the one before.
_VERSION = "toolweave-1"
_POLL_SECONDS = 0.25
# After this many deaths a run goes to a queue of width one, so that it takes no other suspect with it.
_SUSPECT = 3
_TIDIED_AT_ONCE = 2000
_BARE: dict[str, Any] = {"load_input": False, "load_output": False}


def _queue(workflow: str, deaths: int = 0) -> str:
    """A dead worker's runs have room of their own, or their takeover would wait for other runs to end."""
    return f"{'suspects' if deaths >= _SUSPECT else 'orphans' if deaths else 'runs'}:{workflow}"


def _storage(database: Database) -> DBOSConfig:
    if database.path is None:
        url = database.engine.url.set(drivername="postgresql+psycopg")
        return {
            "system_database_url": url.render_as_string(hide_password=False),
            "dbos_system_schema": SCHEMA,
            "sys_db_idle_transaction_timeout_sec": 8,
        }
    # A file of its own: DBOS's tables have no prefix, and its writes need not wait for the journal's.
    url = URL.create("sqlite", database=f"{database.path}-queue")
    engine = make_engine(url)
    with engine.connect() as connection:
        use_write_ahead_log(connection)
    engine.dispose()
    return {"system_database_url": url.render_as_string()}


class Tickets:
    """DBOS is one to a process, and so is this. Its methods block."""

    _open = False

    def __init__(self, agenda: Agenda, redeem: Callable[[str, int], None], concurrency: int) -> None:
        if Tickets._open:
            raise UsageError("This process has a worker already. Give all the workflows to that one.")
        self._agenda = agenda
        executor = f"toolweave-{secrets.token_hex(8)}"
        # With no Conductor key and no OTLP endpoint, DBOS connects to nothing but the database.
        config: DBOSConfig = {
            "name": "toolweave",
            "application_version": _VERSION,
            "executor_id": executor,
            "serializer": DBOSPortableJSONSerializer(),
            "enable_otlp": False,
            "use_listen_notify": False,
            "sys_db_pool_size": 4,
            "log_level": "WARNING",
        }
        DBOS(config=config | _storage(agenda.database))
        if DBOS.executor_id != executor:
            raise UsageError(
                "This process uses DBOS for something else. Run `toolweave worker` as a separate process."
            )

        @DBOS.workflow(name=_NAME, serialization_type=WorkflowSerializationFormat.PORTABLE)
        def drive(run_id: str, fence: int) -> None:
            redeem(run_id, fence)

        Tickets._open = True
        lanes = {0: (concurrency, _POLL_SECONDS), 1: (concurrency, 1.0), _SUSPECT: (1, 1.0)}
        queues = {_queue(name, deaths): lanes[deaths] for name in agenda.workflows for deaths in lanes}
        try:
            DBOS.listen_queues(list(queues))
            DBOS.launch()
            for name, (width, pause) in queues.items():
                DBOS.register_queue(
                    name, worker_concurrency=width, polling_interval_sec=pause, on_conflict="always_update"
                )
        except BaseException:
            self.close()
            raise

    def issue(self, offered: Sequence[Due]) -> None:
        """See that each run has a ticket that some worker will take."""
        wanted = {f"{due.fence}:{due.run_id}": due for due in offered}
        known = DBOS.list_workflows(workflow_ids=list(wanted), **_BARE) if wanted else []
        tickets = {ticket.workflow_id: ticket for ticket in known}
        for name, due in wanted.items():
            ticket, queue = tickets.get(name), _queue(due.workflow, due.deaths)
            if ticket and ticket.status in ("ENQUEUED", "PENDING"):
                # DBOS does not notice that a worker died between taking a ticket and claiming its run.
                if ticket.dequeued_at and due.seen - ticket.dequeued_at / 1000 > OFFER_SECONDS * 0.8:
                    DBOS.resume_workflow(name)
                continue
            if ticket:
                DBOS.delete_workflow(name)
            DBOS.enqueue_workflow_with_options(
                {
                    "workflow_name": _NAME,
                    "workflow_id": name,
                    "queue_name": queue,
                    "app_version": _VERSION,
                    "serialization_type": WorkflowSerializationFormat.PORTABLE,
                    "priority": 1 if due.fence else 2,  # what has begun goes before the backlog
                },
                due.run_id,
                due.fence,
            )
        self.look_now(offered)

    def look_now(self, like: Sequence[Due]) -> None:
        """Poll the queues of such runs at once."""
        for queue in {_queue(due.workflow, due.deaths) for due in like}:
            DBOS.wake_queue(queue)

    def tidy(self) -> bool:
        """Delete used tickets, and those that died with their worker. True if more may be left."""
        ended = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]
        used = [t.workflow_id for t in DBOS.list_workflows(status=ended, limit=_TIDIED_AT_ONCE, **_BARE)]
        long_ago = (datetime.now(UTC) - timedelta(seconds=LEASE_SECONDS * 6)).isoformat()
        taken = [
            t.workflow_id for t in DBOS.list_workflows(status="PENDING", dequeued_before=long_ago, **_BARE)
        ]
        fences = self._agenda.fences([name.partition(":")[2] for name in taken])
        in_use = {f"{fence - 1}:{run_id}" for run_id, fence in fences.items()}
        if doomed := used + [name for name in taken if name not in in_use]:
            DBOS.delete_workflows(doomed)
        return len(used) == _TIDIED_AT_ONCE

    def close(self, *, wait: bool = False) -> None:
        """Take no more tickets. With `wait`, return only when those that were taken are done."""
        try:
            DBOS.destroy(destroy_registry=True, workflow_completion_timeout_sec=sys.maxsize if wait else 0)
        finally:
            Tickets._open = False
