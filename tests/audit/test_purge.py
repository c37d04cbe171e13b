from contextlib import suppress

import pytest

from executor_pool import Filter
from planner_client import Agent, NotFound, PoolFull, Refused
from planner_client.models import Scripted
from tests.support.pool import Pool
from tests.support.processes import RedisServer, eventually

from .conftest import Desk, both_databases


async def test_purging_frees_what_has_ended_and_keys_still_guard(desk):
    desk.mend()
    sent = await desk.client.call("send_once", {"to": desk.name, "body": "x" * 9000})
    read, doubted = await desk.client.call("echo"), await desk.fail("crash", "/never")
    waiting = await desk.client.submit("stuck")
    over, going = desk.client.run(f"{desk.name}-over"), desk.client.run(f"{desk.name}-going")
    await over.start(Agent(Scripted("Done.")), "Go")
    await over.close()
    await going.remember(step=1)
    desk.database.migrate()

    assert "Would purge 2 actions" in await desk.cli("purge", "--planner", desk.name, "--dry-run")
    assert (await desk.operator.purge(Filter(planner=desk.name, tool="echo"), dry_run=True)).runs == []
    assert desk.redis.exists(desk.store.key(f"payload:{sent.id}"))
    report = await desk.cli("purge", "--planner", desk.name, "--json")
    assert (report["actions"], report["runs"]) == ([sent.id, read.id], [f"{desk.name}/{over.id}"])
    assert report["left"].keys() == {doubted, waiting.id, f"{desk.name}/{going.id}"}
    assert not desk.redis.exists(desk.store.key(f"payload:{sent.id}"), desk.store.key(f"action:{read.id}"))
    with pytest.raises(NotFound):
        await over.state()

    assert (await desk.client.call("send_once", {"to": desk.name, "body": "x" * 9000})).id == sent.id
    assert len(desk.sent) == 1
    assert (await desk.operator.show(sent.id)).arguments["body"] == "x" * 9000
    assert "Nothing to purge" in await desk.cli("purge", sent.id)
    assert "It has not ended" in await desk.cli("purge", waiting.id, code=1)
    assert "Say which actions" in await desk.cli("purge", code=1)
    await waiting.cancel()


@pytest.mark.parametrize("has_audit", [True, False])
async def test_a_purged_failure_is_replayed_from_the_audit(desk, has_audit):
    failed = await desk.fail(arguments={"body": "hello"})
    if has_audit:
        desk.database.migrate()
    await desk.operator.purge([failed])
    desk.mend()
    if has_audit:
        await desk.operator.wait((await desk.operator.replay(failed)).id)
        assert [effect["body"] for effect in desk.sent] == ["hello"]
    else:
        with pytest.raises(Refused, match="It was purged"):
            await desk.operator.replay(failed)


async def test_purging_and_erasing_work_past_maxmemory(tmp_path, database_url):
    server = RedisServer(tmp_path)
    try:
        async with Desk(Pool(server.url, tmp_path), server.client(), database_url) as desk:
            empty = desk.redis.info("memory")["used_memory"]
            for number in range(20):
                await desk.client.call("absent", {"k" * 500_000: 1}, subject=str(number))
            desk.redis.config_set("maxmemory", empty + 4_000_000)
            with pytest.raises(PoolFull):
                await desk.client.call("absent")
            assert "Erased 1 action" in await desk.cli("erase", "--subject", "0")
            assert "Purged 19 actions" in await desk.cli("purge", "--all")

            async def accepts():
                with suppress(PoolFull):  # Redis frees large values in the background
                    return await desk.client.call("absent")

            await eventually(accepts)
    finally:
        server.kill()


@both_databases
async def test_a_dismissed_failure_needs_nobody_and_can_still_be_replayed(desk):
    kept, forgotten, other = [await desk.fail(to=f"/{number}") for number in range(3)]
    doubted, mine = await desk.fail("crash"), Filter(planner=desk.name)
    await desk.record()
    desk.forget(forgotten)
    assert "Would dismiss 3 actions" in await desk.cli("dismiss", "--planner", desk.name, "--dry-run")
    report = await desk.operator.dismiss_many([kept, forgotten, doubted], by="on-call", reason="a test order")
    assert (report.done, report.skipped) == ([kept, forgotten], {doubted: "Its status is unknown."})
    for _ in ("before the recorder has it", "after"):
        assert sorted(id_ for group in await desk.operator.failures(mine) for id_ in group.ids) == [other, doubted]
        assert (await desk.operator.replay_many(mine, dry_run=True)).done == [other]
        await desk.record()
    desk.forget(kept)
    assert await desk.operator.select(Filter(planner=desk.name, dismissed=True)) == [kept, forgotten]
    for action_id in (kept, forgotten):
        last = (await desk.operator.history(action_id)).events[-1]
        assert (last.type, last.by, last.reason) == ("dismissed", "on-call", "a test order")
    desk.mend()
    assert (await desk.operator.wait((await desk.operator.replay(forgotten)).id)).status == "succeeded"
