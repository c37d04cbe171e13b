"""A call is for a user, and what is one user's stays theirs."""

import pytest
from mcp import Client, StdioServerParameters

from executor_pool import Filter, Registry
from planner_client import ConfigError, NotFound, Refused, Reply, ToolCall
from planner_client.agent.agent import Agent
from planner_client.models import Scripted
from tests.planners.chats import ask, serving
from tests.planners.turns import calling
from tests.support.processes import CLI, eventually
from tests.toolkit.test_mcp_server import facts

ANN = {"tenant": "acme", "user": "ann"}


async def test_inner_calls_undos_reconciles_and_replays_keep_the_user(desk):
    run = desk.client.run("r", **ANN)
    assert (await run.child("sub").call("relay")).output == ["acme", "ann"]
    assert ["acme", "ann"] in [each.output for each in await run.undo(timeout=60)]

    failed, crashed = await run.call("fragile"), await run.call("crash")
    desk.mend()
    assert (await desk.operator.wait((await desk.operator.replay(failed.id)).id)).output == ["acme", "ann"]
    await desk.record()
    desk.forget(failed.id)

    async def reconciled():
        return (await desk.operator.show(crashed.id)).output

    assert await eventually(reconciled) == ["acme", "ann"]
    await desk.client.call("send", tenant="acme", user="bob")
    for _ in ("from Redis and the audit", "from the audit"):
        mine = await desk.operator.select(Filter(planner=desk.name, user="ann"))
        assert failed.id in mine and len(mine) == len(await desk.operator.select(Filter(planner=desk.name))) - 1
        await desk.record()


async def test_neither_a_model_nor_a_tool_can_set_the_user(desk):
    run = desk.client.run("r", **ANN)
    calls = [ToolCall("send", {name: "bob"}, id=name) for name in ("user", "ctx")]
    assert [each.status for each in (await run.execute(Reply(calls=calls), turn=1)).results] == ["rejected"] * 2
    inner = await run.call("relay", {"as_user": "bob"})
    assert not inner.ok and not await desk.operator.select(Filter(planner=desk.name, user="bob"))


async def test_a_cached_read_is_for_one_user_planner_and_metadata_unless_it_is_shared(desk, client):
    tenant = desk.name
    askers = [
        (desk.client, {"user": "ann"}),
        (desk.client, {"user": "bob"}),
        (desk.client, {}),
        (desk.client, {"user": "ann", "metadata": {"account": 2}}),
        (client, {"user": "ann"}),
    ]
    for tool, count in (("mailbox", len(askers)), ("prices", 1)):
        ids = [(await caller.call(tool, tenant=tenant, **options)).id for caller, options in askers * 2]
        assert len(set(ids)) == count
    assert not (await client.call("prices", tenant=f"{tenant}-2")).duplicate
    with pytest.raises(ConfigError, match="needs cache_for"):
        Registry().add(lambda: None, name="tool", shared=True)


async def test_a_key_is_found_only_for_its_user(desk):
    made = await desk.client.call("send", key="k", **ANN)
    assert (await desk.client.find("k", **ANN)).id == made.id
    for other in ({"tenant": "acme"}, {"tenant": "acme", "user": "bob"}):
        with pytest.raises(NotFound):
            await desk.client.find("k", **other)


@pytest.mark.parametrize(("run_id", "user"), [("other", "ann"), ("own", "bob")])
async def test_who_joins_a_call_can_neither_cancel_it_nor_read_why_it_was_denied(desk, run_id, user):
    own = await desk.client.run("own", **ANN).submit("refund", {"order": "A1"})
    other = desk.client.run(run_id, tenant="acme", user=user)
    leaving, staying = [await other.submit("refund", {"order": "A1"}) for _ in range(2)]
    await leaving.cancel()
    assert (leaving.id, (await own.state()).status) == (own.id, "awaiting_approval")

    await desk.operator.deny(own.id, reason="Ann owes us money")
    assert "owes" in (await own.result(60)).error.message
    error = (await staying.result(60)).error
    assert error.code == "denied" and "owes" not in error.message
    paged = await other.execute(Reply(calls=[ToolCall("read_output", {"id": own.id})]), turn=1)
    assert "owes" not in str(paged.to_messages("openai-chat"))


async def test_a_chat_cannot_withdraw_the_refund_that_another_chat_made(desk):
    made = await desk.client.run("own", **ANN).submit("refund", {"order": "A1"})
    script = Scripted(calling("refund", order="A1"), calling("cancel_call", id=made.id), "Tried.", "Over.")
    other = desk.client.run("other", tenant="acme", user="bob")
    async with serving(desk.client, Agent(script)):
        await ask(other, "Refund A1")
        await ask(other, "No, withdraw it")
        assert (await made.state()).status == "awaiting_approval"
        (tried,) = [message for message in await other.messages() if message.tool == "cancel_call"]
        assert "could not be withdrawn" in tried.text


async def test_a_schedule_calls_for_its_user_and_is_not_replaced_by_another(desk):
    await desk.client.schedule("tick", "send", cron="* * * * * *", **ANN)
    with pytest.raises(Refused, match="Another user"):
        await desk.client.schedule("tick", "send", cron="@daily", tenant="acme", user="bob")
    assert not await desk.client.unschedule("tick", tenant="acme", user="bob")

    (fired, *_) = await eventually(lambda: desk.operator.select(Filter(planner=desk.name, status="succeeded")))
    assert await desk.client.unschedule("tick", **ANN)
    assert (await desk.operator.show(fired)).output == ["acme", "ann"]


async def test_the_commands_take_a_user(desk):
    made = await desk.cli("call", "send", "--planner", desk.name, "--tenant", "acme", "--user", desk.name, "--json")
    assert made["output"] == ["acme", desk.name]
    listed = await desk.cli("list", "--user", desk.name, "--json")
    assert [(each["id"], each["user"]) for each in listed] == [(made["id"], desk.name)]


async def test_an_mcp_server_on_stdio_acts_for_one_user(desk):
    words = [*CLI[1:], "mcp", "--tenant", "acme", "--user", "ann"]
    async with Client(StdioServerParameters(command=CLI[0], args=words, env=desk.pool.env)) as client:
        assert (await facts(client, "send", {}))["output"] == ["acme", "ann"]
        for name, code in (("user", "invalid_request"), ("tenant", "forbidden")):
            assert (await facts(client, "send", {}, {f"executor-pool/{name}": "other"}))["error"]["code"] == code
