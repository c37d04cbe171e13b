"""What a message costs, in requests to Redis and in what Redis does for them."""

import asyncio
import gc
import tracemalloc
from contextlib import aclosing
from statistics import median

import pytest

from planner_client import Agent
from planner_client.agent.serving import Server
from planner_client.core.codec import dumps
from planner_client.core.wire import read_reply

from .chats import ask, serving
from .turns import calling


def noting_requests(client, monkeypatch):
    """Each as its name, and the bytes that went either way. What the clock sends is left out: blocking reads of the
    stream, renewals of leases, and looks for a run that find none.
    """
    noted, execute = [], client._store._execute

    async def noting(*words):
        reply = await execute(*words)
        name = words[3].decode() if words[0] == "FCALL" else words[0]
        if name not in ("XREAD", "renew") and (name != "claim_steps" or read_reply(reply)["claimed"]):
            noted.append((name, len(repr((words, reply)))))
        return reply

    monkeypatch.setattr(client._store, "_execute", noting)
    return noted


async def requests_of_messages(count, agent, client, run, monkeypatch):
    """A list for each message to a served agent."""
    noted, lists = noting_requests(client, monkeypatch), []
    driven, drive = asyncio.Event(), Server._drive

    async def driving(*arguments):
        await drive(*arguments)
        driven.set()

    monkeypatch.setattr(Server, "_drive", driving)
    async with serving(client, agent):
        for _ in range(count):
            await ask(run, "Go")
            await driven.wait()  # the sender can hear of the stop before the server has the reply to its last request
            lists.append(noted.copy())
            noted.clear()
            driven.clear()
    return lists


async def test_a_message_with_one_call_takes_at_most_ten_requests(client, run, monkeypatch):
    async def model(prompt):
        return calling("echo", value=prompt.turn) if prompt.messages[-1].role == "user" else "Done."

    _, *later = await requests_of_messages(8, Agent(model), client, run, monkeypatch)  # the first loads the catalog
    assert median(map(len, later)) <= 10


@pytest.mark.parametrize("summarise", [True, False])
async def test_a_late_message_reads_no_more_than_an_early_one_even_in_a_new_process(
    client, run, monkeypatch, summarise
):
    prompts = []

    async def model(prompt):
        prompts.append(prompt)
        return (
            "Notes."
            if prompt.must_answer
            else calling("login", password="hunter2-hunter2")
            if prompt.turn == 1
            else "x" * 200
        )

    agent, noted, sizes = (
        Agent(model, context_chars=2000, summarise=summarise),
        noting_requests(client, monkeypatch),
        [],
    )
    for number in range(120):
        noted.clear()
        await (run.resume if number else run.start)(agent, f"{number} hunter2-hunter2", trace=prompts.append)
        sizes.append(sum(size for _, size in noted))
    assert max(sizes[80:]) <= 1.2 * max(sizes[:60])
    assert len(await run.messages()) == 241
    assert "hunter2" not in dumps([each.text for each in prompts[-4:] if hasattr(each, "kind")])


async def test_a_server_reads_only_the_steps_that_it_has_not_seen(client, run, monkeypatch):
    messages = await requests_of_messages(30, Agent(lambda prompt: "x" * 2000), client, run, monkeypatch)
    sizes = [sum(size for _, size in requests) for requests in messages]
    assert min(sizes[-5:]) <= 1.2 * min(sizes[7:12])


async def test_an_idle_follower_holds_none_of_the_events_that_it_has_had(run):
    for letter in "abcd":
        await run.send(letter * 200_000)
    tracemalloc.start()
    try:
        async with aclosing(run.events()) as events:
            for _ in range(4):
                await anext(events)
            gc.collect()
            held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 400_000
