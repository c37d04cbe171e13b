"""A manager with two sub-agents. Each works in a sub-run that may use only its own tool."""

import json

from choose_model import real_model

from executor_pool import Registry
from executor_pool.testing import LocalPool
from planner_client import Agent, Budget, Delegate, Reply, ToolCall
from planner_client.models import Scripted

registry = Registry()


@registry.tool(effect="read")
def find_trains(to: str) -> list[dict]:
    """Trains to a city, from sample data."""
    return [{"to": to, "leaves": "07:40", "euros": 89}, {"to": to, "leaves": "09:10", "euros": 54}]


@registry.tool(effect="read")
def find_hotels(city: str) -> list[dict]:
    """Hotels in a city, from sample data."""
    return [{"name": f"{city} Central", "euros": 140}, {"name": f"{city} Riverside", "euros": 95}]


def cheapest(wording):
    def answer(prompt):
        offers = json.loads(prompt.messages[-1].text)["output"]
        return wording.format(**min(offers, key=lambda offer: offer["euros"]))

    return answer


def sum_up(prompt):
    train, hotel = (json.loads(message.text)["output"] for message in prompt.messages[-2:])
    return f"Take {train}, and stay at {hotel}."


trains = Scripted(Reply(calls=[ToolCall("find_trains", {"to": "Lyon"})]), cheapest("the {leaves} for €{euros}"))
hotels = Scripted(Reply(calls=[ToolCall("find_hotels", {"city": "Lyon"})]), cheapest("{name} for €{euros}"))
goals = [
    ToolCall("travel_agent", {"goal": "Find the cheapest train to Lyon."}),
    ToolCall("hotel_agent", {"goal": "Find the cheapest hotel in Lyon."}),
]
manager = Scripted(Reply("These two can work at the same time.", goals), sum_up)

if __name__ == "__main__":
    model = real_model(__doc__)
    agent = Agent(
        model or manager,
        "You plan trips. Hand each part to the agent for it.",
        delegates=[
            Delegate("travel_agent", "Finds trains.", Agent(model or trains), allow=["find_trains"]),
            Delegate("hotel_agent", "Finds hotels.", Agent(model or hotels), allow=["find_hotels"]),
        ],
    )
    with LocalPool(registry) as pool:
        run = pool.sync_client().run("trip", read_only=True, budget=Budget(calls=10))
        state = run.start(agent, "Plan a cheap night in Lyon.", trace=print)
    print(f"\n{state.stop} after {state.turns} turns: {state.answer}")
