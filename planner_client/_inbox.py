"""A client's result stream: one reader, however many calls wait and runs are followed."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from .core.batcher import Batcher
from .core.codec import loads
from .core.errors import NotFound, PoolError
from .core.results import Progress
from .core.wire import View, has_result, read_items
from .ledger import operations
from .redis.store import Store

Wait = asyncio.Future[View | None]
"""Ends with the view of the ended action, or with None if its caller gave up."""

_log = logging.getLogger("planner_client")

_BLOCK_MS = 2000
_SWEEP_SECONDS = 20  # the longest that a result lost from the stream can go unnoticed
_STREAM_LIFE_MS = 120_000
_TRIM_BYTES = 1 << 20
_MOST_EARLY = 1000


class Bell(asyncio.Event):
    """Rings when the ledger says that something has changed."""

    news: Any = None
    """What came with the latest ring, if anything."""

    async def rung(self, seconds: float = _SWEEP_SECONDS) -> Any:
        """Returns when it has rung since this last returned, or when it is time to look anyway. It gives any news."""
        timer = asyncio.get_running_loop().call_later(seconds, self.set)
        try:
            await self.wait()
        finally:
            timer.cancel()
        self.clear()
        news, self.news = self.news, None
        return news


class Expected:
    """One action's result, to come or come already."""

    __slots__ = ("id", "listeners", "progress", "signed_up", "view", "waits")

    def __init__(self, action_id: str, signed_up: bool) -> None:
        self.id = action_id
        self.signed_up = signed_up
        """The ledger is known to send this result to our stream."""
        self.view: View | None = None
        self.waits: list[Wait] = []
        self.listeners: tuple[Callable[[Progress], object], ...] = ()
        self.progress: dict[str, Any] | None = None
        """The latest that was heard."""

    def listen(self, listener: Callable[[Progress], object]) -> None:
        """The listener also hears what was reported before now."""
        self.listeners += (listener,)
        if self.progress is not None and self.signed_up:
            asyncio.get_running_loop().call_soon(listener, Progress(**self.progress))


