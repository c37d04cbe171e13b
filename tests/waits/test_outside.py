"""Calls that are finished from outside, and calls that ask a person."""

import asyncio

import pytest

from planner_client import Budget, ConfigError, NotFound, Refused
from tests.support.command import command
from tests.support.processes import eventually


async def token_of(pool, name):
    return (await eventually(lambda: pool.effects(name)))[0]["token"]


async def waits_for(handle, words):
    async def it_does():
        return words in ((await handle.state()).waiting or "")

    await eventually(it_does)


async def test_a_deferred_call_holds_no_slot_and_the_first_completion_wins(served, client, operator):
    handles = [await client.submit("render", {"name": f"many{number}"}) for number in range(8)]
    for handle in handles:
        await waits_for(handle, "completed from outside")
    assert (await handles[0].state()).status == "running"
    assert {handle.id for handle in handles} <= {each.id for each in await operator.actions(status="running")}

    token = await token_of(served, "many0")
    with pytest.raises(NotFound):
        await client.complete(token[:-1] + "x", "forged")
    assert [await client.complete(token, "first"), await client.complete(token, "second")] == [True, False]
    assert (await handles[0].result(30)).output == "first"

    where = ("--redis-url", served.url, "--namespace", served.namespace)
    await asyncio.to_thread(command, "complete", await token_of(served, "many1"), "--error", "It broke.", *where)
    assert (await handles[1].result(30)).error.message == "It broke."
    assert not (await client.submit("render", {"name": "many1"})).duplicate


@pytest.mark.parametrize("how", ["own", "job", "crash"])
async def test_a_completion_that_comes_early_is_kept(served, client, how):
    name = f"early-{how}"
    handle = await client.submit("render", {"name": name, "job": f"job-{how}", "slow": True, "crash": how == "crash"})
    token = await token_of(served, name)
    assert await client.complete(f"job-{how}" if how == "job" else token, {"url": "u"})
    served.release(name)
    assert (await handle.result(30)).output == {"url": "u"}


async def test_a_job_id_that_two_calls_give_completes_neither(client):
    for name in ("twin1", "twin2"):
        await waits_for(await client.submit("render", {"name": name, "job": "17"}), "outside")
    with pytest.raises(Refused, match="Several"):
        await client.complete("17", "whose?")


async def test_a_cancel_leaves_a_write_unknown_until_its_completion_and_starts_no_second_job(served, client):
    handle = await client.submit("render", {"name": "cancelled"})
    await waits_for(handle, "outside")
    await handle.cancel()
    assert (await handle.result(30)).status == "unknown"
    assert await client.complete(await token_of(served, "cancelled"), "done after all")
    assert (await handle.result(30)).output == "done after all" and len(served.effects("cancelled")) == 1


async def test_a_poll_spends_no_attempt_and_a_cancel_reaches_the_tool(served, client):
    run = client.run("polls")
    finished, stopped = [await run.submit("encode", {"name": name}) for name in ("finished", "stopped")]
    await eventually(lambda: len(served.effects("finished")) > 6)
    served.release("finished")
    result = await finished.result(30)
    assert (result.output, result.attempts) == ("encoded", 1)
    assert [line["polls"] for line in served.effects("finished")][:3] == [None, 1, 2]

    await run.cancel()
    result = await stopped.result(30)
    assert (result.status, result.in_doubt) == ("cancelled", False)
    assert [line["stop"] for line in served.effects("stopped")].count(True) == 1


async def test_a_cancel_reaches_a_cancellable_tool_that_does_not_poll(served, client):
    handle = await client.submit("print_job", {"name": "poster"})
    await waits_for(handle, "outside")
    await handle.cancel()
    result = await handle.result(30)
    assert (result.status, result.in_doubt, result.attempts) == ("cancelled", False, 1)
    assert [(line["job"], line["stop"]) for line in served.effects("poster")] == [(None, False), ("job-poster", True)]


