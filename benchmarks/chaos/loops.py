"""An agent's loop: it looks something up, notifies, pays with approval, and answers with what it was told.
If the notice ends `unknown`, its model sends it again.

Also a trip, which books twice and is then undone; and a program.
"""

import asyncio
import json
from contextlib import suppress
from dataclasses import replace

from planner_client import Agent, PoolError, Prompt, Reply, Run, Stop, ToolCall

from .records import Record
from .workload import LEASE_SECONDS


def _model(prompt: Prompt) -> Reply | str:
    def call(tool: str, twist: str = "", **terms: int) -> ToolCall:
        return ToolCall(tool, {"job": f"{prompt.run_id}/{tool}", "twist": twist, "seconds": 0.02, **terms}, tool)

    loses_reply = prompt.run_id[-1] in "012"
    notify = call("notify", "crash" if loses_reply else "")
    if prompt.turn == 1:
        return Reply(calls=[call("lookup"), notify])
    if prompt.turn == 2:
        is_unknown = any("may or may not" in message.text for message in prompt.messages if message.call_id == "notify")
        return Reply(calls=[call("pay", amount=500), *[replace(notify, id="again")] * is_unknown])
    results = [message for message in prompt.messages if message.call_id in ("lookup", "notify", "pay")]
    return json.dumps({result.call_id: None if result.is_error else result.text for result in results})


_AGENT = Agent(_model, lease_seconds=LEASE_SECONDS)


async def drive(run: Run) -> Record:
    """Goes on after a pause, an outage, or the death of the process that drove the run before."""
    while True:
        with suppress(PoolError):
            state = await run.start(_AGENT, "Settle the order.")
            if state.stop != Stop.AWAITING_APPROVAL:
                return {"stop": state.stop, "answer": state.answer}
        await asyncio.sleep(0.5)


# The arguments of its writes depend on its reads, its clock and its random numbers, and notify has no key. So if a
# rebuilt program saw any of those otherwise, the provider would get a job twice.
_PROGRAM = """
import datetime, random
async def tell(number):
    found = await lookup(job=f"{job}/lookup-{number}", twist="", seconds=random.random() / 20)
    mixed = int(found["receipt"], 16) + datetime.datetime.now().microsecond + random.randrange(1000)
    return [found, await notify(job=f"{job}/notify-{number}", twist="", seconds=mixed % 1000 / 20_000)]
told = await asyncio.gather(*[tell(number) for number in range(3)])
paid = await pay(job=f"{job}/pay", twist="", seconds=0.02, amount=500)
[*told[0], *told[1], *told[2], paid, *await tell(3)]
"""


async def run_program(run: Run) -> Record:
    result = await run.call("run_code", {"code": f"job = {run.id!r}{_PROGRAM}"}, key=run.id)
    error = result.error and {"code": result.error.code, "message": result.error.message}
    return {"stop": result.status, "receipts": result.output and result.output["value"], "error": error}


async def travel(run: Run) -> Record:
    """After a crash it is simply begun again."""
    booked = {}
    for leg in ("out", "back"):
        job = f"{run.id}/{leg}"
        booked[job] = (await run.call("book", {"job": job, "twist": "", "seconds": 0.02}, key=job)).status
    return {
        "stop": "undone",
        "booked": booked,
        "undone": [result.error and result.error.code for result in await run.undo()],
    }
