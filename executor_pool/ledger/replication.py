"""Whether a failover could lose what the pool has accepted."""

import logging

from planner_client.redis.address import Address
from planner_client.redis.store import Store

_log = logging.getLogger(__name__)


def exposure(online: int | None, needed: int, *, expects_replica: bool) -> tuple[str, str] | None:
    """What is wrong and its remedy. `online` is None where Redis does not tell."""
    risk = "so the pool runs unprotected: a failover may lose calls or repeat writes."
    if online is not None and online < needed:
        message = f"Redis has {online} of the {needed} replicas that the pool waits for, so no write starts."
        remedy = "run `executor-pool forget-replicas`, or lower EXECUTOR_POOL_REPLICAS if that is set"
        return message, f"Bring a replica back. If this server is still the master and may go on without, {remedy}."
    if needed or not (online or expects_replica):
        return None
    if online is None:
        return f"Redis does not tell whether it has replicas, {risk}", "Allow +info, or set EXECUTOR_POOL_REPLICAS."
    if online:
        return f"EXECUTOR_POOL_REPLICAS is 0, {risk}", "Unset it to wait for a replica."
    return f"Redis has no replica in step, {risk}", "It is protected again once a replica has caught up."


async def forget_replicas(store: Store, signature: dict[str, str]) -> bool:
    """Lets a master that has lost its replicas take writes again. False if it was not held back for that."""
    return bool((await store.run("forget_replicas", signature))["done"])


class Replication:
    """Logs when a pool loses its protection, and when it gains it."""

    def __init__(self) -> None:
        self._trouble: tuple[str, str] | None = None
        self._has_had_replica = False

    def log_change(self, online: int | None, needed: int, address: Address) -> None:
        self._has_had_replica |= bool(online)
        trouble = exposure(online, needed, expects_replica=self._has_had_replica or bool(address.sentinels()))
        if trouble != self._trouble:
            _log.warning(
                "%s", " ".join(trouble or ["A replica is in step, so the pool is protected against a failover."])
            )
        self._trouble = trouble
