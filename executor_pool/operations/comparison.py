"""Comparing the ledger with its audit, when Redis has restarted, was replaced or torn, or has yet to hear of it."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing, suppress
from tempfile import TemporaryDirectory
from typing import Any

from planner_client.core.errors import PoolError
from planner_client.redis.store import Store

from ..audit.database import Database
from ..audit.location import Location
from ..audit.standing import AuditIdentity, StandingData
from ..audit.writer import Cursor
from ..ledger.audit_link import HaltedLedger
from .archiver import Archiver
from .following import Follower
from .restorer import Restorer

_RENEW_SECONDS = 2


async def compare(
    store: Store, database: Database, identity: AuditIdentity, in_thread: Callable[..., Awaitable[Any]], *, again: bool
) -> bool:
    """Restores what Redis has lost, and lets the ledger go on with this audit. False if somebody else is at it."""
    ledger = HaltedLedger(store)
    if not await ledger.begin(identity.id, again=again):
        return False
    async with _held(ledger):
        await _compare(ledger, database, in_thread)
    return True


async def mend_without_audit(store: Store) -> None:
    """Mends a torn ledger, unless somebody else is at it. What is left of the journal stands in for an audit."""
    ledger = HaltedLedger(store)
    if not await ledger.begin(None):
        return
    async with _held(ledger):
        with TemporaryDirectory() as folder, closing(Database(Location.resolve(f"sqlite:///{folder}/db"))) as database:
            await asyncio.to_thread(database.migrate)
            cursor = await _record_all(ledger, Follower(store, database, asyncio.to_thread))
            restorer = Restorer(ledger, database, asyncio.to_thread)
            await restorer.mend_actions(cursor.at)
            await restorer.report(None, cursor.at / 1000 or time.time())


@asynccontextmanager
async def _held(ledger: HaltedLedger) -> AsyncIterator[None]:
    renewing = asyncio.create_task(_keep_renewing(ledger))
    try:
        yield
    except Exception:
        with suppress(PoolError):
            await ledger.abandon()
        raise
    finally:
        renewing.cancel()


async def _keep_renewing(ledger: HaltedLedger) -> None:
    while True:
        await asyncio.sleep(_RENEW_SECONDS)
        with suppress(PoolError):  # the comparison itself finds out
            await ledger.renew()


async def _compare(ledger: HaltedLedger, database: Database, in_thread: Callable[..., Awaitable[Any]]) -> None:
    store, link = ledger.store, ledger.link
    follower, standing = Follower(store, database, in_thread), StandingData(database, store.address.namespace)
    identity, restorer = await in_thread(standing.identity), Restorer(ledger, database, in_thread)
    await Archiver(store, database).adopt()  # before an action's end makes an old copy of its run look recent
    await (_mend if link.is_torn else _restore)(ledger, follower, restorer, identity)
    is_new = link.saved is None or link.id != identity.id or link.saved > identity.saved
    if is_new and link.saved is not None:
        await in_thread(standing.clear)
    entry_id = (await follower.cursor()).entry_id
    await ledger.finish(identity.id, database.location.shown, entry_id, identity.saved, is_new=is_new or link.is_torn)


async def _mend(ledger: HaltedLedger, follower: Follower, restorer: Restorer, identity: AuditIdentity) -> None:
    """For a ledger that may lack anything, of any age."""
    cursor = await _record_all(ledger, follower)
    await restorer.mend_actions(cursor.at)
    await restorer.restore_standing(0, was_emptied=True)
    await follower.update_budgets()
    await restorer.report(None, cursor.at / 1000)


async def _record_all(ledger: HaltedLedger, follower: Follower) -> Cursor:
    while True:
        headway = await follower.follow(await follower.cursor(), ledger.renew)
        if headway.reached >= headway.head:
            return await follower.cursor()


async def _restore(ledger: HaltedLedger, follower: Follower, restorer: Restorer, identity: AuditIdentity) -> None:
    """For a ledger that is whole, and may be of an earlier time."""
    link, cursor = ledger.link, await follower.cursor()
    joint = await follower.joint(cursor)
    if link.saved is None and identity.saved and joint > cursor.mark:  # emptied, and its journal has moved on since
        joint = 0
    has_lost = joint < cursor.mark
    if has_lost:  # before the rest, since ending an action changes what has been spent
        await restorer.restore_actions(joint, cursor.at)
    if identity.saved > (link.saved or 0):
        await restorer.restore_standing(link.saved or 0, was_emptied=link.saved is None and joint == 0)
    if has_lost:
        await restorer.report(await follower.time_of(joint), cursor.at / 1000)
    if joint != cursor.mark:  # the gap goes on record last: after it, nothing would show the loss
        await follower.follow(cursor, ledger.renew)
        await follower.update_budgets()
