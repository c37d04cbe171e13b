"""The agent of the pinned loop. It pauses in its second turn, for an approval."""

from planner_client import Agent, Reply, ToolCall
from planner_client.models import Scripted

GOAL = "Pay for order L1."
agent = Agent(
    Scripted(
        Reply("I will tell the customer.", [ToolCall("send", {"to": "loop@example.com"}, "call-1")]),
        Reply("Now the payment.", [ToolCall("pay", {"order_id": "L1", "amount": "300"}, "call-2")]),
        "It is paid.",
    ),
    "Settle orders.",
    name="payer",
)
