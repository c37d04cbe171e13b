"""One key, one action."""

import asyncio

from tests.support.processes import eventually


def made(served, name, **facts):
    return [effect for effect in served.effects(name) if facts.items() <= effect.items()]


async def test_a_callers_key_runs_once_however_many_send_it(served, client):
    results = await asyncio.gather(*(client.call("send", {"to": "once"}, key="mail-1") for _ in range(100)))
    assert len({result.id for result in results}) == 1
    assert sum(not result.duplicate for result in results) == len(made(served, "sent", to="once")) == 1


async def test_the_same_key_with_another_call_conflicts_and_changes_nothing(client):
    first = await client.call("send", {"to": "a"}, key="taken")
    for tool, arguments in (("send", {"to": "b"}), ("echo", {"value": "a"})):
        assert (await client.call(tool, arguments, key="taken")).error.code == "key_conflict"
    assert (await client.call("send", '{ "to": "a" }', key="taken")).id == first.id


async def test_a_callers_key_belongs_to_its_planner_and_tenant(served, client):
    async with served.client("other") as other:
        for caller, tenant in ((client, None), (client, "acme"), (other, None)):
            assert not (await caller.call("send", {"to": "scoped"}, key="k", tenant=tenant)).duplicate
    assert len({sent["key"] for sent in made(served, "sent", to="scoped")}) == 3


async def test_a_rejection_spends_no_key(client):
    assert (await client.call("send", {}, key="fix-me")).status == "rejected"
    assert (await client.call("send", {"to": "fixed"}, key="fix-me")).ok


async def test_a_tools_key_holds_across_planners_and_spellings(served, client):
    first = await client.call("refund", {"order_id": "A1"})
    async with served.client("other") as other:
        for amount in ("5.00", 5, 5.0):
            again = await other.call("refund", {"amount": amount, "order_id": "A1", "wait": False})
            assert (again.id, again.duplicate) == (first.id, True)
        assert (await other.call("refund", {"order_id": "A1", "amount": 6})).error.code == "key_conflict"
        assert not (await other.call("refund", {"order_id": "A1"}, tenant="acme")).duplicate


async def test_a_failure_frees_a_tools_key_and_corrected_arguments_get_a_new_provider_key(served, client):
    for amount in (5, 5, 6):
        assert (await client.call("refund", {"order_id": "missing-1", "amount": amount})).status == "failed"
    first, same, corrected = (refund["key"] for refund in made(served, "refunds", order="missing-1"))
    assert first == same != corrected


async def test_a_planner_that_joined_only_stops_waiting(served, client):
    arguments = {"order_id": "B1", "wait": True}
    owner = await client.submit("refund", arguments)
    await eventually(lambda: made(served, "refunds", order="B1"))
    async with served.client("other") as other:
        joined = await other.submit("refund", arguments)
        wait = asyncio.create_task(joined.result())
        assert await joined.cancel()
        assert (await wait).status == "cancelled"
    served.release("B1")
    assert (await owner.result()).ok


async def test_a_key_returns_its_failure_until_that_is_replayed(served, client):
    failed = await client.call("send", {"to": "bounce-1"}, key="mail-2")
    served.release("bounce-1")
    assert (await client.call("send", {"to": "bounce-1"}, key="mail-2")).status == "failed"
    async with served.operator() as operator:
        replay = await operator.replay(failed.id)
        assert (await operator.show(failed.id)).replayed_by == replay.id
    result = await client.call("send", {"to": "bounce-1"}, key="mail-2")
    assert (result.id, result.replay_of, result.ok, result.duplicate) == (replay.id, failed.id, True, True)
    first, second = made(served, "sent", to="bounce-1")
    assert first["key"] == second["key"]
