"""The ledger's operations for a worker that runs a program. See lua/features/programs.lua."""

from planner_client.core import codec
from planner_client.redis.store import Store

from ..tools.programs import Step, Write


async def read_snapshot(store: Store, action_id: str) -> str | None:
    snapshot: str | None = (await store.run("read_program", {"id": action_id})).get("snapshot")
    return snapshot


async def read_steps(store: Store, action_id: str, after: int) -> list[Step]:
    """A page of the steps that follow the first `after`."""
    steps: list[Step] = (await store.run("read_program", {"id": action_id, "after": after}))["steps"]
    return steps


async def record_step(store: Store, action_id: str, lease: str, number: int, step: Step, read: dict[str, int]) -> bool:
    """False if this attempt may not go on. `read` has the calls whose outputs the step used, with when they ended."""
    request = {"id": action_id, "lease": lease, "number": number, "step": codec.dumps(step), "read": read}
    return "stale" not in await store.run("record_step", request)


async def halt(store: Store, action_id: str, lease: str) -> list[Write]:
    """Cancels the program's calls that have not started. Returns all its writes, oldest first."""
    request, writes = {"id": action_id, "lease": lease}, list[Write]()
    while True:
        page = await store.run("halt_program", request)
        writes += page["writes"]
        if "before" not in page:
            return writes[::-1]
        request["before"] = page["before"]
