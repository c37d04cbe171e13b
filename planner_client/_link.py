"""What all of a client's runs share: batches of requests to the ledger, and one connection that waits for news."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from .core.batcher import Batcher
from .core.codec import present
from .core.errors import PoolError, PoolFull, RedisUnavailable
from .ledger import operations
from .redis.store import Store

Json = dict[str, Any]

_BLOCK_SECONDS = 2
_LOOK_SECONDS = 20  # the longest that a lost bell can go unnoticed; the ledger keeps a listener for longer


class Bell(asyncio.Event):
    async def rung(self, seconds: float = _LOOK_SECONDS) -> None:
        """Returns when it has rung since this last returned, or when it is time to look anyway."""
        timer = asyncio.get_running_loop().call_later(seconds, self.set)
        try:
            await self.wait()
        finally:
            timer.cancel()
        self.clear()


class Link:
    def __init__(self, store: Store) -> None:
        self.store, self.name = store, os.urandom(8).hex()
        self._sends, self._drives = Batcher(partial(self.write, "send")), Batcher(partial(self.write, "drive"))
        self._follows = Batcher(self._follow)
        self._bells: dict[str, set[Bell]] = {}
        self._reader: asyncio.Task[None] | None = None
        self._closed = False

    async def send(self, request: Json, size: int) -> Json:
        self.check_open()
        reply: Json = await self._sends.add(request, size)
        if reply.get("full"):
            raise PoolFull("Redis has used 80% of its maxmemory, so the message was not stored. Send it again later.")
        return dict(operations.checked(reply))

    async def drive(self, request: Json, size: int = 0) -> Json:
        self.check_open()
        return dict(operations.checked(await self._drives.add(request, size)))

    async def follow(self, specs: list[Any], after: str | None = None) -> Json:
        """A run's events after a cursor, or else its state. It rides out an outage for as long as that lasts."""
        while True:
            self.check_open()
            try:
                return dict(operations.checked(await self._follows.add(present(runs=specs, after=after))))
            except RedisUnavailable:
                if not self.store.has_answered:
                    raise
                await asyncio.sleep(0.2)

    async def write(self, operation: str, request: object, patience: float | None = None) -> Any:
        self.check_open()
        self.store.expects_ledger = True  # a planner may start a moment before the pool's first worker does
        return await self.store.run(operation, request, patience=patience)

    @contextmanager
    def bell(self, topic: str) -> Iterator[Bell]:
        """It rings only after an operation has named this link as a listener: see bells.lua."""
        self.check_open()
        self._reader = self._reader or asyncio.create_task(self._read())
        bell, bells = Bell(), self._bells.setdefault(topic, set())
        bells.add(bell)
        try:
            yield bell
        finally:
            bells.remove(bell)
            if not bells:
                del self._bells[topic]

    def check_open(self) -> None:
        if self._closed:
            raise PoolError("The client is closed.")

    async def close(self) -> None:
        self._closed = True
        while self._reader and self._reader.cancel():  # asking a sentinel can swallow a cancel
            await asyncio.wait([self._reader], timeout=0.1)
        for batcher in (self._sends, self._drives, self._follows):
            await batcher.close()
        self._ring(*self._bells)

    async def _follow(self, asked: list[Json]) -> list[Json]:
        return list(await self.write("follow", {"listener": self.name, "asked": asked}))

    def _ring(self, *topics: str) -> None:
        for topic in topics:
            for bell in self._bells.get(topic, ()):
                bell.set()

    async def _read(self) -> None:
        key, breaks = self.store.key(f"bells:{self.name}"), self.store.breaks
        while True:
            with suppress(PoolError):
                while breaks == self.store.breaks:
                    rung = await self.store.command("BLMPOP", _BLOCK_SECONDS, 1, key, "LEFT", "COUNT", 1000, patience=0)
                    self._ring(*(topic.decode() for topic in (rung[1] if rung else ())))
            breaks = self.store.breaks
            await asyncio.sleep(0.2)
            self._ring(*self._bells)  # some may have been lost on the way
