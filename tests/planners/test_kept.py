"""What operators see of conversations, and what is left when one is removed."""

import asyncio
import time

from executor_pool import Filter, Operator
from planner_client import Agent
from planner_client.agent.serving import Server
from planner_client.models import Scripted
from tests.support.processes import eventually

from .chats import ask, events_until, parrot, serving
from .turns import calling


async def test_the_audit_keeps_a_conversation_masked_unless_that_is_turned_off(served, client, run, tmp_path):
    script = Scripted("Shall I log in?", calling("login", password="hunter2-hunter2"), "You are in.", "Goodbye.")
    async with serving(client, Agent(script), Agent(script, name="private", audit=False)):
        await ask(run, "My password is hunter2-hunter2")
        await ask(run, "Yes")  # only now does a call show that to be a secret
        await ask(run, "Thanks")
        await ask(client.run("private"), "Hello", agent="private")
    url = f"sqlite:///{tmp_path}/audit.db"
    served.cli("recorder", "--once", "--database-url", url)
    async with Operator(served.url, namespace=served.namespace, database_url=url) as operator:
        lines = await operator.recorded_trace(run.id, planner=client.planner)
        assert [(line.turn, line.kind) for line in lines] == [(line.turn, line.kind) async for line in run.trace()]
        assert (lines[0].text, lines[-2].text) == ("My password is **********", "Goodbye.")
        assert "hunter2" not in repr(lines)
        assert await operator.recorded_trace("private", planner=client.planner) == []
        await operator.prune(before=time.time() + 60)
        assert await operator.recorded_trace(run.id, planner=client.planner) == []


async def test_ready_runs_are_counted_and_a_purged_run_leaves_no_words(redis_server, served, client, run, operator):
    async def ready():
        return sum(agent.ready for agent in (await operator.status()).agents if agent.planner == client.planner)

    await run.send("Hello")
    purge = {"ids": [run._scope.ref], "by": "test"}
    assert (await ready(), await client._store.run("purge_runs", purge)) == (1, ["open"])
    async with serving(client, Agent(Scripted("Hi."))):
        await run.wait(30)
    assert (await ready(), await client._store.run("purge_runs", purge)) == (0, ["live"])
    await run.close()
    assert await client._store.run("purge_runs", purge) == ["purged"]
    assert redis_server.client().keys(f"{served.namespace}:run-*{run.id}") == []


async def test_an_approval_wakes_the_run_before_the_call_ends(served, client, run, operator):
    async with serving(client, Agent(Scripted(calling("guarded", gate=run.id), "Soon.", "Done."))):
        pending = (await ask(run, "Go")).pending
        await ask(run, "Well?")
        cursor = (await run.messages()).cursor
        await operator.approve(*pending)
        assert [event.text for event in await events_until(run, "progress", cursor)] == ["1/2 waiting"]
        served.release(run.id)
        assert (await run.wait(30)).answer == "Done."


async def test_an_erased_chat_leaves_the_result_streams_and_its_servers_memory(redis_server, client, run, operator):
    def streams():
        with redis_server.client() as redis:
            return repr([redis.xrange(key) for key in redis.keys(client._store.key("results:*"))])

    server = Server(client._connection, [Agent(parrot)], 1, 0, None)
    task = asyncio.create_task(server.run())
    try:
        for _ in range(8):
            await ask(run, "I live in Elm Street")
        await eventually(lambda: "Elm Street" in repr(vars(server._recent)) and "Elm Street" in streams())
        await operator.erase(Filter(run_id=run.id))
        assert "Elm Street" not in streams()
        await eventually(lambda: "Elm Street" not in repr(vars(server._recent)))
    finally:
        server.stop()
        await task
