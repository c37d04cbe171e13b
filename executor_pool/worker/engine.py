"""Claims actions and runs them, on the one event loop that a worker process has for its tools."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

from planner_client.protocol.batcher import MOST_ITEMS, Batcher
from planner_client.protocol.errors import PoolError

from ..ledger.work import Membership, WorkLedger
from . import logs
from .attempt import Attempt
from .tracing import traced

_log = logging.getLogger(__name__)

_UNGUARDED = nullcontext()


class StartAllowance:
    """How long after its claim a rate-limited action may still start.

    The ledger keeps that time free in the limit. So it is short, and grows only while this worker
    is seen to need more: under load, or far from Redis.
    """

    _LEAST, _MOST = 0.02, 5.0

    def __init__(self) -> None:
        self._needed = 0.0

    def next(self) -> float:
        allowance = min(self._MOST, max(self._LEAST, self._needed))
        self._needed = 0.5 * allowance
        return allowance

    def saw(self, delay: float) -> None:
        self._needed = max(self._needed, 2 * delay)


@dataclass(slots=True)
class Claim:
    lease: str
    asked_at: float
    """On our own clock, and before the request left, so its age is never underestimated."""
    lease_seconds: float
    allowed: float
    margin_ms: int
    """For the way from a start to the provider."""
    allowance: StartAllowance
    done: asyncio.Future[None]
    unreported: int = 0

    def is_fresh(self, *, rate_limited: bool) -> bool:
        age = time.monotonic() - self.asked_at
        if age > self.lease_seconds / 2:
            return False
        self.allowance.saw(age)
        return not rate_limited or age <= self.allowed

    def is_overdue(self) -> bool:
        return time.monotonic() - self.asked_at > self.allowed


def _nothing(*_: object) -> None:
    pass


@dataclass(kw_only=True)
class Hooks:
    """How an engine fits into the process around it."""

    on_due: Callable[[float], object] = _nothing
    """The ledger's next timer falls due in this many seconds."""
    on_room: Callable[[], object] = _nothing
    """A slot has come free."""
    on_broken: Callable[[], object] = _nothing
    """The lifespan has ended while tools were still being served."""
    prepare_thread: Callable[[], object] = _nothing
    guard: Callable[[Attempt], AbstractContextManager[object]] = lambda attempt: _UNGUARDED
    """Is entered around each attempt."""


class Engine:
    """Made on its loop. Apart from `free` and `attempts`, it is used only from there."""

    def __init__(self, ledger: WorkLedger, member: Membership, slots: int, hooks: Hooks) -> None:
        self.loop = asyncio.get_running_loop()
        self.tools, self.middleware, self.guard = member.tools, member.registry._middleware, hooks.guard
        self.registered = member.registry._tools
        self.threads = ThreadPoolExecutor(slots, "tool", hooks.prepare_thread)
        self.state: Any = None
        self.free = slots
        self.attempts: dict[Attempt, None] = {}
        self._ledger, self._member, self._hooks = ledger, member, hooks
        self._reports = Batcher(self._finish)
        self._allowance = StartAllowance()
        self._lingering: set[Attempt] = set()
        self._abandoned = False

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        logs.install()
        async with self._member.registry._open() as self.state:
            self.guard = traced(self._hooks.guard)  # after the lifespan, which may set up tracing
            try:
                yield
            finally:
                self.threads.shutdown(wait=False)

    async def work(self, lease: str, on_claimed: Callable[[], object] = _nothing, *, take: bool = True) -> int:
        """Claims what fits in the free slots and runs it. Returns how many that was, once all are reported.

        A claim for no slots passes the wake-up on to another worker.
        """
        settings = self._member.settings
        slots = min(self.free, MOST_ITEMS) if take else 0
        allowed, margin_ms, done = self._allowance.next(), settings.rate_margin_ms, self.loop.create_future()
        claim = Claim(lease, time.monotonic(), settings.lease_seconds, allowed, margin_ms, self._allowance, done)
        claimed: list[dict[str, Any]] = []
        self.free -= slots
        try:
            claimed, due_in = await self._ledger.claim(lease, slots, math.ceil(allowed * 1000) + margin_ms)
            self._start(claim, claimed)
        finally:
            self.free += slots - len(claimed)
            on_claimed()
        self._hooks.on_due(due_in)
        if claimed:
            await claim.done
        return len(claimed)

    def _start(self, claim: Claim, claimed: list[dict[str, Any]]) -> None:
        attempts = [Attempt(self, claim, item) for item in claimed]
        claim.unreported = len(attempts)
        self.attempts.update(dict.fromkeys(attempts))
        if self._abandoned:
            self.stop_all("shutdown")
        # Runs after each has taken its first step. One that has ended by then needs no timer.
        self.loop.call_soon(self._set_timers, attempts)

    @staticmethod
    def _set_timers(attempts: list[Attempt]) -> None:
        for attempt in attempts:
            attempt.set_timer()

    def stop(self, stops: dict[str, str], lost: list[str]) -> None:
        """Stops what was cancelled, and the repeatable calls whose lease has gone to another worker."""
        for attempt in self.attempts:
            if stops.get(attempt.id) == attempt.claim.lease:
                attempt.stop("cancelled")
            elif attempt.claim.lease in lost and not attempt.is_write:
                attempt.stop("lost")

    def stop_all(self, why: str) -> None:
        for attempt in list(self.attempts):
            attempt.stop(why)

    def abandon(self) -> None:
        """Stops everything, and no longer waits for code that will not stop."""
        self._abandoned = True
        for attempt in list(self._lingering):
            self._lingering.remove(attempt)
            self._reported(attempt.claim, None)
        self.stop_all("shutdown")

    def send(self, report: dict[str, Any]) -> asyncio.Future[None]:
        return self._reports.add(report, len(report.get("output", "")))

    def lingers(self, attempt: Attempt, report: dict[str, Any]) -> None:
        sent = self.send({**report, "lingering": True})
        if self._abandoned:
            sent.add_done_callback(partial(self._reported, attempt.claim))
        else:
            self._lingering.add(attempt)

    def ended(self, attempt: Attempt, report: dict[str, Any]) -> None:
        del self.attempts[attempt]
        sent = self.send(report)
        if attempt in self._lingering or not attempt.lingered:
            self._lingering.discard(attempt)
            sent.add_done_callback(partial(self._reported, attempt.claim))
        self.free += 1
        self._hooks.on_room()

    def _reported(self, claim: Claim, _: object) -> None:
        claim.unreported -= 1
        if not claim.unreported and not claim.done.done():
            claim.done.set_result(None)

    async def _finish(self, reports: list[dict[str, Any]]) -> list[None]:
        """An outcome is held on to for as long as Redis will not take it; its lease is renewed meanwhile."""
        while True:
            try:
                self._hooks.on_due(await self._ledger.finish(reports))
            except PoolError as error:
                _log.error("Could not report %d outcomes, and will try again: %s", len(reports), error)
                await asyncio.sleep(1)
            else:
                return [None] * len(reports)
