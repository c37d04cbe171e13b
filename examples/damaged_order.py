"""A damaged order. Its replacement needs approval, so the run pauses, and another client resumes it by id."""

import json

from choose_model import real_model

from executor_pool import Context, Registry, ToolError
from executor_pool.testing import LocalPool
from planner_client import Agent, Reply, Stop, ToolCall
from planner_client.models import Scripted

registry = Registry()
SAMPLE_ORDERS = {"A1042": {"item": "espresso machine", "price": 340, "status": "delivered"}}


@registry.tool(effect="read")
def find_order(order_id: str) -> dict:
    """Look up an order."""
    if order_id not in SAMPLE_ORDERS:
        raise ToolError("There is no such order. Ask the customer for its number.")
    return SAMPLE_ORDERS[order_id]


@registry.tool(approval=True, key="{order_id}")
def send_replacement(ctx: Context, order_id: str) -> dict:
    """Ship a free replacement for a damaged order. A person approves each one."""
    ctx.memory["shipment"] = f"S-{order_id}"
    return {"shipment": ctx.memory["shipment"], "arrives": "Thursday"}


@registry.tool(effect="idempotent")
def move_delivery(ctx: Context, day: str) -> dict:
    """Move the delivery of this conversation's replacement to another day."""
    if "shipment" not in ctx.memory:
        raise ToolError("No replacement has been sent yet.")
    return {"shipment": ctx.memory["shipment"], "arrives": day}


def report(prompt):
    reply = json.loads(prompt.messages[-1].text)
    if reply["status"] != "succeeded":
        return f"I am sorry, that did not go through. {reply['error']['message']}"
    return "Your replacement, {shipment}, arrives on {arrives}.".format(**reply["output"])


script = Scripted(
    Reply("I'll check the order first.", [ToolCall("find_order", {"order_id": "A1042"})]),
    Reply("It was delivered, so it can be replaced.", [ToolCall("send_replacement", {"order_id": "A1042"})]),
    report,
    Reply("The tool remembers the shipment.", [ToolCall("move_delivery", {"day": "Friday"})]),
    report,
)

if __name__ == "__main__":
    agent = Agent(real_model(__doc__) or script, "You are a shop's support agent. Replace damaged orders.")
    with LocalPool(registry) as pool:
        with pool.sync_client("support") as client:
            state = client.run("ticket-7").start(agent, "Order A1042 arrived broken. Please replace it.", trace=print)

        run = pool.sync_client("support").run("ticket-7")  # as another process would, days later
        while state.stop is Stop.AWAITING_APPROVAL:
            for action_id in state.pending:
                print(f"\nThe example approves, as a person would with: executor-pool approve {action_id}\n")
                pool.operator.approve(action_id, by="on-call")
            state = run.resume(agent, trace=print)

        print()
        state = run.resume(agent, "Move it to Friday.", trace=print)
    print(f"\n{state.stop} after {state.turns} turns: {state.answer}")
