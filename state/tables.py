"""The tables. Every name starts with `toolweave_`, so they can share an application's database.

Text from users, models and tools goes in the binary columns (see `packing`), because PostgreSQL's text
columns refuse NUL and lone surrogates. Times are seconds since the epoch.
"""

from sqlalchemy import Boolean, Column, Double, Index, Integer, LargeBinary, MetaData, Table, Text

metadata = MetaData()

runs = Table(
    "toolweave_runs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("workflow", Text, nullable=False),
    Column("thread", Text, nullable=False),
    Column("number", Integer, nullable=False),  # its place among the thread's runs
    Column("user_id", Text),
    Column("status", Text, nullable=False),
    Column("created", Double, nullable=False),
    Column("updated", Double, nullable=False),
    Column("input_digest", Text, nullable=False),
    Column("submission", LargeBinary, nullable=False),  # the input and the user
    Column("outcome", LargeBinary),  # the output or the error
    Column("fence", Integer, nullable=False),
    Column("owner", Text),
    Column("lease_until", Double),
    Column("deaths", Integer, nullable=False),  # owners that died in a row
    Column("cancelling", Boolean, nullable=False),
    Column("decided", Boolean, nullable=False),  # a request was decided since the run was last claimed
    Column("offered_fence", Integer),  # its fence when it was last offered to workers; null if it never was
    Column("offered_until", Double),  # when to offer it again, if nobody has claimed it
    Index("toolweave_runs_thread", "thread", "number", unique=True),
    Index("toolweave_runs_created", "created"),
    Index("toolweave_runs_status", "status", "created"),
    Index("toolweave_runs_workflow", "workflow", "created"),
    Index("toolweave_runs_user", "user_id", "created"),
    Index("toolweave_runs_decided", "status", "decided"),
)

journal = Table(
    "toolweave_journal",
    metadata,
    Column("thread", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("run_id", Text, nullable=False),
    Column("parent", Text, nullable=False),
    Column("position", Integer, nullable=False),
    Column("kind", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("started", Double, nullable=False),
    Column("ended", Double),
    Column("data", LargeBinary, nullable=False),
)

requests = Table(
    "toolweave_requests",
    metadata,
    Column("id", Text, primary_key=True),
    Column("run_id", Text, nullable=False),
    Column("thread", Text, nullable=False),
    Column("key", Text, nullable=False),  # of the journal entry that waits
    Column("kind", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("created", Double, nullable=False),
    Column("expires", Double),
    Column("alive_until", Double),  # renewed while a timed-out attempt is still running
    Column("decided_at", Double),
    Column("data", LargeBinary, nullable=False),
    Column("decision", LargeBinary),
    Index("toolweave_requests_thread", "thread"),
    Index("toolweave_requests_status", "status", "created"),
    Index("toolweave_requests_expires", "status", "expires"),
)

announcements = Table(
    "toolweave_announcements",  # of requests, by webhook
    metadata,
    Column("thread", Text, primary_key=True),
    Column("request_id", Text, primary_key=True),
    Column("attempts", Integer, nullable=False),
    Column("retry_at", Double),  # null once delivered
)

blobs = Table(
    "toolweave_blobs",
    metadata,
    Column("thread", Text, primary_key=True),
    Column("hash", Text, primary_key=True),
    Column("base", Text),  # for a list stored as a change: the list it changes
    Column("body", LargeBinary, nullable=False),
)

checkpoints = Table(
    "toolweave_checkpoints",
    metadata,
    Column("thread", Text, primary_key=True),
    Column("namespace", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("parent", Text),
    Column("run_id", Text),
    Column("body", LargeBinary, nullable=False),
    Column("meta", LargeBinary, nullable=False),
)

writes = Table(
    "toolweave_writes",
    metadata,
    Column("thread", Text, primary_key=True),
    Column("namespace", Text, primary_key=True),
    Column("checkpoint", Text, primary_key=True),
    Column("task", Text, primary_key=True),
    Column("slot", Integer, primary_key=True),
    Column("path", Text, nullable=False),
    Column("channel", Text, nullable=False),
    Column("body", LargeBinary, nullable=False),
)

starts = Table(
    "toolweave_starts",  # when rate-limited calls started, or will
    metadata,
    Column("bucket", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("frees_at", Double, nullable=False),
    Index("toolweave_starts_frees_at", "frees_at"),
)

notes = Table(
    "toolweave_notes",
    metadata,
    Column("user_id", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("created", Double, nullable=False),
    Column("body", LargeBinary, nullable=False),
)

OF_A_THREAD = (runs, journal, requests, announcements, blobs, checkpoints, writes)
