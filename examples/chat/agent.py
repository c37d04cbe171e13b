"""The support agent. Its model follows a few rules, and calls no LLM.

For a real one, give the agent `OpenAIResponses(AsyncOpenAI(), "a-model")` from `planner_client.models`.
"""

import asyncio
import json
import re

from planner_client import Agent, Prompt, Reply, ToolCall

HELP = "I can look an order up or refund it. Try “Where is order A1?”, “Refund order A1” and then “Never mind”."


def decide(prompt: Prompt) -> Reply:
    last = prompt.messages[-1]
    if last.role == "tool":
        reply = json.loads(last.text)
        output = reply.get("output") or reply.get("error", {}).get("message", "")
        if reply["tool"] == "find_order" and "output" in reply:
            return Reply(f"Order {output['order']} is {output['parcel']}, and should reach you in two or three days.")
        return Reply(output)
    replies = [json.loads(message.text) for message in prompt.messages if message.role == "tool"]
    if "never mind" in last.text.lower() and replies and replies[-1]["status"] in ("awaiting_approval", "queued"):
        return Reply("I will withdraw it.", [ToolCall("cancel_call", {"id": replies[-1]["id"]})])
    if not (order := re.search(r"\b[A-Z]\d+\b", last.text)):
        return Reply(HELP)
    if "refund" in last.text.lower():
        return Reply("Please confirm that refund.", [ToolCall("refund", {"order": order[0]})])
    return Reply("Let me look.", [ToolCall("find_order", {"order": order[0]})])


async def model(prompt: Prompt):
    reply = decide(prompt)
    for word in re.findall(r"\S+\s*", reply.text):
        await asyncio.sleep(0.08)
        yield word
    yield reply


support = Agent(model, "You help a shop's customers with their orders.", name="support", lease_seconds=2)
