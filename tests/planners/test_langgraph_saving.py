"""A write starts only once LangGraph has saved the message that makes it."""

import asyncio
import time

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from planner_client import ConfigError
from planner_client.frameworks.langchain import PoolMiddleware

from .test_frameworks import GO, fake, graph, thread

BOOK = ("book", {"seat": "1A"})


class SlowSaver(InMemorySaver):
    """Notes, as it saves each checkpoint, how many bookings a crash just before would have forgotten."""

    def __init__(self, effects):
        super().__init__()
        self.effects, self.unsaved = effects, []

    def put(self, config, checkpoint, *more):
        time.sleep(0.05)
        messages = checkpoint["channel_values"].get("messages", ())
        if messages and not any(message.type == "tool" for message in messages):
            self.unsaved += self.effects()
        return super().put(config, checkpoint, *more)

    async def aput(self, *arguments):
        return await asyncio.to_thread(self.put, *arguments)


@pytest.mark.parametrize("nested", [False, True])
async def test_a_write_waits_for_its_checkpoint(client, run, effects, nested):
    saver = SlowSaver(effects)
    agent = create_agent(fake([BOOK]), middleware=[PoolMiddleware(client)], checkpointer=None if nested else saver)
    if nested:
        agent = StateGraph(MessagesState).add_node("agent", agent).add_edge(START, "agent").compile(saver)
    await agent.ainvoke(GO, thread(run))
    assert (effects(), saver.unsaved) == (["1A"], [])


def test_so_does_that_of_an_agent_without_await(served, run, effects):
    saver = SlowSaver(effects)
    with served.sync_client() as client:
        create_agent(fake([BOOK]), middleware=[PoolMiddleware(client)], checkpointer=saver).invoke(GO, thread(run))
    assert (effects(), saver.unsaved) == (["1A"], [])


async def test_a_graph_that_saves_only_at_its_exit_may_read_and_not_write(client, run, effects):
    with pytest.raises(ConfigError, match="durability"):
        await graph(fake([("echo", {})], [BOOK]), client).ainvoke(GO, thread(run), durability="exit")
    assert effects() == []
