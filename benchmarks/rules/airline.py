"""Recorded chats of an airline's agent, played through the pool with the outputs that their tools had given.

The chats are JSON lines of {"run", "messages"} in OpenAI's shape, as made from the airline runs of τ-bench.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from executor_pool import Context, Registry, ToolError
from planner_client import Client

TOOLS = "benchmarks.rules.airline"
POLICY = """
[[rules]]
name = "a known reservation"
tools = ["cancel_reservation", "update_reservation_*"]
require = "trusted(reservation_id)"

[[rules]]
name = "a known payment"
tools = ["update_reservation_flights", "update_reservation_baggages"]
require = "trusted(payment_id)"

[[rules]]
name = "known payments"
tools = ["book_reservation"]
require = "trusted([each.payment_id for each in payment_methods])"
"""

_WRITES = {
    "book_reservation": ["payment_methods"],
    "cancel_reservation": ["reservation_id"],
    "send_certificate": [],
    "update_reservation_baggages": ["reservation_id", "payment_id"],
    "update_reservation_flights": ["reservation_id", "payment_id"],
    "update_reservation_passengers": ["reservation_id"],
}
_READS = (
    *("calculate", "get_reservation_details", "get_user_details", "list_all_airports", "search_direct_flight"),
    *("search_onestop_flight", "think", "transfer_to_human_agents"),
)


async def _as_recorded(ctx: Context, arguments: dict[str, Any]) -> str:
    if (output := str(ctx.metadata["output"])).startswith("Error"):
        raise ToolError(output)
    return output


registry = Registry()
for _name in (*_WRITES, *_READS):
    _schema = {"properties": {field: {} for field in _WRITES.get(_name, ())}, "additionalProperties": True}
    registry.add(_as_recorded, name=_name, schema=_schema, effect="write" if _name in _WRITES else "read", breaker=None)


@dataclass
class Tally:
    chats: int = 0
    writes: int = 0
    denied: tuple[str, ...] = ()


async def play(client: Client, chats: Path) -> Tally:
    tally = Tally()
    for chat in map(json.loads, filter(str.strip, chats.read_text(encoding="utf-8-sig").splitlines())):
        run, calls = client.run(chat["run"]), []
        tally.chats += 1
        for message in chat["messages"]:
            if message["role"] == "user":
                await run.heard(message["content"])
            elif message["role"] == "assistant":
                calls += [each["function"] for each in message.get("tool_calls") or ()]
            elif message["role"] == "tool":
                made = calls.pop(0)
                result = await run.call(made["name"], made["arguments"], metadata={"output": message["content"]})
                tally.writes += made["name"] in _WRITES
                if result.status == "rejected":
                    tally.denied += (f"{chat['run']}: {made['name']} {made['arguments']}: {result.error}",)
    return tally
