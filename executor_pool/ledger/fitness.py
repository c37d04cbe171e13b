"""Keeps a worker from starting on a Redis that would lose what it is given."""

import asyncio
import logging
from contextlib import suppress

from redis.exceptions import RedisError

from planner_client.core.errors import ConfigError, PoolError
from planner_client.redis import peers
from planner_client.redis.cluster import find_master, last_master
from planner_client.redis.store import Store

from ..settings import Settings
from .checkup import check_keeping

_log = logging.getLogger(__name__)

_LOOK_SECONDS = 1


async def check_redis(store: Store, settings: Settings) -> None:
    """Raises `ConfigError` for a Redis that would lose calls or keys, unless the settings allow that."""
    findings = await check_keeping(store)
    said = [f"{finding.message} {finding.remedy}" for finding in findings if finding.level != "ok"]
    if any(finding.level == "problem" for finding in findings) and not settings.allow_data_loss:
        raise ConfigError(
            f"Redis at {store.address.shown} is not safe for a pool. {' '.join(said)} "
            "To run on it all the same, where calls may be lost or repeated, set EXECUTOR_POOL_ALLOW_DATA_LOSS=true."
        )
    for warning in said:
        _log.warning("%s", warning)


async def check_each_new_master(store: Store, settings: Settings) -> None:
    """On a cluster, logs where the pool has gone and whether that is safe. Calls go on, as they have nowhere else.

    Meanwhile it keeps note of the other masters, so that only a failure during a move has the pool mended.
    """
    checked = last_master(store.address)
    while checked:
        await asyncio.sleep(_LOOK_SECONDS)
        with suppress(PoolError, RedisError, OSError):  # upkeep reports an outage
            if not await peers.refresh(store.command, store.address.prefix):
                await find_master(store.address)  # a move may have come and gone between two requests
        if (master := last_master(store.address)) == checked:
            continue
        try:
            await check_redis(store, settings)
        except ConfigError as error:
            _log.error("%s", error)
        except PoolError:
            continue
        _log.warning("The pool's slot is now on %s.", master)
        checked = master
