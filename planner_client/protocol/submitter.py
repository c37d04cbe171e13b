"""Sends submissions in batches, against a catalog that it keeps current."""

import asyncio
from typing import Any

from .batcher import Batcher
from .catalog import Catalog
from .errors import PoolFull, Refused
from .scripts import SUBMIT
from .store import Store
from .submission import Submission


class Submitter:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._catalog: Catalog | None = None
        self._loading = asyncio.Lock()
        self._batcher = Batcher(self._send)

    async def catalog(self, *, fresh: bool = False) -> Catalog:
        async with self._loading:
            if self._catalog is not None and fresh:
                version = await self._store.command("HGET", self._store.key("meta"), "catalog")
                fresh = (version or b"").decode() != self._catalog.version
            if self._catalog is None or fresh:
                self._catalog = await Catalog.load(self._store)
            return self._catalog

    async def submit(self, submission: Submission) -> dict[str, Any] | None:
        """None if the action is new and queued. Otherwise its view, or that of the action it joined."""
        item = submission.prepare(self._catalog or await self.catalog())
        reply = await self._batcher.add(submission, len(item["input"]))
        if reply == "queued":
            return None
        view: dict[str, Any] = reply
        if view.get("refused") == "full":
            raise PoolFull(f"The pool is full: {view['message']}")
        if "refused" in view:
            raise Refused(view["message"])
        return view

    async def close(self) -> None:
        await self._batcher.close()

    async def _send(self, submissions: list[Submission]) -> list[Any]:
        catalog = self._catalog or await self.catalog()
        while True:
            calls = [submission.prepare(catalog) for submission in submissions]
            replies = await self._store.run(SUBMIT, {"catalog": catalog.version, "calls": calls})
            if isinstance(replies, list):
                return replies
            catalog = await self.catalog(fresh=True)
