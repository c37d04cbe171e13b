"""Samples the pool, so that pages and scrapes cost Redis the same however many there are."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass

from planner_client.core.errors import PoolError
from planner_client.redis.store import Store

from ..ledger.admin import AdminLedger
from ..ledger.checkup import Finding, check_server
from ..ledger.snapshot import PoolStatus
from ..ledger.vitals import Vitals, read_vitals
from ..operations.operator import Operator
from ..operations.reports import AuditStatus
from .trends import Trends

_log = logging.getLogger(__name__)

_SAMPLE_SECONDS = 2
_CHECK_SECONDS = 10
_FRESH_SECONDS = 0.5


@dataclass(frozen=True)
class PoolReading:
    status: PoolStatus
    vitals: Vitals

    def demand(self) -> dict[str, tuple[int, int]]:
        """For each queue: the actions that run, and those that could start now if there were slots."""
        queues: dict[str, tuple[int, int]] = {}
        for tool in self.status.tools:
            running, startable = queues.get(tool.queue, (0, 0))
            queues[tool.queue] = running + tool.counts["running"] - tool.deferred, startable + tool.startable
        return queues


class Watch:
    """`store` should have no patience: a monitor reports an outage, and does not ride it out."""

    def __init__(self, store: Store, operator: Operator) -> None:
        self.store, self._operator = store, operator
        self.trends = Trends()
        self.latest: PoolReading | None = None
        self.audit: AuditStatus | None = None
        """None while there is no audit, or it does not answer."""
        self.has_checked = False
        self.findings: list[Finding] = []
        self._asking: asyncio.Task[PoolReading] | None = None
        self._asked_at = 0.0

    async def read(self) -> PoolReading:
        """Callers that come close together share one answer, or one error."""
        if self._asking is None or (self._asking.done() and time.monotonic() - self._asked_at > _FRESH_SECONDS):
            self._asking, self._asked_at = asyncio.create_task(self._ask()), time.monotonic()
        return await asyncio.shield(self._asking)

    def forget(self) -> None:
        """After a change, which the next page must show."""
        self._asking = None

    async def run(self) -> None:
        await asyncio.gather(self._sample(), self._check())

    async def _ask(self) -> PoolReading:
        self.latest = PoolReading(await AdminLedger(self.store).status(), await read_vitals(self.store))
        return self.latest

    async def _sample(self) -> None:
        is_out = False
        while True:
            try:
                self.trends.add((await self.read()).status)
                is_out = False
            except PoolError as error:
                if not is_out:
                    _log.warning("%s", error)
                is_out = True
            await asyncio.sleep(_SAMPLE_SECONDS)

    async def _check(self) -> None:
        """Apart from the samples, because a database that hangs must not stop those."""
        while True:
            self.findings, audit = await check_server(self.store), None
            with suppress(PoolError):
                audit = await self._operator.audit_status()
            self.audit, self.has_checked = audit, True
            await asyncio.sleep(_CHECK_SECONDS if audit and audit.recorder_alive else _SAMPLE_SECONDS)
