"""The ledger as a monitor uses it."""

from dataclasses import dataclass

from planner_client.redis.store import Store

from .checkup import memory_bound, server_info


@dataclass(frozen=True)
class Vitals:
    failed: int
    unknown: int
    """Kept in Redis, and neither replayed nor resolved."""
    open: int
    max_open: int
    approval_seconds: float
    """How long the oldest request for approval has waited."""
    memory_used: int | None
    memory_limit: int | None
    """Bytes; None where Redis does not tell."""


async def read_vitals(store: Store) -> Vitals:
    counts, memory = await store.run("vitals", {}), await server_info(store, "memory")
    used, limit = int(memory.get("used_memory", 0)) or None, memory_bound(memory) or None
    return Vitals(**counts, memory_used=used, memory_limit=limit)


async def note_command(store: Store, command: str, name: str, signature: dict[str, str]) -> None:
    await store.run("note", {"command": command, "name": name, **signature})
