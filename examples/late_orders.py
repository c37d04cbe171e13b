"""A model's program refunds every late order. A worker is killed on the way, and one refund needs a person.

It needs no key and no server: `python examples/late_orders.py`, with the extra `code`. The model is scripted.
"""

import asyncio
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel

from executor_pool import Operator, Registry, toolkit
from executor_pool.local.servers import free_port, local_redis
from planner_client import Agent, Client, Reply, ToolCall
from planner_client.models import Scripted

registry = Registry()
toolkit.run_code(registry)


class Order(BaseModel):
    id: int
    total: int
    days_late: int


@registry.tool(effect="read")
async def list_orders() -> list[int]:
    """The ids of all open orders."""
    return list(range(1, 201))


@registry.tool(effect="read")
async def get_order(order_id: int) -> Order:
    """Look an order up."""
    return Order(id=order_id, total=900 if order_id == 120 else 20, days_late=0 if order_id % 40 else 3)


@registry.tool(approval="amount > 100")
def refund(order_id: int, amount: int) -> None:
    """Pay an order's money back."""
    with open("bank.txt", "a") as bank:  # it has no key, and would pay twice if it were asked twice
        bank.write(f"{order_id} ")


PROGRAM = """
orders = await asyncio.gather(*[get_order(order_id=each) for each in await list_orders()])
late = [order for order in orders if order["days_late"]]
for order in late:
    await refund(order_id=order["id"], amount=order["total"])
{"refunded": len(late), "total": sum(order["total"] for order in late)}
"""
model = Scripted(Reply(calls=[ToolCall("run_code", {"code": PROGRAM})]), lambda prompt: prompt.messages[-1].text)


@contextmanager
def worker(url: str, folder: Path) -> Iterator[None]:
    """A real worker, which ends by `kill -9`."""
    settings = {"EXECUTOR_POOL_REDIS_URL": url}
    plain = {name: value for name, value in os.environ.items() if not name.startswith("EXECUTOR_POOL_")}
    command = [sys.executable, "-m", "executor_pool", "worker", str(Path(__file__).resolve())]
    with (folder / "worker.log").open("a") as log:
        process = subprocess.Popen(command, cwd=folder, env=plain | settings, stdout=log, stderr=log)
    try:
        yield
    finally:
        process.kill()
        process.wait()


async def main(url: str, folder: Path) -> None:
    agent, bank = Agent(model), folder / "bank.txt"
    async with Client(url, planner="support") as client, Operator(url) as operator:
        run = client.run("late-orders")
        with worker(url, folder):
            await client.wait_ready(timeout=60)
            state = await run.start(agent, "Refund every late order.")
            print(f"The run is {state.stop}. Refunded so far: {bank.read_text().strip()}")
        print("The worker was killed.")

        waiting = await operator.show(state.pending[0])
        print(f"A person approves {waiting.tool} {waiting.arguments}")
        await operator.approve(waiting.id, by="finance")

        with worker(url, folder):
            state = await run.resume(agent)
        print(f"Another worker went on. Refunded in all: {bank.read_text().strip()}")
        print(f"The model was told {state.answer}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary, local_redis(port := free_port(), Path(temporary)):
        asyncio.run(main(f"redis://127.0.0.1:{port}/0", Path(temporary)))
