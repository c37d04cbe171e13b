"""Calls that belong together: in a line, by a cache, one within another, and undone."""

import asyncio

from planner_client import Budget, Reply, ToolCall
from tests.support.processes import eventually


def steps(pool, order):
    return [line["step"] for line in pool.effects(order)]


async def test_a_retry_is_not_overtaken_by_another_tool_or_planner(served, client):
    async with served.client("other") as other:
        await client.submit("set_address", {"order": "O1"})
        assert (await other.call("ship", {"order": "O1"}, priority=9, timeout=30)).ok
    assert steps(served, "O1") == ["address", "ship"]


async def test_an_unknown_write_holds_its_line_until_it_is_settled_or_replayed(served, client, operator):
    for order in ("O2", "O3"):
        doubt = await client.call("set_address", {"order": order, "how": "doubt"}, timeout=30)
        behind = await client.submit("ship", {"order": order})
        assert doubt.id in (await behind.state()).waiting and (await operator.status()).stuck_lines == 1
        assert (await client.call("ship", {"order": f"not-{order}"}, timeout=30)).ok
        if order == "O2":
            await operator.resolve(doubt.id, "failed")
        else:
            await operator.replay(doubt.id, arguments={"order": order}, allow_unknown=True)
        assert (await behind.result(30)).ok
    assert (steps(served, "O2"), steps(served, "O3")) == (["ship"], ["address", "ship"])


async def test_a_call_for_later_does_not_hold_its_line_meanwhile(client):
    later = await client.submit("ship", {"order": "O4"}, delay=3600)
    assert (await client.call("ship", {"order": "O4"}, timeout=30)).ok
    assert await later.cancel()


async def test_a_cached_read_is_shared_within_a_tenant_and_only_if_it_succeeds(served, client):
    spellings = [{"name": "tea"}, {"name": "tea", "days": 1}, '{"days": "1", "name": "tea"}']
    results = await asyncio.gather(*(client.call("price", each, timeout=30) for each in spellings))
    assert [result.duplicate for result in results] == [False, True, True]
    assert not (await client.call("price", {"name": "tea"}, tenant="acme", timeout=30)).duplicate
    async with served.client("limited") as limited:
        assert (await limited.call("price", {"name": "tea"}, timeout=30)).error.code == "forbidden"
    for _ in range(2):
        assert not (await client.call("price", {"name": "rum", "fails": True}, timeout=30)).duplicate


async def test_more_outer_calls_than_slots_do_not_deadlock(client):
    results = await asyncio.gather(*(client.call("outer", {"name": f"n{each}"}, timeout=60) for each in range(24)))
    assert [result.output for result in results] == [f"n{each}" for each in range(24)]


async def test_an_inner_call_runs_under_the_limits_that_its_outer_calls_hold(served, client):
    results = await asyncio.gather(*(client.call("descend", {"depth": 2}, timeout=60) for _ in range(3)))
    assert [result.output for result in results] == [4, 4, 4]
    assert (await client.call("ship_whole", {"order": "O5"}, timeout=30)).output == "succeeded"


async def test_an_inner_call_has_the_outer_ones_run_rights_and_budget_and_a_retry_joins_it(served, client):
    run = client.run("nested", tenant="acme", budget=Budget(calls=3))
    assert (await run.call("outer", {"name": "once", "fail_first": True}, timeout=30)).attempts == 2
    assert [(line["planner"], line["tenant"], line["run"]) for line in served.effects("once")] == [
        ("tester", "acme", "nested")
    ]
    assert (await run.call("outer", {"name": "dear"}, timeout=30)).error.message == "over_budget"
    async with served.client("limited") as limited:
        assert (await limited.call("outer", {"name": "barred"}, timeout=30)).error.message == "forbidden"


async def test_a_replay_gives_a_failed_inner_call_another_chance(served, client, operator):
    failed = await client.call("outer", {"name": "refused"}, timeout=30)
    served.release("refused")
    assert (await operator.wait((await operator.replay(failed.id)).id, timeout=30)).output == "refused"


async def test_a_cancel_reaches_the_inner_call(served, client, operator):
    handle = await client.submit("visit", {"name": "visited"})
    await eventually(lambda: served.effects("visited"))
    await handle.cancel()
    (inner,) = await operator.actions(tool="stay")
    assert inner.parent_id == handle.id and (await operator.wait(inner.id, timeout=30)).status == "cancelled"


