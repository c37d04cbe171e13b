import asyncio

import pytest

from executor_pool.audit.filter import Filter
from executor_pool.audit.location import AuditUnavailable
from planner_client import Budget, ConfigError, NotFound, Refused

from .conftest import both_databases


async def replayed(desk, action_id, **options):
    replay = await desk.operator.replay(action_id, **options)
    return await desk.operator.wait(replay.id, timeout=60)


async def forgotten(desk, *ids):
    await desk.record()
    desk.forget(*ids)


async def test_a_replay_has_the_originals_key_and_the_key_leads_to_it(desk):
    failed = await desk.fail(key="k", tenant="acme", metadata={"ticket": 7}, priority=3)
    desk.mend()
    replay = await replayed(desk, failed, by="on-call", reason="the provider is back")
    original = await desk.operator.show(failed)
    assert (replay.status, replay.replay_of, original.replayed_by) == ("succeeded", failed, replay.id)
    assert (replay.planner, replay.tenant, replay.metadata, replay.priority) == (desk.name, "acme", {"ticket": 7}, 3)
    assert (replay.decisions["replay"].by, replay.decisions["replay"].reason) == ("on-call", "the provider is back")
    again = await desk.client.call("send", {"to": desk.name}, key="k", tenant="acme")
    assert (again.id, again.duplicate) == (replay.id, True)
    assert (await desk.operator.replay(failed)).id == replay.id
    assert [sent["key"] for sent in desk.sent] == [original.idempotency_key]


async def test_corrected_arguments_get_another_idempotency_key(desk):
    failed = await desk.fail()
    desk.mend()
    typo = await replayed(desk, failed, arguments={"too": desk.name})
    assert (typo.status, typo.error.code) == ("rejected", "invalid_arguments")
    with pytest.raises(Refused, match=f"Replay its original, {failed}"):
        await desk.operator.replay(typo.id)
    with pytest.raises(ConfigError, match="JSON"):
        await desk.operator.replay(failed, arguments="{")
    await replayed(desk, failed, arguments={"to": desk.name, "body": "better"})
    (sent,) = desk.sent
    assert (sent["body"], sent["key"] != failed) == ("better", True)


async def test_a_replay_that_fails_can_be_replayed(desk):
    failed = await desk.fail()
    second = await replayed(desk, failed)
    assert await desk.operator.select(Filter(planner=desk.name, replayed=False)) == [second.id]
    desk.mend()
    await replayed(desk, second.id)
    assert [sent["key"] for sent in desk.sent] == [failed]


async def test_only_what_ended_badly_is_replayed(desk):
    with pytest.raises(Refused, match="succeeded"):
        await desk.operator.replay((await desk.client.call("echo")).id)
    with pytest.raises(Refused, match="awaiting_approval"):
        await desk.operator.replay((await desk.client.submit("refund", {"to": desk.name})).id)
    with pytest.raises(NotFound):
        await desk.operator.replay("nothing\0\ud800")


@pytest.mark.parametrize("forget", [False, True])
async def test_unknown_needs_the_flag(desk, forget):
    unknown = await desk.fail("crash")
    await forgotten(desk, *[unknown] * forget)
    desk.mend()
    report = await desk.operator.replay_many(Filter(planner=desk.name))
    assert (report.done, "--allow-unknown" in report.skipped[unknown]) == ([], True)
    assert (await replayed(desk, unknown, allow_unknown=True)).status == "succeeded"


@both_databases
async def test_two_operators_at_once_run_each_once_kept_or_forgotten(desk):
    ids = await asyncio.gather(*(desk.fail(to=f"/{n}", key=f"k{n}" if n % 3 else None) for n in range(150)))
    await forgotten(desk, *ids[::2])
    desk.mend()
    which, steps = Filter(planner=desk.name, tool="send"), []
    dry = await desk.operator.replay_many(which, dry_run=True, on_progress=lambda *step: steps.append(step))
    assert (sorted(dry.done), dry.replays, steps[-1], desk.sent) == (sorted(ids), {}, (150, 150), [])
    async with desk.new_operator() as other:
        first, second = await asyncio.gather(desk.operator.replay_many(which), other.replay_many(which))
    assert sorted(first.done + second.done) == sorted(ids)
    for replay_id in {**first.replays, **second.replays}.values():
        await desk.operator.wait(replay_id)
    assert sorted(sent["to"] for sent in desk.sent) == sorted(f"{desk.name}/{n}" for n in range(150))
    assert await desk.operator.failures(which) == []


