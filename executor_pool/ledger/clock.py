"""The ledger's clock and timers, for `executor_pool.testing`, which controls time."""

from planner_client.redis.store import Store

_WAITS = (b"backoff ", b"gate ", b"tool ")  # the timers of backoffs, limits and breakers; not those that expire things
_OF_LIVE_PROCESSES = ("results:", "listeners:", "group:", "release", "worker", "members:")


async def set_clock(store: Store, ms: int) -> None:
    await store.command("HSET", store.key("meta"), "clock", ms)


async def age_keys(store: Store, ms: int) -> None:
    """Redis expires keys by its own clock, so this takes time that the ledger's has skipped off their lives."""
    for name in map(store.name_of, await store.command("KEYS", store.key("*")) if ms else ()):
        if not name.startswith(_OF_LIVE_PROCESSES) and (left := await store.command("PTTL", store.key(name))) >= 0:
            await store.command("PEXPIRE", store.key(name), left - ms, "XX")


async def next_timer(store: Store) -> float | None:
    """When the next timer of any kind falls due, if a call waits for that one or a later one."""
    flat = await store.command("ZRANGE", store.key("due"), 0, -1, "WITHSCORES")
    return float(flat[1]) if any(timer.startswith(_WAITS) for timer in flat[::2]) else None
