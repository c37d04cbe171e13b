"""Serves the tools of a mounted server that had never answered when the worker started."""

import asyncio
import logging
from collections.abc import Callable

from planner_client.core.errors import ConfigError, PoolError

from ..ledger.work import Membership, WorkLedger
from ..tools.tool import Tool

_log = logging.getLogger(__name__)

_LOOK_SECONDS = 1


async def serve_when_listed(
    member: Membership, ledger: WorkLedger, select: Callable[[], dict[str, Tool]], on_published: Callable[[], object]
) -> None:
    """Waits for each such server. `select` checks the registry, and gives those of its tools that are this node's."""

    async def await_one(add_if_up: Callable[[], bool]) -> None:
        try:
            while not await asyncio.to_thread(add_if_up):
                await asyncio.sleep(_LOOK_SECONDS)
            tools = select()
        except ConfigError as error:
            return _log.error("%s Its tools are not served.", error)
        added = [name for name in tools if name not in member.tools]
        member.extend(tools)
        while not await _is_published(ledger):
            await asyncio.sleep(_LOOK_SECONDS)
        if added:
            _log.info("Also serving: %s", ", ".join(added))
        on_published()

    await asyncio.gather(*map(await_one, member.registry.listings.awaited))


async def _is_published(ledger: WorkLedger) -> bool:
    try:
        await ledger.publish()
    except PoolError as error:
        _log.warning("The new tools are not published yet: %s", error)
        return False
    return True
