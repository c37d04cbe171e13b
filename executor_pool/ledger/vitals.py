"""The ledger as a monitor uses it."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from planner_client.protocol.errors import PoolError
from planner_client.protocol.scripts import Script
from planner_client.protocol.store import Store

_VITALS, _NOTE = (Script(name, Path(__file__).parent / "lua") for name in ("vitals", "note"))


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
    """Bytes; None where Redis has no limit, or does not tell."""


async def read_vitals(store: Store) -> Vitals:
    counts, memory = await store.run(_VITALS, {}), {}
    with suppress(PoolError):  # managed servers may refuse INFO
        lines = (await store.command("INFO", "memory")).decode().splitlines()
        memory = dict(line.split(":", 1) for line in lines if ":" in line)
    used, limit = (int(memory.get(name, 0)) or None for name in ("used_memory", "maxmemory"))
    return Vitals(**counts, memory_used=used, memory_limit=limit)


async def note_command(store: Store, command: str, name: str, signature: dict[str, str]) -> None:
    await store.run(_NOTE, {"command": command, "name": name, **signature})
