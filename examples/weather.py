"""Weather in two laps: the model calls a tool, reads what it returns, and answers."""

import json

from choose_model import real_model

from executor_pool import Registry, ToolError
from executor_pool.testing import LocalPool
from planner_client import Agent, Reply, ToolCall
from planner_client.models import Scripted

registry = Registry()
SAMPLE_FORECASTS = {"Oslo": {"celsius": 4, "sky": "rain"}, "Lisbon": {"celsius": 19, "sky": "sun"}}


@registry.tool(effect="read", rate="5/s")
def get_weather(city: str) -> dict:
    """Today's weather in a city, from sample data."""
    if city not in SAMPLE_FORECASTS:
        raise ToolError(f"There is no forecast for {city}. Try one of: {', '.join(SAMPLE_FORECASTS)}.")
    return SAMPLE_FORECASTS[city]


def advise(prompt):
    weather = json.loads(prompt.messages[-1].text)["output"]
    return f"{'Yes' if weather['sky'] == 'rain' else 'No'}: Oslo has {weather['sky']} and {weather['celsius']} °C."


script = Scripted(Reply("I need today's weather in Oslo.", [ToolCall("get_weather", {"city": "Oslo"})]), advise)

if __name__ == "__main__":
    agent = Agent(real_model(__doc__) or script, "Answer in one sentence.")
    with LocalPool(registry) as pool:  # in production: SyncClient(url), with workers that serve the registry
        state = pool.sync_client().run("weather").start(agent, "Do I need an umbrella in Oslo?", trace=print)
    print(f"\n{state.stop} after {state.turns} turns: {state.answer}")
