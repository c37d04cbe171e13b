"""Whether a failover could lose what the pool has accepted."""

import logging

from planner_client.redis.address import Address

_log = logging.getLogger(__name__)


def exposure(online: int | None, needed: int, *, expects_replica: bool) -> tuple[str, str] | None:
    """What is wrong and its remedy. `online` is None where Redis does not tell."""
    risk = "so the pool runs unprotected: a failover may lose calls or repeat writes."
    if online is not None and online < needed:
        message = (
            f"Redis has {online} of the {needed} replicas that EXECUTOR_POOL_REPLICAS asks for, so nothing starts."
        )
        return message, "Bring a replica back, or lower the setting."
    if needed or not (online or expects_replica):
        return None
    if online is None:
        return f"Redis does not tell whether it has replicas, {risk}", "Allow +info, or set EXECUTOR_POOL_REPLICAS."
    if online:
        return f"EXECUTOR_POOL_REPLICAS is 0, {risk}", "Unset it to wait for a replica."
    return f"Redis has no replica in step, {risk}", "It is protected again once a replica has caught up."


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
