"""The body of a wake-up task on a node with threads. It stays for as long as there is work.

A Celery message costs more than all the rest of a call. So while the task lasts, it takes the
following wake-ups from the queue itself, and Celery's consumer takes none.
"""

import asyncio
from collections.abc import Callable

from planner_client.core.errors import PoolError

from .engine import Engine

_LISTEN_SECONDS = 0.5  # also how long an idle task stays, and so the longest that it holds up a shutdown


class Intake:
    def __init__(self, engine: Engine, is_leaving: Callable[[], bool]) -> None:
        self._engine, self._is_leaving = engine, is_leaving
        self._listeners: dict[bool, asyncio.Task[None]] = {}
        """By whether they listen for the spare slots only."""
        self._served: asyncio.Future[None] | None = None
        self._is_idle = False
        engine.on_quiet, engine.keeps_claiming = self._go_on, lambda: bool(self._served) and not is_leaving()

    async def serve(self) -> None:
        self._claim()
        self._served = self._served or self._engine.loop.create_future()
        await self._served

    def _claim(self) -> None:
        self._is_idle = False
        self._engine.claim(take=not self._is_leaving())

    def _go_on(self) -> None:
        engine = self._engine
        if not self._served or engine.is_sending:
            return
        if not engine.claims and (self._is_idle or self._is_leaving()):
            if not self._listeners:
                self._served.set_result(None)
                self._served = None
        elif engine.occupancy.free > 0 and not self._is_leaving():
            spare = engine.occupancy.is_crowded()
            if spare not in self._listeners:
                self._listeners[spare] = engine.loop.create_task(self._listen(spare))

    async def _listen(self, spare: bool) -> None:
        try:
            is_woken = await self._engine.ledger.wait_for_wake_up(_LISTEN_SECONDS, spare=spare)
        except PoolError:  # upkeep reports it, and repairs a queue that holds junk
            is_woken = False
            await asyncio.sleep(_LISTEN_SECONDS)
        del self._listeners[spare]
        if is_woken or (spare and self._engine.attempts):
            self._claim()
        else:
            self._is_idle = not self._engine.claims
            self._go_on()
