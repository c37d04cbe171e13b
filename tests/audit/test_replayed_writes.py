"""A replay makes no write again that its call, or a later one like it, has made."""

import pytest

from executor_pool.audit.filter import Filter
from planner_client import Refused

from .test_replay import replayed


async def forgotten_checkout(desk, tool="checkout", **arguments):
    """A call that failed after its charge, of which Redis knows nothing any more."""
    failed = await desk.fail(tool, arguments=arguments)
    await desk.record()
    made = [record.id for record in await desk.operator.actions(Filter(planner=desk.name))]
    desk.forget(*made)
    desk.mend()
    return failed


async def test_a_replay_from_the_audit_joins_the_inner_calls_that_were_made(desk):
    replay = await replayed(desk, await forgotten_checkout(desk))
    assert (replay.status, [sent["amount"] for sent in desk.sent]) == ("succeeded", [replay.output])


async def test_a_corrected_replay_from_the_audit_joins_them_too(desk):
    failed = await forgotten_checkout(desk, fixed_price=True)
    replay = await replayed(desk, failed, arguments={"to": desk.name, "fixed_price": True})
    assert (replay.output, len(desk.sent)) == (5, 1)


@pytest.mark.parametrize("pin", ["4711", None])
async def test_a_replay_is_told_if_the_audit_has_only_a_masked_output_of_an_inner_call(desk, pin):
    replay = await replayed(desk, await forgotten_checkout(desk, "enrol", pin=pin))
    assert replay.output == [True, bool(pin)]


async def test_a_replay_is_refused_if_the_audit_has_lost_an_inner_write(desk):
    failed = await forgotten_checkout(desk)
    with desk.database.writing() as connection:
        connection.exec_driver_sql("DELETE FROM audit_actions WHERE tool = 'charge'")
    with pytest.raises(Refused, match="no longer on record"):
        await desk.operator.replay(failed)
    assert len(desk.sent) == 1


async def failing(caller, desk, times, **arguments):
    return [(await caller.call("send", {"to": desk.name, **arguments})).id for _ in range(times)]


@pytest.mark.parametrize("in_run", [True, False])
async def test_a_replay_by_filter_skips_a_call_that_has_since_succeeded(desk, in_run):
    caller = desk.client.run("invoices") if in_run else desk.client
    twice, (other,) = await failing(caller, desk, 2), await failing(caller, desk, 1, body="other")
    desk.mend()
    success = await caller.call("send", {"to": desk.name})
    report = await desk.operator.replay_many(Filter(planner=desk.name, tool="send"))
    assert (report.done, list(report.skipped)) == ([other], twice)
    assert success.id in report.skipped[twice[0]]
    assert (await replayed(desk, twice[0])).status == "succeeded"  # by its id, it runs


async def test_a_replay_by_filter_folds_a_runs_identical_failures(desk):
    first, second = [await failing(desk.client.run(name), desk, 3) for name in "ab"]
    loose = await failing(desk.client, desk, 2)
    desk.mend()
    report = await desk.operator.replay_many(Filter(planner=desk.name))
    assert report.done == [first[-1], second[-1], *loose]
    for replay in report.replays.values():
        await desk.operator.wait(replay, timeout=60)
    assert (await desk.operator.replay_many(Filter(planner=desk.name))).done == []
    assert len(desk.sent) == 4
