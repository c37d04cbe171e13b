"""A conversation of which a cluster has lost some keys, and kept the others."""

import pytest

from .archives import MINUTE, chat, copy, pass_time, record_of, returning


async def tear(desk, *lost):
    """The recorder then mends the ledger."""
    for name in lost:
        desk.redis.delete(*desk.redis.keys(desk.store.key(f"{name}*")))
    desk.redis.hset(desk.store.key("meta"), "torn", "new")
    await desk.record()


async def copied_chat(desk):
    run = desk.client.run("chat")
    await pass_time(desk, 0)
    await copy(desk)
    await chat(desk, run, "one")
    await pass_time(desk, 6 * MINUTE)
    await copy(desk)
    return run


@pytest.mark.parametrize("lost", [(), ("run:",), ("run-data:",), ("run-events:",), ("run-", "loops")], ids=str)
async def test_it_goes_on_from_the_audits_copy(bare, lost):
    run = await copied_chat(bare)
    await tear(bare, *lost)
    async with returning(bare):
        assert "one" in await chat(bare, run, "two")


async def test_it_goes_on_from_a_copy_that_lacks_its_last_message(bare):
    run = await copied_chat(bare)
    await chat(bare, run, "two")
    await tear(bare, "run-data:")
    async with returning(bare):
        answer = await chat(bare, run, "three")
    assert "one" in answer and "two" not in answer


async def test_what_was_erased_since_the_copy_stays_away(bare):
    run = await copied_chat(bare)
    await bare.store.run("erase_runs", {"ids": [run._scope.ref], "by": "operator"})
    await tear(bare)
    assert "away" not in record_of(bare, run)


@pytest.mark.parametrize("lost", ["run:", "run-data:"])
async def test_what_is_left_of_one_without_a_copy_can_be_erased(bare, lost):
    run = bare.client.run("chat")
    await bare.record()
    await chat(bare, run, "one")
    await tear(bare, lost)
    if lost == "run:":
        await bare.store.run("erase_runs", {"ids": [run._scope.ref], "by": "operator"})
    assert not bare.redis.keys(bare.store.key("run-[de]*"))
