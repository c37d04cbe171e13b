"""Comparing the ledger with its audit, when Redis has restarted, was replaced, or has yet to hear of the audit."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from planner_client.core.errors import PoolError
from planner_client.redis.store import Store

from ..audit.database import Database
from ..audit.standing import AuditIdentity, StandingData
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
    renewing = asyncio.create_task(_keep_renewing(ledger))
    try:
        await _compare(ledger, database, in_thread)
    except Exception:
        with suppress(PoolError):
            await ledger.abandon()
        raise
    finally:
        renewing.cancel()
    return True


async def _keep_renewing(ledger: HaltedLedger) -> None:
    while True:
        await asyncio.sleep(_RENEW_SECONDS)
        with suppress(PoolError):  # the comparison itself finds out
            await ledger.renew()


async def _compare(ledger: HaltedLedger, database: Database, in_thread: Callable[..., Awaitable[Any]]) -> None:
    store, link = ledger.store, ledger.link
    follower, standing = Follower(store, database, in_thread), StandingData(database, store.address.namespace)
    cursor, identity = await follower.cursor(), await in_thread(standing.identity)
    joint = await follower.joint(cursor)
    if link.saved is None and identity.saved and joint > cursor.mark:  # emptied, and its journal has moved on since
        joint = 0
    has_lost, restorer = joint < cursor.mark, Restorer(ledger, database, in_thread)
    await Archiver(store, database).adopt()  # before an action's end makes an old copy of its run look recent
    if has_lost:  # before the rest, since ending an action changes what has been spent
        await restorer.restore_actions(joint, cursor.at)
    if identity.saved > (link.saved or 0):
        await restorer.restore_standing(link.saved or 0, was_emptied=link.saved is None and joint == 0)
    if has_lost:
        await restorer.report(await follower.time_of(joint), cursor.at / 1000)
    if joint != cursor.mark:  # the gap goes on record last: after it, nothing would show the loss
        await follower.follow(cursor, ledger.renew)
        await follower.update_budgets()
    is_new = link.saved is None or link.id != identity.id or link.saved > identity.saved
    if is_new and link.saved is not None:
        await in_thread(standing.clear)
    entry_id = (await follower.cursor()).entry_id
    await ledger.finish(identity.id, database.location.shown, entry_id, identity.saved, is_new=is_new)
