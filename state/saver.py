"""A LangGraph checkpointer on SQLAlchemy."""

import asyncio
import builtins
import threading
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_metadata,
)
from sqlalchemy import Connection, select

from ..common.blocking import background_loop, threaded
from ..common.errors import UsageError
from . import checkpoints, housekeeping
from .checkpoints import ThreadCheckpoints, address
from .database import Database
from .journal import Journal
from .objects import Types
from .packing import Packer
from .rows import Rows
from .tables import checkpoints as stored
from .unpacking import Unpacker
from .writer import Origin

T = TypeVar("T")
BINDING = "__toolweave_binding"
_THREADS_REMEMBERED = 256


@dataclass(frozen=True, slots=True)
class Binding:
    """Passed in a graph's config, it makes the checkpoints part of a run: fenced, and in its commits."""

    journal: Journal
    thread: ThreadCheckpoints
    prefix: str = ""
    """Keeps a sub-agent's checkpoints apart from its caller's."""
    empty: bool = False
    """There is nothing to load."""
    eager: bool = True
    """Wait for each checkpoint's commit. Without it, they commit with the journal's next entries."""


def _place(config: RunnableConfig) -> tuple[str, str, Binding | None]:
    configurable = config.get("configurable", {})
    if configurable.get("thread_id") is None:
        raise UsageError('A checkpointed graph needs a thread: pass {"configurable": {"thread_id": ...}}.')
    thread, binding = str(configurable["thread_id"]), configurable.get(BINDING)
    if binding and binding.journal.thread != thread:
        binding = None  # a graph of its own, invoked from inside a run
    return thread, (binding.prefix if binding else "") + configurable.get("checkpoint_ns", ""), binding


