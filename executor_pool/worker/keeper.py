"""Upkeep: renews a worker's leases and fires the ledger's timers.

It has a thread and a connection of its own, so neither a tool that blocks its loop nor Celery's
shutdown, which stops Celery's timers, costs a lease.
"""

import asyncio
import logging
import time
from typing import Any, Protocol

from planner_client.core.errors import PoolError

from ..ledger.work import Upkeep, WorkLedger

_log = logging.getLogger(__name__)


class LeaseHolder(Protocol):
    @property
    def leaving(self) -> bool: ...

    def leases(self) -> tuple[list[str], list[str]]:
        """The leases to renew, and those whose process has died."""

    def info(self) -> dict[str, Any]: ...

    def after_upkeep(self, upkeep: Upkeep, abandoned: list[str]) -> None: ...


class Keeper:
    def __init__(self, ledger: WorkLedger, worker: LeaseHolder, lease_seconds: float) -> None:
        self._ledger, self._worker = ledger, worker
        self._interval = min(0.5, lease_seconds / 5)
        self._loop = asyncio.get_running_loop()
        self._alarm = asyncio.Event()
        self._next_at = 0.0

    def due_in(self, seconds: float) -> None:
        """Brings the next round forward. Any thread may call it."""
        if seconds < self._interval and time.monotonic() + seconds < self._next_at:
            self._loop.call_soon_threadsafe(self._bring_forward, time.monotonic() + seconds)

    async def run(self) -> None:
        trouble = None
        while True:
            self._next_at = time.monotonic() + self._interval
            try:
                await self.round()
            except PoolError as error:
                if trouble is None:
                    _log.warning("%s Running calls go on, and this worker keeps trying.", error)
                trouble = error
                self._bring_forward(time.monotonic() + 0.1)
            except Exception:
                _log.exception("Upkeep failed, and will be tried again.")
            else:
                if trouble is not None:
                    _log.warning("Redis answers again.")
                trouble = None
            while (left := self._next_at - time.monotonic()) > 0:
                self._alarm.clear()
                timer = self._loop.call_later(left, self._alarm.set)
                await self._alarm.wait()
                timer.cancel()

    async def round(self) -> None:
        worker = self._worker
        leases, abandoned = worker.leases()
        upkeep = await self._ledger.upkeep(leases, worker.info(), abandoned=abandoned, leaving=worker.leaving)
        self._bring_forward(time.monotonic() + upkeep.due_in)
        worker.after_upkeep(upkeep, abandoned)

    def _bring_forward(self, at: float) -> None:
        if at < self._next_at:
            self._next_at = at
            self._alarm.set()
