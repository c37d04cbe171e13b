"""What all of a client's loops share: batches of requests to the ledger, and the renewal of their leases."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any, cast

from ._inbox import Bell, Inbox
from .core.batcher import Batcher
from .core.errors import PoolError, PoolFull, RedisUnavailable
from .core.wire import Heard, RunSpec
from .judging.catalog import Catalog, ToolSpec
from .ledger import loops
from .ledger.operations import RunAway, checked, once_back
from .redis.store import Store

_LONGEST_BETWEEN_RENEWALS = 1.0
_LEASES_TO_A_REQUEST = 1000
_SECONDS_FOR_A_RETURN = 2.0

Hearing = Callable[[str | None], Heard]
"""Gives a message as rules get to know of it, under the pool's salt if that is known."""


class Link:
    """Carries the requests of a client's runs to the ledger, and keeps their leases renewed."""

    def __init__(self, store: Store, inbox: Inbox) -> None:
        self.store, self.name, self._inbox = store, inbox.name, inbox
        self._sends, self._drives = Batcher(partial(loops.send, store)), Batcher(partial(loops.drive, store))
        self._follows = Batcher(partial(loops.follow, store, self.name))
        self._leases: dict[int, set[str]] = {}
        """By their length in milliseconds. Each length has one of `_renewers`."""
        self._renewers: set[asyncio.Task[None]] = set()
        self._salt: str | None = None
        """The pool's, once its ledger has asked for the words of a message."""
        self._closed = False
        self.offers: dict[str, tuple[list[ToolSpec], Catalog]] = {}
        """By `DriverView.rights`: the tools that a run is offered, and the catalog that they are from."""
        self.published: set[tuple[str, str]] = set()
        """The names and figures of the models' limits that the ledger has had from this client."""

    async def send(self, request: loops.SendRequest, hearing: Hearing) -> loops.Sent:
        """Stores a message for a run. If the run is slow to come back from the audit, the message waits for it."""
        self.check_open()

        async def add(heard: Heard) -> Any:
            whole: loops.SendRequest = {**request, "heard": heard}
            size = 2 * len(request["message"]) + len(heard.get("words", ""))
            try:
                return await once_back(partial(self._sends.add, whole, size), _SECONDS_FOR_A_RETURN)
            except RunAway:
                return await self._sends.add({**whole, "may_wait": True}, size)

        reply = await self._with_words(hearing, add)
        if reply.get("full"):
            raise PoolFull("Redis has used 80% of its maxmemory, so the message was not stored. Send it again later.")
        return cast(loops.Sent, checked(reply))

    async def hear(self, specs: list[RunSpec], hearing: Hearing) -> None:
        """Adds a user's message to the run's past, and to no loop."""
        self.check_open()
        await self._with_words(
            hearing, lambda heard: once_back(partial(loops.hear, self.store, specs, heard), self.store.patience)
        )

    async def _with_words(self, hearing: Hearing, ask: Callable[[Heard], Awaitable[Any]]) -> Any:
        """Makes a request about a message, and again with its words' digests if the ledger's rules need those."""
        while "salt" in (reply := await ask(hearing(self._salt))):
            self._salt = reply["salt"]
        return reply

    async def drive(self, request: loops.DriveRequest, size: int = 0) -> Any:
        self.check_open()

        async def send() -> Any:
            if "take" in request:  # alone, since a full Redis refuses the whole batch
                return (await loops.drive(self.store, [request]))[0]
            return await self._drives.add(request, size)

        return await once_back(send, self.store.patience)

    async def follow(self, specs: list[RunSpec], after: str | None = None) -> loops.Followed:
        """A run's events after a cursor, or else its loop. It rides out an outage for as long as that lasts."""
        request = loops.FollowRequest(runs=specs, after=after) if after else loops.FollowRequest(runs=specs)
        while True:
            self.check_open()
            try:
                return cast(loops.Followed, await once_back(partial(self._follows.add, request), _SECONDS_FOR_A_RETURN))
            except RedisUnavailable:
                if not self.store.has_answered:
                    raise
                await asyncio.sleep(0.2)

    def bell(self, topic: str) -> AbstractContextManager[Bell]:
        """It rings at each notice that the ledger sends this client under the topic: see results.lua."""
        self.check_open()
        return self._inbox.bell(topic)

    @contextmanager
    def leased(self, lease: str, lease_ms: int) -> Iterator[Bell]:
        """Keeps a lease renewed. The bell rings when the ledger has news for its holder, or has reaped it."""
        with self.bell(f"lease {lease}") as bell:
            if lease_ms not in self._leases:
                self._leases[lease_ms] = set()
                self._renewers.add(renewer := asyncio.create_task(self._renew(lease_ms)))
                renewer.add_done_callback(self._renewers.discard)
            (leases := self._leases[lease_ms]).add(lease)
            try:
                yield bell
            finally:
                leases.discard(lease)

    def check_open(self) -> None:
        if self._closed:
            raise PoolError("The client is closed.")

    async def close(self) -> None:
        self._closed = True
        while running := [task for task in self._renewers if task.cancel()]:  # asking a sentinel can swallow a cancel
            await asyncio.wait(running, timeout=0.1)
        for batcher in (self._sends, self._drives, self._follows):
            await batcher.close()

    async def _renew(self, lease_ms: int) -> None:
        while True:
            await asyncio.sleep(min(lease_ms / 4000, _LONGEST_BETWEEN_RENEWALS))
            if not (leases := list(self._leases[lease_ms])):
                del self._leases[lease_ms]
                return
            with suppress(PoolError):  # no step can be saved meanwhile, and each save shows its lease
                for start in range(0, len(leases), _LEASES_TO_A_REQUEST):
                    for lease in await loops.renew(self.store, leases[start : start + _LEASES_TO_A_REQUEST], lease_ms):
                        self._inbox.ring(f"lease {lease}")
