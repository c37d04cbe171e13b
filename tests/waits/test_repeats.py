"""Whatever brings a call back, the writes that it may have made are not made again."""

import json

import pytest

from tests.support.processes import eventually


def turn(tool, **arguments):
    call = {"id": "c", "type": "function", "function": {"name": tool, "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "tool_calls": [call]}


async def test_a_call_that_fails_after_an_inner_write_is_in_doubt_and_a_second_try_finishes_it(served, client):
    run = client.run("second-try")
    (first,) = (await run.execute(turn("buy", name="retried"), turn=0)).results
    assert (first.status, first.in_doubt) == ("failed", True)
    assert first.error.message == "It is out of stock. Calls that it had made may have taken effect."
    served.release("stock-retried")
    (second,) = (await run.execute(turn("buy", name="retried"), turn=1)).results
    assert (second.ok, len(served.effects("retried"))) == (True, 1)
    await run.execute(turn("buy", name="retried"), turn=2)  # that one is settled, so this is another purchase
    assert len(served.effects("retried")) == 2


async def test_another_planners_try_joins_the_inner_write(served, client):
    assert (await client.call("buy_once", {"name": "shared"})).in_doubt
    served.release("stock-shared")
    async with served.client("another") as another:
        assert (await another.call("buy_once", {"name": "shared", "note": "other"})).error.code == "key_conflict"
        assert (await another.call("buy_once", {"name": "shared"})).ok
    assert len(served.effects("shared")) == 1


@pytest.mark.parametrize("tool", ["buy", "buy_once"])
async def test_so_does_a_corrected_replay(served, client, operator, tool):
    name = f"corrected-{tool}"
    failed = await client.call(tool, {"name": name})
    served.release(f"stock-{name}")
    replay = await operator.replay(failed.id, arguments={"name": name, "note": "better"})
    assert ((await operator.wait(replay.id, timeout=30)).output, len(served.effects(name))) == ("better", 1)


async def asking(client, name):
    handle = await client.submit("buy", {"name": name, "ask": True})

    async def asks():
        return (await handle.state()).status == "awaiting_approval"

    await eventually(asks)
    return handle


async def test_so_does_a_call_that_an_approver_has_changed(served, client, operator):
    served.release("stock-changed")
    handle = await asking(client, "changed")
    await operator.approve(handle.id, arguments={"note": "changed", "ask": False})
    assert ((await handle.result(30)).output, len(served.effects("changed"))) == ("changed", 1)


async def test_a_call_that_is_denied_after_an_inner_write_is_not_said_never_to_have_run(client, operator):
    handle = await asking(client, "denied")
    await operator.deny(handle.id)
    result = await handle.result(30)
    assert (result.status, result.error.code, result.in_doubt) == ("failed", "denied", True)


async def test_a_models_repeat_of_an_unknown_write_joins_it_in_any_spelling(served, client, operator):
    run, arguments = client.run("repeats"), {"name": "unsure", "lose_reply": True}
    (first,) = (await run.execute(turn("charge", amount="9.50", **arguments), turn=0)).results
    (again,) = (await run.child("delegate").execute(turn("charge", amount=9.5, **arguments), turn=1)).results
    assert (again.id, again.status, again.duplicate) == (first.id, "unknown", True)
    assert len(served.effects("unsure")) == 1
    await operator.resolve(first.id, "failed")
    await run.execute(turn("charge", amount=9.5, **arguments), turn=2)
    assert len(served.effects("unsure")) == 2


async def test_cancelling_a_run_again_leaves_its_undos_alone(served, client, operator):
    run = client.run("cancelled-twice")
    await run.call("book", {"trip": "twice", "leg": "flight"})
    await operator.pause("book.undo")
    try:
        await run.cancel()
        with pytest.raises(TimeoutError):
            await run.undo(timeout=0)
        await run.cancel()
    finally:
        await operator.resume("book.undo")
    assert [result.ok for result in await run.undo(timeout=30)] == [True]