async def test_a_tool_asks_a_role_and_then_runs_from_the_top(served, client, operator):
    handle = await client.submit("cancel_order", {"order": "A1", "amount": 2000, "pin": "sesame-4711"})
    await waits_for(handle, "role finance")
    record = await operator.show(handle.id)
    assert (record.summary, record.role, record.attempts) == ("Refund 2000 **********", "finance", 0)
    (notice,) = await eventually(lambda: [line for line in served.effects("notices") if line["id"] == handle.id])
    assert (notice["summary"], notice["role"], notice["arguments"]["amount"]) == (record.summary, "finance", 2000)

    for decide in (operator.approve, operator.deny):
        with pytest.raises(Refused, match="role finance"):
            await decide(handle.id, by="intern")
    await operator.approve(handle.id, by="treasurer")
    assert (await handle.result(30)).ok
    assert [(line["amount"], line["attempt"]) for line in served.effects("A1")] == [(2000, 1)]


async def test_another_summary_needs_another_approval_and_a_denial_spends_nothing(served, client, operator):
    run = client.run("asked-twice")
    handle = await run.submit("cancel_order", {"order": "A2", "amount": 2000, "role": None})
    await waits_for(handle, "approval")
    await operator.approve(handle.id, arguments={"amount": 900})

    async def asks_again():
        return (await handle.state()).summary == "Refund 900"

    await eventually(asks_again)
    await operator.deny(handle.id, request=2)
    assert (await handle.result(30)).status == "rejected" and not served.effects("A2")
    assert (await run.spent()).cost == 0


async def test_an_unknown_role_is_refused(client):
    result = await client.call("cancel_order", {"order": "A3", "amount": 1, "role": "legal"}, timeout=30)
    assert (result.status, result.error.code) == ("rejected", "unknown_role")


async def test_changed_arguments_are_checked_like_new_ones_and_told_to_the_caller(client, operator):
    run, asked = client.run("changed", budget=Budget(cost=600)), {"order": "P1", "amount": 500, "pin": "sesame"}
    handle, _ = await run.submit("pay", asked, key="k"), await client.submit("pay", {"order": "P2", "amount": 1})
    for arguments, error, said in (
        ({"amount": "lots"}, ConfigError, "amount"),
        ({"amount": 700}, Refused, "budget"),
        ({"order": "P2"}, Refused, "key"),
    ):
        with pytest.raises(error, match=said):
            await operator.approve(handle.id, arguments=arguments, by="treasurer")

    shown = (await operator.show(handle.id)).arguments
    assert shown == {"order": "P1", "amount": 500, "pin": "**********", "currency": "USD"}
    record = await operator.approve(handle.id, arguments=shown | {"amount": 200}, by="treasurer")
    assert record.arguments["amount"] == 200 and "sesame" not in repr(record._state)
    result = await handle.result(30)
    assert (result.output, result.changed_arguments) == ([200, "USD", "sesame"], {"amount": 200})
    assert (await run.spent()).cost == 200
    assert (await run.call("pay", asked, key="k", timeout=30)).duplicate


async def test_a_completion_token_reaches_no_log(served, client, operator):
    handle = await client.submit("render", {"name": "logged"})
    await waits_for(handle, "outside")
    signature = (await token_of(served, "logged")).rpartition(".")[2]
    shown = repr(await operator.show(handle.id)) + "".join(path.read_text() for path in served.folder.glob("*.log"))
    assert "reference=" in shown and signature not in shown
    assert "to be completed" in next(tool for tool in (await operator.status()).tools if tool.name == "render").waiting


async def test_answering_a_tools_question_does_not_pass_its_rule_without_the_role(client, operator):
    handle = await client.submit("transfer", {"amount": 50})
    await waits_for(handle, "approval")
    with pytest.raises(Refused, match="role finance"):
        await operator.approve(handle.id, arguments={"amount": 5000}, by="intern")
    await operator.approve(handle.id, arguments={"amount": 5000}, by="treasurer")
    assert (await handle.result(30)).output == 5000
