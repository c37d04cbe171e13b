"""A worker's part in comparing Redis with the audit, so that a pool comes back whichever of its parts starts first."""

import asyncio
import logging

from planner_client.core.errors import PoolError
from planner_client.redis.store import Store

from ..ledger.audit_link import AuditLink, expect_audit, expect_no_audit, read_link
from ..ledger.migration import migrate
from ..operations.trail import NoAudit, Trail
from ..settings import Settings

_log = logging.getLogger(__name__)

_PAUSE_SECONDS = 1.5  # a recorder, if there is one, is quicker


class HaltWatch:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._trail, self._is_required = store, Trail(store, settings.database_url), settings.require_audit
        self._is_halted, self._trouble = asyncio.Event(), ""

    async def look_for_audit(self) -> None:
        """Halts a new ledger if there may be an audit, since Redis may have been emptied."""
        if self._is_required or self._trail.may_exist:
            await migrate(self._store)
            await expect_audit(self._store)

    def note(self, is_halted: bool) -> None:
        """Takes what upkeep has heard."""
        if is_halted:
            self._is_halted.set()
        else:
            self._is_halted.clear()

    async def run(self) -> None:
        while await self._is_halted.wait():
            await asyncio.sleep(_PAUSE_SECONDS)
            try:
                await self.compare()
            except Exception:
                _log.exception("Comparing Redis with the audit failed, and will be tried again.")

    async def compare(self) -> None:
        """Does nothing unless the ledger is halted. If this worker cannot reach the audit, it logs why."""
        try:
            link = await read_link(self._store)
            if link.is_torn and link.is_detached:
                await self._mend()
            elif link.is_halted and not await self._try_to_compare():
                await self._go_on_without_audit(link)
            self._trouble = ""
        except PoolError as error:
            if str(error) != self._trouble:
                _log.warning("No call starts until Redis has been compared with the audit. %s", error)
            self._trouble = str(error)
        finally:
            self._trail.close()

    async def _go_on_without_audit(self, link: AuditLink) -> None:
        if self._is_required or (link.is_expected and not self._trail.may_exist):  # only one that found it can tell
            raise NoAudit("This worker has not found the audit. Start `executor-pool recorder`.")
        await expect_no_audit(self._store)
        if link.is_torn:
            await self._mend()

    async def _mend(self) -> None:
        from ..operations.comparison import mend_without_audit  # few workers ever need SQLAlchemy

        await mend_without_audit(self._store)

    async def _try_to_compare(self) -> bool:
        try:
            return await self._trail.compare()
        except NoAudit:
            return False
