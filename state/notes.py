"""What the memory tools keep for one user, across runs."""

import asyncio
import time
from typing import Any

from sqlalchemy import delete, select

from ..common.jsontext import dumps, loads, printable
from .journal import Journal
from .packing import to_bytes
from .tables import notes


class Notes:
    def __init__(self, journal: Journal, user_id: str) -> None:
        self._journal, self._user_id = journal, user_id

    async def put(self, note_id: str, note: Any) -> None:
        row = {"user_id": self._user_id, "id": printable(note_id), "created": time.time()}
        self._journal.add({notes: [row | {"body": to_bytes(dumps(note))}]})
        await self._journal.durable()

    async def all(self) -> dict[str, Any]:
        query = select(notes.c.id, notes.c.body).filter_by(user_id=self._user_id).order_by(notes.c.created)
        rows = await self._journal.read(lambda c: c.execute(query).all())
        return {note_id: loads(body.decode("utf-8", "surrogatepass")) for note_id, body in rows}

    async def delete(self, note_id: str) -> bool:
        statement = delete(notes).filter_by(user_id=self._user_id, id=printable(note_id))
        return await asyncio.wrap_future(self._journal.commit(lambda c: c.execute(statement).rowcount > 0))
