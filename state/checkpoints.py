"""Checkpoints as rows. A growing list or dict is stored as its change, so storage stays linear."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    Checkpoint,
    CheckpointTuple,
    DeltaChannelHistory,
    writes_sort_key,
)
from sqlalchemy import Connection, Row, bindparam, select

from ..common.jsontext import dumps
from . import tables
from .packing import LONG_TEXT, Packer, json_bytes
from .rows import Rows
from .unpacking import Unpacker
from .writer import Origin

_ROUTING = ("branch:", "join:", "__")
_SHORT_LIST, _SHORT_DICT = 4, 16
_stored, _writes = tables.checkpoints, tables.writes
_WRITES = select(_writes).where(
    _writes.c.thread == bindparam("thread"),
    _writes.c.namespace == bindparam("namespace"),
    _writes.c.checkpoint.in_(bindparam("ids", expanding=True)),
)


@dataclass(slots=True)
class _Tip:
    """The last checkpoint seen in a namespace, which the next one is stored against."""

    id: str | None = None
    run_id: str | None = None
    values: dict[str, Any] = field(default_factory=dict)
    lists: dict[str, tuple[str, list[str]]] = field(default_factory=dict)


def _identity(encoded: Any) -> str:
    return encoded["$r"] if type(encoded) is dict and "$r" in encoded else dumps(encoded)


def _change(before: list[str], after: list[str], items: list[Any]) -> list[list[Any]]:
    """`after` as parts: `[start, stop]` is a slice of `before`, and `[item]` a new item."""
    if before and after[: len(before)] == before:
        return [[0, len(before)], *([item] for item in items[len(before) :])]
    places = {name: place for place, name in reversed(list(enumerate(before)))}
    parts: list[list[Any]] = []
    for name, item in zip(after, items, strict=True):
        last = parts[-1] if parts else []
        if len(last) == 2 and last[1] < len(before) and before[last[1]] == name:
            last[1] += 1
        else:
            parts.append([places[name], places[name] + 1] if name in places else [item])
    return parts


class ThreadCheckpoints:
    """Turns one thread's checkpoints into rows and back. Hold `guard` from making rows to queueing them."""

    def __init__(self, packer: Packer, origin: Origin) -> None:
        self.packer, self.origin = packer, origin
        self.guard = threading.RLock()
        self._tips: dict[str, _Tip] = {}

    def checkpoint_rows(
        self,
        namespace: str,
        parent: str | None,
        checkpoint: Checkpoint,
        metadata: Mapping[str, Any],
        changed: Mapping[str, Any],
        run_id: str | None,
    ) -> Rows:
        before = self._tips.get(namespace)
        before = before if before and before.id == parent else _Tip()
        if metadata.get("source") in ("update", "fork"):
            run_id = run_id or before.run_id  # an edit of a paused run's state stays part of that run
        tip = _Tip(checkpoint["id"], run_id)
        for channel, value in checkpoint["channel_values"].items():
            if channel not in changed and channel in before.values:
                tip.values[channel] = before.values[channel]
                if channel in before.lists:
                    tip.lists[channel] = before.lists[channel]
            elif type(value) is list and len(value) >= _SHORT_LIST:
                tip.lists[channel] = self._store_list(value, before.lists.get(channel))
                tip.values[channel] = {"$l": tip.lists[channel][0]}
            elif type(value) is dict and len(value) >= _SHORT_DICT:
                tip.lists[channel] = self._store_list(
                    list(map(list, value.items())), before.lists.get(channel)
                )
                tip.values[channel] = {"$c": ["dict", {"$l": tip.lists[channel][0]}]}
            else:
                tip.values[channel] = self._store_value(value)
        rest = {key: value for key, value in checkpoint.items() if key not in ("id", "channel_values")}
        row = {
            "thread": self.packer.thread,
            "namespace": namespace,
            "id": checkpoint["id"],
            "parent": parent,
            "run_id": run_id,
            "body": json_bytes([self.packer.encode(rest), list(tip.values.items())]),
            "meta": self.packer.pack(dict(metadata)),
        }
        self._tips[namespace] = tip
        return {tables.blobs: self.packer.take_blobs(), _stored: [row]}

    def _store_value(self, value: Any) -> Any:
        encoded = self.packer.encode(value)
        body = json_bytes(encoded)
        return encoded if len(body) < LONG_TEXT else {"$r": self.packer.store(body)}

    def _store_list(self, value: list[Any], before: tuple[str, list[str]] | None) -> tuple[str, list[str]]:
        items = self.packer.encode(value)
        names = [_identity(item) for item in items]
        if before and before[1] == names:
            return before
        parts = _change(before[1] if before else [], names, items)
        base = before[0] if before and any(len(part) == 2 for part in parts) else None
        return self.packer.store(json_bytes(parts), base), names

    def write_rows(
        self, namespace: str, checkpoint: str, writes: Sequence[tuple[str, Any]], task: str, path: str
    ) -> Rows:
        common = {"thread": self.packer.thread, "namespace": namespace, "checkpoint": checkpoint}
        rows = [
            {**common, "task": task, "path": path, "slot": WRITES_IDX_MAP.get(channel, slot)}
            | {"channel": channel, "body": json_bytes(self._store_value(value))}
            for slot, (channel, value) in enumerate(writes)
        ]
        return {tables.blobs: self.packer.take_blobs(), _writes: rows}

    def continue_from(self, connection: Connection, row: Row[Any]) -> CheckpointTuple:
        """Load a checkpoint, and store the next one as a change to it."""
        with self.guard:
            unpacker = Unpacker(row.thread, self.packer.types, self.packer.note_stored)
            loaded = load(connection, row, unpacker)
            tip = self._tips[row.namespace] = _Tip(row.id, row.run_id, dict(unpacker.encoded(row.body)[1]))
            for channel, value in tip.values.items():
                value = value["$c"][1] if type(value) is dict and "$c" in value else value
                if type(value) is dict and "$l" in value:
                    tip.lists[channel] = (
                        value["$l"],
                        [_identity(item) for item in unpacker.items(value["$l"])],
                    )
            return loaded


