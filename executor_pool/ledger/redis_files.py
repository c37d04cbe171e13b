"""Redis's own files, which keep what was deleted until they are written anew."""

import asyncio

from planner_client.core.errors import PoolError
from planner_client.redis.store import Store

from .checkup import read_info
from .shards import on_other_masters

_POLL_SECONDS = 0.02
_BUSY = ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress")


async def rewrite_files(store: Store) -> dict[str, str]:
    """Has Redis write its append-only file and its snapshot anew. Returns those that it could not, and why.

    All of a cluster's masters do so, since any of them may have had the pool's slot.
    """
    left = await _rewrite_both(store)
    for node, faults in (await on_other_masters(store, _rewrite_both)).items():
        found = faults if isinstance(faults, dict) else {"Redis's files": str(faults)}
        left |= {f"{files} on {node}": fault for files, fault in found.items()}
    return left


async def _rewrite_both(store: Store) -> dict[str, str]:
    try:
        state = await _when_idle(store)
    except PoolError as error:
        if await _has_no_files(store):
            return {}
        return {"Redis's files": f"{error} Have Redis rewrite its append-only file and its snapshot."}
    left = {}
    if state.get("aof_enabled") == "1" and (
        fault := await _rewrite(store, "BGREWRITEAOF", "aof_last_bgrewrite_status")
    ):
        left["Redis's append-only file"] = fault
    if await _has_snapshot(store, state) and (fault := await _rewrite(store, "BGSAVE", "rdb_last_bgsave_status")):
        left["Redis's snapshot"] = fault
    return left


async def _has_no_files(store: Store) -> bool:
    """True for fakeredis, which has no INFO and no folder. A real server without INFO names or hides its folder."""
    try:
        return not await store.command("CONFIG", "GET", "dir")
    except PoolError:
        return False


async def _has_snapshot(store: Store, state: dict[str, str]) -> bool:
    """One that was written since Redis started, or that it may have found at its start."""
    was_loaded = state.get("rdb_last_load_keys_loaded", "0") != "0"
    if state.get("rdb_saves", "0") != "0" or (was_loaded and state.get("aof_enabled") != "1"):
        return True
    try:
        return was_loaded and any((await store.command("CONFIG", "GET", "save"))[1:])
    except PoolError:
        return True


async def _rewrite(store: Store, command: str, status: str) -> str | None:
    """A rewrite that began earlier may hold what was erased, so only one that begins now counts."""
    while True:
        try:
            await store.command(command)
            break
        except PoolError as error:
            if not any(words in str(error) for words in ("in progress", "child process")):
                return f"{str(error).rstrip('.')}. Run {command} as a user who may."
            await _when_idle(store)
    return None if (await _when_idle(store)).get(status) == "ok" else f"{command} failed. See Redis's log."


async def _when_idle(store: Store) -> dict[str, str]:
    while True:
        state = read_info(await store.command("INFO", "persistence"))
        if all(state.get(name, "0") == "0" for name in _BUSY):
            return state
        await asyncio.sleep(_POLL_SECONDS)
