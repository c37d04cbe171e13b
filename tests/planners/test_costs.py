"""What a message costs, in requests to Redis and in what Redis does for them."""

import gc
import tracemalloc
from contextlib import aclosing

import pytest

from planner_client import Agent
from planner_client.core.codec import dumps

from .chats import ask, serving
from .turns import calling


def noting_requests(client, monkeypatch):
    """Each as its name, and the bytes that went either way. Blocking reads of the stream are not among them."""
    noted, execute = [], client._store._execute

    async def noting(*words):
        reply = await execute(*words)
        if words[0] != "XREAD":
            noted.append((words[3].decode() if words[0] == "FCALL" else words[0], len(repr((words, reply)))))
        return reply

    monkeypatch.setattr(client._store, "_execute", noting)
    return noted


async def test_a_message_with_one_call_takes_at_most_ten_requests(client, run, monkeypatch):
    async def model(prompt):
        return calling("echo", value=prompt.turn) if prompt.messages[-1].role == "user" else "Done."

    noted, counts = noting_requests(client, monkeypatch), []
    async with serving(client, Agent(model)):
        for _ in range(8):
            noted.clear()
            await ask(run, "Go")
            counts.append(len(noted))
    assert sorted(counts)[len(counts) // 2] <= 10  # the first also loads the catalog, and any may meet a heartbeat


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
    noted, sizes = noting_requests(client, monkeypatch), []
    async with serving(client, Agent(lambda prompt: "x" * 2000)):
        for _ in range(30):
            noted.clear()
            await ask(run, "Go")
            sizes.append(sum(size for _, size in noted))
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
