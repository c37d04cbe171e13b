"""Keeps a worker from starting on a Redis that would lose what it is given."""

import logging

from planner_client.core.errors import ConfigError
from planner_client.redis.store import Store

from ..settings import Settings
from .checkup import check_keeping

_log = logging.getLogger(__name__)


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
