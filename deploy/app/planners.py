"""Two sample planners that work through made-up tickets until they are stopped.

They follow a script where yours would ask a model, and import no tool code.
"""

import asyncio
import random

from planner_client import Client, PoolError, Run

SECONDS_BETWEEN_TICKETS = 2


async def settle(run: Run, order: int) -> str:
    found = await run.call("find_order", {"order": order})
    if not found.ok:
        return found.error.message
    parcel = await run.call("track_parcel", {"order": order})
    if parcel.output != "lost":
        return parcel.output if parcel.ok else parcel.error.message
    refund = await run.submit("refund", {"order": order, "amount": found.output["total"]})
    return f"lost, so the refund {refund.id} was submitted"  # it may wait days for approval, and needs no planner


async def plan(planner: str) -> None:
    async with Client(planner=planner) as client:
        while True:
            order = random.randrange(10**9)
            run = client.run(f"ticket-{order}")
            try:
                print(f"{planner} {run.id}: {await settle(run, order)}", flush=True)
                await run.close()
            except PoolError as error:  # Redis is out of reach, or full
                print(f"{planner} {run.id} was dropped: {error}", flush=True)
            await asyncio.sleep(SECONDS_BETWEEN_TICKETS)


async def main() -> None:
    async with asyncio.TaskGroup() as group:
        for name in ("support", "returns"):
            group.create_task(plan(name))


if __name__ == "__main__":
    asyncio.run(main())
