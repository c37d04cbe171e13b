"""The ledger's clock and timers, for those that control time: `executor_pool.testing` and the chaos run."""

from planner_client.redis.store import Store

_WAITS = (b"backoff ", b"gate ", b"tool ")  # the timers of backoffs, limits and breakers; not those that expire things
_OF_LIVE_PROCESSES = ("results:", "listeners:", "group:", "release", "worker", "members:", "recorder")
_SHORTEN_LIVES = """
for i = 2, #ARGV do
  local left = redis.call('PTTL', ARGV[i])
  if left >= 0 then redis.call('PEXPIRE', ARGV[i], string.format('%d', left - ARGV[1])) end
end
"""


async def set_clock(store: Store, ms: int) -> None:
    await store.command("HSET", store.key("meta"), "clock", ms)


async def age_keys(store: Store, ms: int) -> None:
    """Redis expires keys by its own clock, so this takes time that the ledger's has skipped off their lives."""
    found = await store.command("KEYS", store.key("*")) if ms else ()
    if keys := [key for key in found if not store.name_of(key).startswith(_OF_LIVE_PROCESSES)]:
        await store.command("EVAL", _SHORTEN_LIVES, 0, ms, *keys)


async def next_timer(store: Store) -> float | None:
    """When the next timer of any kind falls due, if a call waits for that one or a later one."""
    flat = await store.command("ZRANGE", store.key("due"), 0, -1, "WITHSCORES")
    return float(flat[1]) if any(timer.startswith(_WAITS) for timer in flat[::2]) else None