async def test_a_replay_is_not_made_again_once_redis_has_forgotten_both(desk):
    failed = await desk.fail()
    await forgotten(desk, failed)
    desk.mend()
    replay = await replayed(desk, failed)
    desk.forget(failed, replay.id)  # no recorder has run since
    assert (await desk.operator.replay(failed)).id == replay.id
    assert len(desk.sent) == 1


async def test_a_failure_whose_side_effect_has_since_happened_is_refused(desk):
    failed = await desk.fail("send_once", arguments={"body": "first"})
    desk.mend()
    later = await desk.client.call("send_once", {"to": desk.name, "body": "second"})
    await forgotten(desk, later.id)
    with pytest.raises(Refused, match=f"since succeeded as {later.id}"):
        await desk.operator.replay(failed)
    assert len(desk.sent) == 1


async def test_two_failures_under_one_tool_key_run_once(desk):
    ids = [await desk.fail("send_once"), await desk.fail("send_once")]
    desk.mend()
    report = await desk.operator.replay_many(ids)
    (replay_id,) = set(report.replays.values())
    await desk.operator.wait(replay_id)
    assert (len(report.done), len(desk.sent)) == (1, 1)


async def test_secret_arguments_are_replayed_from_redis_and_never_as_the_mask(desk):
    kept, gone = [await desk.fail("login", arguments={"password": word}) for word in ("hunter-1", "hunter-2")]
    await forgotten(desk, gone)
    desk.mend()
    report = await desk.operator.replay_many(Filter(planner=desk.name))
    assert (report.done, "secret arguments are no longer kept" in report.skipped[gone]) == ([kept], True)
    await desk.operator.wait(report.replays[kept])
    with pytest.raises(Refused, match="still hold the mask"):
        await desk.operator.replay(gone, arguments=(await desk.operator.show(gone)).arguments)
    await replayed(desk, gone, arguments={"to": desk.name, "password": "hunter-3"})
    assert [sent["password"] for sent in desk.sent] == ["hunter-1", "hunter-3"]
    await desk.record()
    assert "hunter" not in str(desk.sql("SELECT * FROM audit_actions") + desk.sql("SELECT * FROM audit_events"))


async def test_a_replay_passes_todays_policy(desk, tmp_path):
    failed = await desk.fail()
    desk.mend()
    (tmp_path / "policy.toml").write_text(f'[planners.{desk.name}]\ntools = ["echo"]\n')
    await desk.operator.set_policy(tmp_path / "policy.toml")
    try:
        assert "would be rejected" in (await desk.operator.replay_many([failed], dry_run=True)).skipped[failed]
        assert "may not call send" in (await desk.operator.replay_many([failed])).skipped[failed]
    finally:
        await desk.operator.set_policy(None)
    assert desk.sent == []
    assert (await replayed(desk, failed)).status == "succeeded"


async def test_a_replay_needs_approval_again(desk):
    handle = await desk.client.submit("refund", {"to": desk.name})
    await desk.operator.approve(handle.id)
    assert (await handle.result(60)).status == "failed"
    assert (await desk.operator.replay(handle.id)).status == "awaiting_approval"


async def test_a_replay_spends_its_runs_budget(desk):
    failed = await desk.client.run("r", budget=Budget(calls=1)).call("send", {"to": desk.name})
    replay = await desk.operator.replay(failed.id)
    assert (replay.status, replay.run_id) == ("rejected", "r")


