"""The first stored format."""

from typing import Any

from alembic import op
from sqlalchemy import Boolean, Column, Double, Integer, LargeBinary, Text

revision = "0001"
down_revision = None


def _create(name: str, key: dict[str, Any], required: dict[str, Any], optional: dict[str, Any]) -> None:
    op.create_table(
        f"toolweave_{name}",
        *(Column(column, kind, primary_key=True) for column, kind in key.items()),
        *(Column(column, kind, nullable=False) for column, kind in required.items()),
        *(Column(column, kind) for column, kind in optional.items()),
    )


def _index(table: str, name: str, columns: list[str], *, unique: bool = False) -> None:
    op.create_index(f"toolweave_{table}_{name}", f"toolweave_{table}", columns, unique=unique)


def upgrade() -> None:
    _create(
        "runs",
        {"id": Text},
        {"workflow": Text, "thread": Text, "number": Integer, "status": Text, "created": Double}
        | {"updated": Double, "input_digest": Text, "submission": LargeBinary, "fence": Integer}
        | {"deaths": Integer, "cancelling": Boolean, "decided": Boolean},
        {"user_id": Text, "outcome": LargeBinary, "owner": Text, "lease_until": Double}
        | {"offered_fence": Integer, "offered_until": Double},
    )
    _index("runs", "thread", ["thread", "number"], unique=True)
    _index("runs", "created", ["created"])
    _index("runs", "status", ["status", "created"])
    _index("runs", "workflow", ["workflow", "created"])
    _index("runs", "user", ["user_id", "created"])
    _index("runs", "decided", ["status", "decided"])
    _create(
        "journal",
        {"thread": Text, "key": Text},
        {"run_id": Text, "parent": Text, "position": Integer, "kind": Text, "name": Text}
        | {"status": Text, "started": Double, "data": LargeBinary},
        {"ended": Double},
    )
    _create(
        "requests",
        {"id": Text},
        {"run_id": Text, "thread": Text, "key": Text, "kind": Text, "status": Text}
        | {"created": Double, "data": LargeBinary},
        {"expires": Double, "alive_until": Double, "decided_at": Double, "decision": LargeBinary},
    )
    _index("requests", "thread", ["thread"])
    _index("requests", "status", ["status", "created"])
    _index("requests", "expires", ["status", "expires"])
    _create(
        "announcements", {"thread": Text, "request_id": Text}, {"attempts": Integer}, {"retry_at": Double}
    )
    _create("blobs", {"thread": Text, "hash": Text}, {"body": LargeBinary}, {"base": Text})
    _create(
        "checkpoints",
        {"thread": Text, "namespace": Text, "id": Text},
        {"body": LargeBinary, "meta": LargeBinary},
        {"parent": Text, "run_id": Text},
    )
    _create(
        "writes",
        {"thread": Text, "namespace": Text, "checkpoint": Text, "task": Text, "slot": Integer},
        {"path": Text, "channel": Text, "body": LargeBinary},
        {},
    )
    _create("starts", {"bucket": Text, "number": Integer}, {"frees_at": Double}, {})
    _index("starts", "frees_at", ["frees_at"])
    _create("notes", {"user_id": Text, "id": Text}, {"created": Double, "body": LargeBinary}, {})