def address(thread: str, namespace: str, checkpoint_id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}}


def find(connection: Connection, thread: str, namespace: str, checkpoint_id: str | None) -> Row[Any] | None:
    query = select(_stored).where(_stored.c.thread == thread, _stored.c.namespace == namespace)
    query = (
        query.where(_stored.c.id == checkpoint_id) if checkpoint_id else query.order_by(_stored.c.id.desc())
    )
    return connection.execute(query.limit(1)).first()


def _writes_of(connection: Connection, row: Row[Any], ids: Sequence[str]) -> list[Row[Any]]:
    """The writes made on these checkpoints of the row's namespace, in the order they were applied."""
    found = connection.execute(_WRITES, {"thread": row.thread, "namespace": row.namespace, "ids": ids})
    return sorted(
        found, key=lambda write: (write.checkpoint, writes_sort_key(write.path, write.task, write.slot))
    )


def load(connection: Connection, row: Row[Any], unpacker: Unpacker) -> CheckpointTuple:
    writes = _writes_of(connection, row, [row.id])
    unpacker.fetch(connection, [row.body, row.meta, *(write.body for write in writes)])
    rest, values = unpacker.unpack(row.body)
    return CheckpointTuple(
        config=address(row.thread, row.namespace, row.id),
        checkpoint={**rest, "id": row.id, "channel_values": dict(values)},  # type: ignore[typeddict-item]
        metadata=unpacker.unpack(row.meta),
        parent_config=address(row.thread, row.namespace, row.parent) if row.parent else None,
        pending_writes=[(write.task, write.channel, unpacker.unpack(write.body)) for write in writes],
    )


def _ancestors(connection: Connection, row: Row[Any]) -> Iterator[Row[Any]]:
    """Its parent, that one's parent, and so on."""
    same = (_stored.c.thread == row.thread) & (_stored.c.namespace == row.namespace)
    page: dict[str, Row[Any]] = {}
    while row.parent:
        if row.parent not in page:
            query = select(_stored).where(same, _stored.c.id <= row.parent).order_by(_stored.c.id.desc())
            page = {found.id: found for found in connection.execute(query.limit(200))}
        if row.parent not in page:
            return
        row = page[row.parent]
        yield row


def delta_history(
    connection: Connection, row: Row[Any] | None, channels: Sequence[str], unpacker: Unpacker
) -> dict[str, DeltaChannelHistory]:
    """For each channel, its nearest stored value among the row's ancestors, and the writes since."""
    history: dict[str, DeltaChannelHistory] = {channel: {"writes": []} for channel in channels}
    open_at: dict[str, set[str]] = {}
    unseeded = set(channels)
    for ancestor in _ancestors(connection, row) if row and channels else ():
        open_at[ancestor.id] = set(unseeded)
        for channel, encoded in unpacker.encoded(ancestor.body)[1]:
            if channel in unseeded:
                unpacker.fetch(connection, [json_bytes(encoded)])
                history[channel]["seed"] = unpacker.decode(encoded)
                unseeded.remove(channel)
        if not unseeded:
            break
    found = _writes_of(connection, row, list(open_at)) if row else []
    writes = [write for write in found if write.channel in open_at[write.checkpoint]]
    unpacker.fetch(connection, [write.body for write in writes])
    for write in writes:
        history[write.channel]["writes"].append((write.task, write.channel, unpacker.unpack(write.body)))
    return history


@dataclass(frozen=True, slots=True)
class Deltas:
    """A DeltaChannel's value, which only its reducer can put together."""

    history: DeltaChannelHistory


def state_values(
    connection: Connection, row: Row[Any], unpacker: Unpacker
) -> tuple[dict[str, Any], list[Any]]:
    """The checkpoint's values and pending writes, without the channels that LangGraph routes by."""
    saved = load(connection, row, unpacker)
    values = saved.checkpoint["channel_values"]
    deltas = [name for name in saved.metadata.get("counters_since_delta_snapshot", ()) if name not in values]
    values |= {
        name: Deltas(found) for name, found in delta_history(connection, row, deltas, unpacker).items()
    }
    written = [write for write in saved.pending_writes or () if not write[1].startswith(_ROUTING)]
    return {name: value for name, value in values.items() if not name.startswith(_ROUTING)}, written