async def test_undo_goes_from_the_latest_back_once_and_says_what_it_could_not_do(served, client, operator):
    run = client.run("trip")
    await run.call("book", {"trip": "T", "leg": "flight"})
    await run.child("trip-car").call("book", {"trip": "T", "leg": "car"})
    for leg, how in (("boat", "stubborn"), ("train", "doubt"), ("hotel", "refuse")):
        await run.call("book", {"trip": "T", "leg": leg, "how": how})
    await run.call("inner", {"name": "no-undo"})
    await run.call("price", {"name": "read"})
    await client.call("book", {"trip": "T", "leg": "anothers"})
    assert (await run.call("book", {"trip": "T", "leg": "anothers"})).duplicate
    await run.cancel()

    for _ in range(2):
        results = await run.undo(timeout=30)
        assert [result.error and result.error.code for result in results] == [
            "no_undo",
            "outcome_unknown",
            "tool_error",
            None,
            None,
        ]
        assert [line["undone"] for line in served.effects("T")] == ["car", "flight"]

    served.release("T")
    assert (await operator.wait((await operator.replay(results[2].id)).id, timeout=30)).status == "succeeded"
    assert (await run.undo(timeout=30))[2].ok
    assert not (await client.call("book", {"trip": "T", "leg": "flight"})).duplicate


async def test_a_turn_can_stop_at_its_first_failure(client):
    calls = [
        ToolCall("book", {"trip": "U", "leg": leg, "how": how})
        for leg, how in zip("abc", ("well", "refuse", "well"), strict=True)
    ]
    turn = await client.run("stops").execute(Reply("", calls), turn=1, stop_on_failure=True)
    assert [result.status for result in turn.results] == ["succeeded", "failed", "cancelled"]


async def test_waiting_for_a_submitted_call_does_not_wait_for_the_outer_calls_own_limit(served, client):
    assert (await client.call("move_and_ship", {"order": "O6"}, timeout=30)).output == ["succeeded"] * 2
    assert steps(served, "O6") == ["address", "ship"]


async def test_an_inner_write_in_doubt_holds_the_line_that_it_borrowed_and_status_names_it(served, client, operator):
    outer = await client.submit("move_and_ship", {"order": "O7", "how": "doubt"})
    behind = await client.submit("ship", {"order": "O7"})
    assert (await outer.result(30)).output == ["unknown"]
    status = await operator.status()
    (line,) = status.stuck
    assert (line.limit, line.key, line.behind) == ("order", "O7", 1)
    assert "1 waits in line" in next(tool for tool in status.tools if tool.name == "ship").waiting
    await operator.resolve(line.action_id, "failed")
    assert (await behind.result(30)).ok


async def test_each_poll_reads_afresh_and_repeats_no_write(served, client):
    handle = await client.submit("await_job", {"name": "polled"})
    await eventually(lambda: len(served.effects("polled")) > 2)
    served.release("polled")
    assert (await handle.result(30)).output == "done" and len(served.effects("start-polled")) == 1


async def test_a_reconcile_function_reads_afresh_each_time_that_it_is_asked(client):
    lookups = ("booking", "cached_booking", "keyed_booking", "booking own-key")
    handles = [await client.submit("book_late", {"lookup": lookup}) for lookup in lookups]

    async def are_settled():
        return "unknown" not in [(await handle.result(30)).status for handle in handles]

    await eventually(are_settled)
    assert [(await handle.result(30)).output for handle in handles] == ["booked"] * len(lookups)


async def test_a_tool_reads_afresh_after_its_approval(served, client, operator):
    handle = await client.submit("settle", {"name": "changes"})

    async def asks(summary):
        return (await handle.state()).summary == summary

    await eventually(lambda: asks("Paid: False"))
    served.release("changes")
    await operator.approve(handle.id)
    await eventually(lambda: asks("Paid: True"))


async def test_what_was_undone_is_done_anew_under_another_key_for_the_provider(served, client):
    run = client.run("again")
    first = await run.call("book_all", {"trip": "V"}, timeout=30)
    for _ in range(2):  # the calls that an undo makes are not undone in turn
        assert [result.ok for result in await run.undo(timeout=30)] == [True, True]
    assert (await client.call("book_all", {"trip": "V"}, timeout=30)).output != first.output
    assert len({line["key"] for line in served.effects("keys-V")}) == 2
