"""What must hold once Redis has gone back to an old copy: nothing that the audit knows of happens again."""

import asyncio
from pathlib import Path

from . import records, waits
from .checker import Evidence
from .planner import arguments_of
from .systems import PoolCaller
from .workload import PLANNERS, RUNS, WRITES, Call

_AT_ONCE = 64
_SECONDS_TO_SHOW = 2  # for whatever the copy had queued or scheduled to start


async def check(url: str, folder: Path, evidence: Evidence, restored_at: float) -> dict[str, list[str]]:
    """Sends every keyed write that had succeeded again, and returns the cases by the name of their count."""
    succeeded = {line["call"] for line in evidence.planners if line["is"] == "result" and line["status"] == "succeeded"}
    keyed = [call for call in evidence.calls if call.tool in WRITES and call.tool not in (*RUNS, "notify")]
    callers, room = [PoolCaller(url, number) for number in range(PLANNERS)], asyncio.Semaphore(_AT_ONCE)
    wrong = []

    async def send_again(call: Call) -> None:
        async with room:
            handle = await callers[call.planner].submit(call, arguments_of(call, call.job))
            if not (await handle.state()).status.ended:
                await asyncio.sleep(_SECONDS_TO_SHOW)  # a worker may have to judge it
            if (state := await handle.state()).status not in ("succeeded", "rejected"):
                wrong.append(f"{call.job} had succeeded, and was {state.status} when it was sent after the restore")

    try:
        await asyncio.gather(*(send_again(call) for call in keyed if call.number in succeeded))
        await asyncio.sleep(_SECONDS_TO_SHOW)
    finally:
        for caller in callers:
            await caller.close([])
    effects = [
        line for line in records.read(folder / "provider.jsonl") if line["is"] == "start" and line["took_effect"]
    ]
    before = {effect["job"] for effect in effects if effect["at"] < restored_at}
    repeated = [
        f"{effect['job']} took effect again after the restore"
        for effect in effects
        if effect["at"] >= restored_at and effect["job"] in before and effect["tool"] in WRITES
    ]
    ticks = set(waits.repeated_ticks(records.read(records.ticks(folder)))) - set(waits.repeated_ticks(evidence.ticks))
    return {"repeated writes": [*repeated, *ticks], "wrong or missing results": wrong}
