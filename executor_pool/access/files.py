"""The files of one planner and tenant."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass

from planner_client import File, NotFound
from planner_client.core.codec import TooLarge
from planner_client.core.errors import PoolError
from planner_client.core.files import Reference, is_id
from planner_client.files.file_store import FileStore, Owner


class FileTooLarge(PoolError):
    pass


@dataclass(slots=True)
class Files:
    _store: FileStore
    _owner: Owner

    async def upload(self, file: File) -> Reference:
        try:
            return await self._store.upload(file, self._owner)
        except TooLarge as error:
            raise FileTooLarge(f"The pool {error}.") from None

    async def open(self, file_id: str) -> tuple[Reference, AsyncGenerator[bytes]]:
        """Raises the same `NotFound` for another's file as for none."""
        if not is_id(file_id):
            raise NotFound("There is no such file. Give the file_id of a reference.")
        found = await self._store.find(file_id, self._owner)
        return found.reference, self._store.pieces(found)
