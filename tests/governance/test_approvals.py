import asyncio

import pytest

from planner_client import Refused
from tests.support.pool import Pool
from tests.support.processes import RedisServer, eventually

from .conftest import TOOLS


@pytest.mark.parametrize(("amount", "waits"), [(100, False), ("100.01", True), ("1e3", True), ("99", False)])
async def test_the_condition_decides_who_waits(client, amount, waits):
    handle = await client.submit("refund", {"order_id": "C", "amount": amount})
    assert ((await handle.state()).status == "awaiting_approval") == waits


async def test_people_are_told_and_what_runs_is_what_was_approved(served, client, operator):
    handle = await client.submit("refund", {"order_id": "D", "amount": "250", "pin": "4711"}, key="D")
    [notice] = await eventually(lambda: [n for n in served.effects("notices") if n["action"] == handle.id])
    assert notice["arguments"] == {"order_id": "D", "amount": "250", "pin": "**********"}
    assert (await client.call("refund", {"order_id": "D", "amount": 999}, key="D")).error.code == "key_conflict"
    assert (await client.call("tell_people")).error.code == "unknown_tool"
    await operator.approve(handle.id, by="on-call", reason="checked the order")
    assert (await handle.result(60)).ok
    assert [refund["amount"] for refund in served.effects("refunds") if refund["order"] == "D"] == ["250"]
    decision = (await operator.show(handle.id)).decisions["approval"]
    assert (decision.verdict, decision.by, decision.reason) == ("approve", "on-call", "checked the order")


async def test_a_denials_reason_goes_to_the_model(client, operator):
    handle = await client.submit("refund", {"order_id": "E", "amount": 250})
    await operator.deny(handle.id, by="on-call", reason="offer a voucher")
    result = await handle.result(60)
    assert (result.status, result.error.code) == ("rejected", "denied")
    assert "offer a voucher" in result.error.message
    with pytest.raises(Refused, match="already denied by on-call"):
        await operator.approve(handle.id)


async def test_the_first_decision_wins(client, operator):
    handle = await client.submit("refund", {"order_id": "F", "amount": 250})
    deciding = (decide(handle.id) for decide in (operator.approve, operator.deny) * 3)
    answers = await asyncio.gather(*deciding, return_exceptions=True)
    [winner] = [answer for answer in answers if not isinstance(answer, Refused)]
    assert (await handle.result(60)).ok == (winner.decisions["approval"].verdict == "approve")


async def test_an_approval_that_comes_too_late_runs_nothing(client, operator):
    result = await client.call("refund", {"order_id": "G", "amount": 250}, expires_in=0.05)
    assert (result.status, result.error.code) == ("expired", "approval_expired")
    with pytest.raises(Refused, match="expired"):
        await operator.approve(result.id)


async def test_the_wait_survives_a_restart_of_everything(tmp_path):
    redis = RedisServer(tmp_path, "--appendonly", "yes", "--appendfsync", "always")
    try:
        with Pool(redis.url, tmp_path) as pool:
            worker = pool.worker(TOOLS)
            async with pool.client() as client:
                handle = await client.submit("refund", {"order_id": "H", "amount": 250})
            worker.kill()
            redis.kill()
            redis.start()
            pool.worker(TOOLS)
            assert pool.effects("refunds") == []
            pool.cli("approve", handle.id)
            async with pool.client() as client:
                assert (await client.handle(handle.id).result(60)).ok
    finally:
        redis.kill()