async def test_a_dry_run_foresees_invalid_arguments(desk):
    failed = await desk.fail()
    report = await desk.operator.replay_many([failed], arguments={"to": []}, dry_run=True)
    assert "Invalid arguments" in report.skipped[failed]
    assert await desk.operator.select(Filter(planner=desk.name)) == [failed]


@pytest.mark.parametrize("clock_shift_ms", [0, -3_600_000])
async def test_after_a_gap_a_forgotten_action_may_have_run(bare, clock_shift_ms):
    rejected = (await bare.client.call("absent")).id
    await bare.record()
    bare.redis.delete(*bare.redis.scan_iter(bare.store.key("*"), count=5000))
    bare.redis.hset(bare.store.key("meta"), "clock", bare.redis.time()[0] * 1000 + 1000 + clock_shift_ms)
    await bare.record()
    with pytest.raises(Refused, match="later gap"):
        await bare.operator.replay(rejected)
    assert (await bare.operator.replay(rejected, allow_unknown=True)).replay_of == rejected


async def test_a_broken_audit_stops_only_what_needs_it(desk, caplog):
    kept, gone = await desk.fail(), await desk.fail()
    desk.forget(gone)
    desk.database.location.file.write_text("not a database" * 100)
    assert (await desk.operator.replay(kept)).replay_of == kept
    assert "Going on with what Redis holds" in caplog.text
    with pytest.raises(AuditUnavailable, match="not a database"):
        await desk.operator.replay(gone)


async def test_cancel_by_filter(desk):
    run = desk.client.run("stale")
    stale = [await run.submit("stuck"), await run.submit("refund", {"to": desk.name})]
    other = await desk.client.submit("stuck")
    await run.call("echo")
    await desk.record()
    which, ids = Filter(planner=desk.name, run_id="stale"), [handle.id for handle in stale]
    assert (await desk.operator.cancel_many(which, dry_run=True)).done == ids
    assert (await desk.operator.cancel_many(which, by="on-call", reason="stale")).done == ids
    assert ["stale" in (await handle.result(60)).error.message for handle in stale] == [True, True]
    assert (await desk.operator.cancel_many(which)).done == []  # though the audit still has them as open
    assert (await other.state()).status == "queued"


async def test_resolve_by_filter_and_the_first_word_stands(desk):
    ids = [await desk.fail("crash", key=key) for key in "ab"]
    failed, which = await desk.fail(), Filter(planner=desk.name)
    assert (await desk.operator.resolve_many(which, "succeeded", dry_run=True)).done == ids
    assert sorted((await desk.operator.resolve_many(which, "succeeded", output={"n": 1}, by="on-call")).done) == ids
    assert (await desk.client.call("crash", {"to": desk.name}, key="a")).output == {"n": 1}
    with pytest.raises(Refused, match="already resolved by on-call"):
        await desk.operator.resolve(ids[0], "failed")
    assert "status is failed" in (await desk.operator.resolve_many([failed], "succeeded")).skipped[failed]


async def test_what_is_resolved_as_failed_replays_without_the_flag(desk):
    unknown = await desk.fail("crash")
    await desk.operator.resolve(unknown, "failed", reason="the provider has no trace")
    desk.mend()
    assert (await replayed(desk, unknown)).status == "succeeded"


async def test_waiting_for_an_action_that_redis_lost_ends(desk):
    handle = await desk.client.submit("refund", {"to": desk.name})
    await forgotten(desk, handle.id)
    with pytest.raises(NotFound, match="does not say how it ended"):
        await desk.operator.wait(handle.id)


async def test_replays_queue_in_the_order_of_their_originals(desk):
    """One with a secret takes a round trip longer to prepare."""
    ids = [await desk.fail("login", arguments={"password": "secret"}), await desk.fail()]
    report = await desk.operator.replay_many(ids)
    for replay_id in report.replays.values():
        await desk.operator.wait(replay_id, timeout=60)
    newest_first = await desk.operator.actions(planner=desk.name, limit=2)
    assert [replay.replay_of for replay in newest_first] == ids[::-1]