class Inbox:
    """Hands each result to whoever waits for it. It reads the client's stream, and after any doubt asks the ledger."""

    def __init__(self, store: Store) -> None:
        self.name = os.urandom(8).hex()
        self._store = store
        self._stream = operations.result_stream(store, self.name)
        self._expected: dict[str, Expected] = {}
        self._looker = Batcher(partial(operations.watch, store))
        self._watcher = Batcher(partial(operations.watch, store, waiter=self.name))
        self._tasks: list[asyncio.Task[None]] = []
        self._fetches: set[asyncio.Task[None]] = set()
        self._must_ask = asyncio.Event()
        self._bells: dict[str, set[Bell]] = {}
        self._early: dict[str, None] = {}
        """The latest notices for leases that had no bell. One can overtake the reply that names its lease."""

    @contextmanager
    def bell(self, topic: str) -> Iterator[Bell]:
        self._start()
        bell, bells = Bell(), self._bells.setdefault(topic, set())
        bells.add(bell)
        if topic in self._early:
            del self._early[topic]
            bell.set()
        try:
            yield bell
        finally:
            bells.remove(bell)
            if not bells:
                del self._bells[topic]

    def ring(self, topic: str, news: Any = None) -> None:
        for bell in self._bells.get(topic, ()):
            bell.news = news
            bell.set()
        if topic.startswith("lease ") and topic not in self._bells:
            self._early[topic] = None
            if len(self._early) > _MOST_EARLY:
                del self._early[next(iter(self._early))]

    def expect(self, action_id: str, *, signed_up: bool = False) -> Expected:
        self._start()
        expected = self._expected.get(action_id)
        if expected is None:
            expected = self._expected[action_id] = Expected(action_id, signed_up)
        return expected

    def forget(self, action_id: str) -> None:
        self._expected.pop(action_id, None)

    def forget_unless_awaited(self, action_id: str) -> None:
        if (expected := self._expected.get(action_id)) and not expected.waits:
            expected.signed_up = False  # for any other handle that has it
            self.forget(action_id)

    async def look(self, action_id: str, *, sign_up: bool = False) -> View:
        """The action as it is now. Only with `sign_up` does a large output come, or a result reach our stream."""
        view = await (self._watcher if sign_up else self._looker).add(action_id)
        if view is None:
            raise NotFound(f"There is no action {action_id!r}: the id is wrong, or the action is no longer kept.")
        return view

    async def wait(self, expected: Expected, wait: Wait) -> View | None:
        expected.waits.append(wait)
        asking = None if expected.signed_up else asyncio.create_task(self._catch_up(expected))
        try:
            return await wait
        finally:
            expected.waits.remove(wait)
            if asking:
                asking.cancel()

    def deliver(self, view: View) -> None:
        expected = self._expected.pop(view["action"]["id"], None)
        if expected is not None:
            expected.view = view
            for future in expected.waits:
                if not future.done():
                    future.set_result(view)

    async def close(self) -> None:
        while running := [task for task in self._tasks if task.cancel()]:  # asking a sentinel can swallow a cancel
            await asyncio.wait(running, timeout=0.1)
        await self._watcher.close()
        await self._looker.close()
        if self._tasks and self._store.has_answered:
            with suppress(PoolError):
                await self._store.command("UNLINK", self._stream, patience=0)
        for expected in list(self._expected.values()):
            self._fail(expected, PoolError("The client was closed. The action goes on; wait for it by its id."))
        self._ring_all()

    def _start(self) -> None:
        if not self._tasks:
            self._tasks = [asyncio.create_task(self._read()), asyncio.create_task(self._sweep())]
        elif self._tasks[0].done():
            raise PoolError("The client is closed, or its event loop has ended. Actions go on; use a new client.")

    def _ring_all(self) -> None:
        for topic in self._bells:
            self.ring(topic)

    def _fail(self, expected: Expected, error: Exception) -> None:
        self.forget(expected.id)
        for future in expected.waits:
            if not future.done():
                future.set_exception(error)

    async def _catch_up(self, expected: Expected) -> None:
        try:
            view = await self.look(expected.id, sign_up=True)
        except NotFound as error:
            self._fail(expected, error)
        except PoolError as error:
            if self._store.has_answered:
                self._must_ask.set()
            else:
                self._fail(expected, error)
        else:
            expected.signed_up = True
            if has_result(view):
                self.deliver(view)
            elif "progress" in view:
                self._tell(expected, view["progress"])

    async def _sweep(self) -> None:
        while True:
            timer = asyncio.get_running_loop().call_later(_SWEEP_SECONDS, self._must_ask.set)
            await self._must_ask.wait()
            timer.cancel()
            self._must_ask.clear()
            waited = [expected for expected in self._expected.values() if expected.waits]
            await asyncio.gather(*map(self._catch_up, waited), return_exceptions=True)
            await asyncio.sleep(0.25)

    async def _read(self) -> None:
        cursor, unread_bytes, trimmed_at, interrupted = b"0", 0, time.monotonic(), False
        breaks = self._store.breaks
        while True:
            try:
                block = 1 if interrupted else _BLOCK_MS
                reply = await self._store.command(
                    "XREAD", "COUNT", 64, "BLOCK", block, "STREAMS", self._stream, cursor, patience=0
                )
                if interrupted or breaks != self._store.breaks:
                    # A new master's stream ids may be behind ours.
                    cursor, interrupted, breaks = b"0", False, self._store.breaks
                    self._distrust()
                for cursor, fields in reply[0][1] if reply else ():  # noqa: B007
                    unread_bytes += sum(map(len, fields))
                    if not self._take(fields):
                        # Junk may bear an id that no later entry can follow, so the stream starts afresh.
                        await self._store.command("UNLINK", self._stream, patience=0)
                        raise PoolError("The result stream held an entry that the pool did not write.")
                if unread_bytes > _TRIM_BYTES or time.monotonic() - trimmed_at > _SWEEP_SECONDS:
                    unread_bytes, trimmed_at = 0, time.monotonic()
                    await self._store.command("XTRIM", self._stream, "MINID", cursor, patience=0)
                    await self._store.command("PEXPIRE", self._stream, _STREAM_LIFE_MS, patience=0)
            except PoolError as error:
                if not interrupted:
                    _log.info("Waiting for Redis: %s", error)
                    self._must_ask.set()
                cursor, interrupted = b"0", True
                await asyncio.sleep(0.2)

    def _distrust(self) -> None:
        for expected in self._expected.values():
            expected.signed_up = False
        self._must_ask.set()
        self._ring_all()

    def _take(self, fields: list[bytes]) -> bool:
        """Acts on one entry of the stream. Returns False if the pool did not write it."""
        items = read_items(fields, b"id")
        try:
            for item in items:
                if b"notice" in item:
                    self.ring(item[b"id"].decode(), loads(item[b"notice"]))
                elif b"fetch" in item:
                    self._fetch(item[b"id"].decode())
                elif b"action" in item:
                    self.deliver({"action": loads(item[b"action"]), "output": loads(item.get(b"output", b"null"))})
                elif expected := self._expected.get(item[b"id"].decode()):
                    self._tell(expected, loads(item[b"progress"]))
        except (ValueError, TypeError, KeyError):
            return False
        return bool(items)

    def _fetch(self, action_id: str) -> None:
        """A large output, or an outcome that replicas must hold first, is asked for once somebody waits for it."""
        if expected := self._expected.get(action_id):
            expected.signed_up = False
            if not expected.waits:
                self.forget(action_id)
                return
            self._fetches.add(task := asyncio.create_task(self._catch_up(expected)))
            task.add_done_callback(self._fetches.discard)

    @staticmethod
    def _tell(expected: Expected, progress: dict[str, Any]) -> None:
        expected.progress = progress
        for listener in expected.listeners:
            asyncio.get_running_loop().call_soon(listener, Progress(**progress))
