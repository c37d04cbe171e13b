"""Conversations over HTTP, with their events as server-sent events."""

import asyncio
import json
from contextlib import asynccontextmanager

from executor_pool.api import streams
from planner_client import Agent, Reply, ToolCall
from planner_client.models import Scripted

from ..planners.chats import parrot, serving
from ..support.processes import eventually
from . import test_limits
from .support import TOKENS, Caller, token


@asynccontextmanager
async def following(http, url, name="acme", last=None, **query):
    """Gives the stream's lines."""
    headers = {"Authorization": f"Bearer {token(name)}", **({"Last-Event-ID": last} if last else {})}
    async with http.stream("GET", f"{url}/events", headers=headers, params=query) as response:
        assert (response.status_code, response.headers["content-type"]) == (200, "text/event-stream")
        yield response.aiter_lines()


async def read(lines, until=None):
    """The events' data, up to one of that kind or else to the stream's end."""
    events, fields = [], {}
    async for line in lines:
        if line:
            fields.update([line.split(": ", 1)])
        elif "data" in fields:
            events.append(data := json.loads(fields.pop("data")))
            assert fields["event"] == "problem" or (fields["event"], fields["id"]) == (data["kind"], data["cursor"])
            if fields["event"] == until:
                break
    return events


async def test_a_conversation_is_sent_followed_resumed_and_drawn(shared, http, as_):
    acme, run, text = as_("acme"), "/v1/runs/chat", "Pay\n\nevent: stop\r\ndata: é"
    agent = Agent(Scripted(Reply(calls=[ToolCall("charge", {"name": "chat"})]), "Paid.", parrot), name="desk")

    async def send(key, **body):
        return await acme.send("POST", f"{run}/messages", 200, {"Idempotency-Key": key}, json=body)

    await acme.get(f"{run}/state", 404, wait=60)
    async with following(http, shared.api + run) as lines, shared.client("shop") as client:
        sent = await send("m1", text=text, agent="desk")
        assert await send("m1", text=text, agent="desk") == sent
        assert (await acme.get(f"{run}/state", wait=0.01))["stop"] is None
        async with serving(client, agent):
            events = await read(lines, "stop")
            assert events[0] == {**sent, "kind": "message", "text": text, "key": "m1"}
            (result,) = [event for event in events if event["kind"] == "result"]
            assert (await acme.get(f"/v1/calls/{result['action_id']}"))["output"]["tenant"] == "acme"
            drawn = await acme.get(f"{run}/messages")
            assert [message["role"] for message in drawn["messages"]] == ["user", "tool", "assistant"]
            assert (drawn["cursor"], events[-1]["stop"]) == (events[-1]["cursor"], "final_answer")
            await send("m2", text="Thanks")
            assert (await acme.get(f"{run}/state", wait=60))["answer"].endswith("Thanks")
        events += await read(lines, "stop")

    for place, event in enumerate(events, 1):
        async with following(http, shared.api + run, last=event["cursor"], after=sent["cursor"], wait=0) as lines:
            assert await read(lines) == events[place:]
    await acme.get(f"{run}/events", 422, after="latest")
    assert "no longer kept" in (await acme.get(f"{run}/events", 404, after="1-1"))["detail"]
    await acme.post(f"{run}/cancel")
    await acme.post(f"{run}/messages", 409, text="Hello?")


async def test_a_conversation_is_closed_to_other_tenants_even_if_they_listened_first(shared, http, as_):
    globex = as_("globex")
    for owner, run in (("acme", "/v1/runs/private"), ("shop", "/v1/runs/private-too")):
        async with following(http, shared.api + run, "globex") as lines:
            await as_(owner).post(f"{run}/messages", text="A secret")
            await globex.get(f"{run}/state", 404)
            assert (await globex.get(f"{run}/messages"))["messages"] == []
            await globex.post(f"{run}/messages", text="Mine")
            assert (
                json.loads(await anext(line[5:] async for line in lines if line.startswith("data:")))["text"] == "Mine"
            )
        assert "Mine" not in str(await as_(owner).get(f"{run}/messages"))
        assert (await as_("billing").get(f"{run}/messages"))["messages"] == []


async def test_a_stream_is_kept_alive_counted_and_ended_with_its_token(shared, http, as_, monkeypatch):
    monkeypatch.setattr(streams, "_QUIET_SECONDS", 0.05)
    async with test_limits.serving(shared, open_requests=1) as url:
        async with following(http, f"{url}/v1/runs/quiet") as lines:
            while await anext(lines) != ": ping":
                pass
            await Caller(http, url, "acme").get("/v1/runs/quiet/events", 429)

        async def has_room():
            return (await http.get(f"{url}/v1/tools", headers={"Authorization": f"Bearer {token('acme')}"})).is_success

        await eventually(has_room)
        async with following(http, f"{url}/v1/runs/quiet", "support") as lines:
            (shared.folder / "small.toml").write_text(TOKENS.replace(token("support"), token("rotated")))
            await as_("support").post("/v1/runs/quiet/messages", text="Too late")
            assert await read(lines) == []


async def test_a_message_has_a_user_and_its_turn_can_be_interrupted(shared, http, as_):
    async def half(prompt):
        yield "Half"
        await asyncio.Future()

    acme, run = as_("acme"), "/v1/runs/stopped"
    await acme.post(f"{run}/interrupt", 404)
    async with shared.client("shop") as client, serving(client, Agent(half, name="slow")):
        body = {"text": "Go", "agent": "slow", "user": "ann"}
        await acme.send("POST", f"{run}/messages", 200, {"Idempotency-Key": "m1"}, json=body)
        await acme.send("POST", f"{run}/messages", 409, {"Idempotency-Key": "m1"}, json=body | {"text": "Other"})
        async with following(http, shared.api + run) as lines:
            assert (await read(lines, "text"))[0]["user"] == "ann"
        await as_("globex").post(f"{run}/interrupt", 404)
        assert await acme.post(f"{run}/interrupt") == {"interrupted": True}
        state = await acme.get(f"{run}/state", wait=60)
    assert (state["stop"], state["answer"]) == ("interrupted", "Half")
