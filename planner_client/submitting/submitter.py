"""Sends submissions in batches, against a catalog that it keeps current."""

import asyncio
import time
from functools import partial
from typing import Any

from ..core.batcher import Batcher
from ..core.errors import PoolFull, Refused
from ..core.files import File, gathered
from ..core.wire import ActionSummary, CallRequest, View
from ..files.file_store import STOW_FROM, FileStore, may_refer
from ..judging.catalog import Catalog
from ..judging.submission import Submission
from ..ledger import operations
from ..redis.store import NoLedger, Store
from .submitted_files import store_files

_RESTORE_SECONDS = 5  # for workers to put their tools back into a Redis that has lost them


class Submitter:
    """Judges calls by the latest catalog, sends them, and answers the ledger's questions about them."""

    def __init__(self, store: Store) -> None:
        self.store, self.files = store, FileStore(store)
        self._catalog: Catalog | None = None
        self._loading = asyncio.Lock()
        self._batcher, self._refreshes = Batcher(self._send), Batcher(self._refresh)

    async def catalog(self, *, fresh: bool = False) -> Catalog:
        if fresh:
            return await self._refreshes.add(None)
        async with self._loading:
            return self._catalog or await self._load()

    async def _refresh(self, askers: list[None]) -> list[Catalog]:
        async with self._loading:
            return [await self._load()] * len(askers)

    async def _load(self) -> Catalog:
        before, deadline = self._catalog, time.monotonic() + _RESTORE_SECONDS
        while not (loaded := await Catalog.load(self.store, before)).version:
            if not (before and before.version) or time.monotonic() > deadline:
                break
            await asyncio.sleep(0.05)
        self._catalog = loaded
        return loaded

    async def submit(self, submission: Submission) -> View | None:
        """None if the action is new and queued. Otherwise its view, or that of the action it joined."""
        catalog, new = self._catalog or await self.catalog(), dict[str, File]()
        token = gathered.set(new)
        try:
            text = submission.prepare(catalog)["input"]
        finally:
            gathered.reset(token)
        if submission.is_too_large or len(text) >= STOW_FROM or may_refer(text):
            spec = (await self.catalog(fresh=True)).tools.get(submission.call.tool)
            await store_files(self.files, submission, spec, text, new)
        while True:
            request = submission.prepare(self._catalog or await self.catalog())
            reply = await self._batcher.add(submission, len(request["input"]))
            if reply != "queued" and "error" in reply:  # its run is in the audit
                again = partial(self._batcher.add, submission, len(request["input"]))
                reply = await operations.once_back(again, self.store.patience)
            if reply == "queued":
                return None
            if not submission.answer(reply):
                break
        if reply.get("refused") == "full":
            raise PoolFull(f"The pool is full: {reply['message']}")
        if "refused" in reply:
            raise Refused(reply["message"])
        view: View = reply
        return view

    async def close(self) -> None:
        await self._batcher.close()
        await self._refreshes.close()

    async def _send(self, submissions: list[Submission]) -> list[Any]:
        catalog = self._catalog or await self.catalog()
        while True:
            calls = [submission.prepare(catalog) for submission in submissions]
            try:
                replies = await operations.submit(self.store, catalog.version, calls)
            except NoLedger:
                return [_unrecorded(call) for call in calls]
            if replies is not None:
                return replies
            catalog = await self.catalog(fresh=True)


def _unrecorded(call: CallRequest) -> View:
    """Where no pool has ever started, every tool is unknown."""
    action, now = call["action"], time.time_ns() // 1_000_000
    who = {name: action[name] for name in ("id", "tool", "planner")}
    ended: Any = {"status": "rejected", "attempts": 0, "submitted_at": now, "ended_at": now, "error": call["rejection"]}
    summary: ActionSummary = who | ended
    return {"action": summary}