class SqlSaver(BaseCheckpointSaver[int]):
    """Checkpoints for any LangGraph graph, sync or async, on SQLite or PostgreSQL.

    `db` is a URL or an Engine. Pydantic models, dataclasses, named tuples and enums are restored if the
    program has loaded their class, without importing anything or running a constructor. `types` narrows
    that to the given classes and those that their annotations name, so pass the state's schema.
    """

    def __init__(self, db: Any = None, *, types: Iterable[Any] | None = None) -> None:
        super().__init__()
        self._db = db
        self.types = Types(types)
        self._threads: OrderedDict[str, ThreadCheckpoints] = OrderedDict()
        self._guard = threading.Lock()

    @cached_property
    def database(self) -> Database:
        return Database.open(self._db)

    def _database(self, binding: Binding | None) -> Database:
        return binding.journal.database if binding else self.database

    def _thread(self, thread: str, binding: Binding | None, *, anew: bool = False) -> ThreadCheckpoints:
        if binding:
            return binding.thread
        with self._guard:
            found = self._threads.pop(thread, None)
            if found is None or anew:
                found = ThreadCheckpoints(Packer(thread, self.types), Origin())
            self._threads[thread] = found
            if len(self._threads) > _THREADS_REMEMBERED:
                self._threads.popitem(last=False)
            return found

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread, namespace, binding = _place(config)
        asked = config["configurable"].get("checkpoint_ns", "")

        def read(connection: Connection) -> CheckpointTuple | None:
            # Every invocation starts here, so what another process has deleted is never taken as stored.
            memory = self._thread(thread, binding, anew=not namespace)
            row = checkpoints.find(connection, thread, namespace, config["configurable"].get("checkpoint_id"))
            if row is None:
                return None
            parent = address(thread, asked, row.parent) if row.parent else None
            loaded = memory.continue_from(connection, row)
            return loaded._replace(config=address(thread, asked, row.id), parent_config=parent)

        return self._database(binding).read(read)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        binding = _place(config)[2]
        if binding and binding.empty and not config["configurable"].get("checkpoint_ns"):
            return None
        return await asyncio.to_thread(self.get_tuple, config)

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        query = select(stored).order_by(stored.c.id.desc()).limit(None if filter else limit)
        asked = (config or {}).get("configurable", {})
        for key, column in (("thread_id", "thread"), ("checkpoint_ns", "namespace"), ("checkpoint_id", "id")):
            if asked.get(key) is not None:
                query = query.where(stored.c[column] == str(asked[key]))
        if before and (last := before.get("configurable", {}).get("checkpoint_id")):
            query = query.where(stored.c.id < last)
        unpackers: dict[str, Unpacker] = {}
        for row in self.database.read(lambda connection: connection.execute(query).all()):
            if limit is not None and limit <= 0:
                return
            if row.thread not in unpackers:
                unpackers = {row.thread: Unpacker(row.thread, self.types)}
            unpacker = unpackers[row.thread]
            if filter:
                self.database.read(partial(unpacker.fetch, bodies=[row.meta]))
                metadata = unpacker.unpack(row.meta)
                if any(metadata.get(key) != value for key, value in filter.items()):
                    continue
            limit = None if limit is None else limit - 1
            yield self.database.read(partial(checkpoints.load, row=row, unpacker=unpacker))

    async def alist(self, config: RunnableConfig | None, **options: Any) -> AsyncIterator[CheckpointTuple]:
        found = self.list(config, **options)
        while item := await asyncio.to_thread(next, found, None):
            yield item

    async def _write(
        self, config: RunnableConfig, make: Callable[[ThreadCheckpoints, str], Rows], *, checkpoint: bool
    ) -> None:
        thread, namespace, binding = _place(config)
        memory = self._thread(thread, binding)
        if binding:
            binding.journal.add(make(memory, namespace))
            if binding.eager and checkpoint:
                await binding.journal.durable()
            return
        with memory.guard:
            committed: Future[None] = self.database.submit(rows=make(memory, namespace), origin=memory.origin)
            if checkpoint:
                memory.packer.forget_unused()
        await asyncio.wrap_future(committed)

    @staticmethod
    def _blocking(config: RunnableConfig, work: Coroutine[Any, Any, T]) -> T:
        """A run's journal belongs to its loop, also when a sync node invokes a subgraph in a thread."""
        binding = _place(config)[2]
        return asyncio.run_coroutine_threadsafe(
            work, binding.journal.loop if binding else background_loop()
        ).result()

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return self._blocking(config, self.aput(config, checkpoint, metadata, new_versions))

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        given, binding = config["configurable"], _place(config)[2]
        full, parent = get_checkpoint_metadata(config, metadata), given.get("checkpoint_id")
        run_id = binding.journal.run_id if binding else full.get("run_id") and str(full["run_id"])
        await self._write(
            config,
            lambda memory, namespace: memory.checkpoint_rows(
                namespace, parent, checkpoint, full, new_versions, run_id
            ),
            checkpoint=True,
        )
        return address(given["thread_id"], given.get("checkpoint_ns", ""), checkpoint["id"])

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self._blocking(config, self.aput_writes(config, writes, task_id, task_path))

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        checkpoint_id = config["configurable"]["checkpoint_id"]
        await self._write(
            config,
            lambda memory, namespace: memory.write_rows(namespace, checkpoint_id, writes, task_id, task_path),
            checkpoint=False,
        )

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        thread, namespace, binding = _place(config)

        def read(connection: Connection) -> Mapping[str, DeltaChannelHistory]:
            row = checkpoints.find(connection, thread, namespace, config["configurable"].get("checkpoint_id"))
            return checkpoints.delta_history(connection, row, channels, Unpacker(thread, self.types))

        return self._database(binding).read(read)

    def _change(self, threads: Sequence[str], action: Callable[[Connection], object]) -> None:
        self.database.submit(action).result()
        with self._guard:
            for thread in threads:
                self._threads.pop(thread, None)

    def delete_thread(self, thread_id: str) -> None:
        """Delete all that is stored for the thread. Raises `RunBusy` if it has an unfinished run."""
        self.prune([thread_id], strategy="delete")

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        source, target = str(source_thread_id), str(target_thread_id)
        self._change([target], partial(housekeeping.copy_checkpoints, source=source, target=target))

    def _thin_out(self, threads: Sequence[str], run_ids: Sequence[str] | None) -> None:
        def thin_out(connection: Connection) -> None:
            housekeeping.refuse_unfinished(connection, threads)
            for thread in threads:
                housekeeping.thin_out(connection, thread, run_ids)

        self._change(threads, thin_out)

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        threads = [str(thread) for thread in thread_ids]
        if strategy == "delete":
            self._change(threads, partial(housekeeping.delete_threads, threads=threads))
        elif strategy == "keep_latest":
            self._thin_out(threads, None)
        else:
            raise UsageError(f"There is no strategy {strategy!r}. Use 'keep_latest' or 'delete'.")

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Checkpoints that a later one needs to rebuild a `DeltaChannel` are kept."""
        ids = [str(run_id) for run_id in run_ids]
        query = select(stored.c.thread).where(stored.c.run_id.in_(ids)).distinct()
        self._thin_out(self.database.read(lambda connection: builtins.list(connection.scalars(query))), ids)

    aget_delta_channel_history: Any = threaded(get_delta_channel_history)
    adelete_thread: Any = threaded(delete_thread)
    acopy_thread: Any = threaded(copy_thread)
    aprune: Any = threaded(prune)
    adelete_for_runs: Any = threaded(delete_for_runs)
