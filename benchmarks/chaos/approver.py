"""The person who decides on payments. They write down what they were shown, and then decide."""

import asyncio
import time
from contextlib import suppress

from executor_pool import Operator
from planner_client import PoolError

from . import records
from .workload import CHANGED_AMOUNT

_THINKING_SECONDS = 1.5  # so that a deploy always finds calls that wait


async def main() -> None:
    log = records.Log(records.folder() / "approver.jsonl")

    async def decide(action_id: str) -> None:
        with suppress(PoolError):  # the next round finds the call again, if it still waits
            shown = await operator.show(action_id)
            if shown.status != "awaiting_approval":
                return
            if shown.arguments["twist"] == "deny":
                await operator.deny(action_id, request=shown.request, by="approver")
            else:
                change = {"amount": CHANGED_AMOUNT} if shown.arguments["twist"] == "change" else None
                seen = {"arguments": shown.arguments | (change or {}), "summary": shown.summary}
                log.add("approval", action=action_id, **seen, at=time.time())
                await operator.approve(action_id, request=shown.request, arguments=change, by="approver")
                if shown.tool == "credit":  # a colleague saw the same question, and answers a moment later
                    await asyncio.sleep(0.1)
                    await operator.approve(action_id, request=shown.request, by="colleague")

    async with Operator() as operator:
        print("Approver ready.", flush=True)
        while True:
            await asyncio.sleep(0.3)
            with suppress(PoolError):
                waiting = await operator.actions(status="awaiting_approval", limit=1000)
                due = [each.id for each in waiting if each.submitted_at < time.time() - _THINKING_SECONDS]
                await asyncio.gather(*map(decide, due))


if __name__ == "__main__":
    asyncio.run(main())
