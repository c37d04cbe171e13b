"""A secret that comes back from outside the pool: in a completion, or in a person's decision."""

import pytest

from planner_client.core.codec import MASK
from tests.waits.test_outside import waits_for

from .test_erase import places


def call_of(desk, **more):
    pin = f"pin/{desk.name}"
    return {"job": desk.name, "pin": pin, **more}, f"Used {pin}"


async def is_on_record(desk):
    await desk.record()
    return any(place.startswith(("audit", "journal")) for place in places(desk, f"pin/{desk.name}"))


@pytest.mark.parametrize("is_early", [False, True])
@pytest.mark.parametrize("given", ["output", "error"])
async def test_a_completion_is_recorded_masked(desk, given, is_early):
    arguments, said = call_of(desk)
    if is_early:
        assert await desk.client.complete(desk.name, **{given: said})
    handle = await desk.client.submit("unlock", arguments)
    if not is_early:
        await waits_for(handle, "outside")
        assert await desk.client.complete(desk.name, **{given: said})
    result = await handle.result()
    assert not await is_on_record(desk)
    if given == "output":
        shown = await desk.operator.show(handle.id)
        assert (result.output, shown.output) == (said, MASK if is_early else f"Used {MASK}")
    else:
        assert ("may hold a secret" if is_early else f"Used {MASK}") in result.error.message


@pytest.mark.parametrize(
    ("outcome", "is_forgotten", "output"),
    [("succeeded", False, f"Used {MASK}"), ("failed", False, None), ("succeeded", True, MASK)],
)
async def test_a_persons_word_is_recorded_masked(desk, outcome, is_forgotten, output):
    arguments, said = call_of(desk, is_cut_off=True)
    unknown = await desk.client.call("unlock", arguments)
    if is_forgotten:
        await desk.record()
        desk.forget(unknown.id)
    shown = await desk.operator.resolve(unknown.id, outcome, output=said, reason=None if is_forgotten else said)
    assert (shown.status, shown.output, await is_on_record(desk)) == (outcome, output, False)


@pytest.mark.parametrize("verdict", ["approve", "deny"])
@pytest.mark.parametrize("tool", ["wire", "top_up"])
async def test_the_reason_for_a_verdict_is_recorded_masked(desk, tool, verdict):
    arguments, said = call_of(desk)
    handle = await desk.client.submit(tool, {"pin": arguments["pin"]}, user="ann")
    decider, who = (desk.operator, {}) if tool == "wire" else (desk.client, {"user": "ann"})
    await getattr(decider, verdict)(handle.id, reason=said, **who)
    assert (await handle.result()).ok == (verdict == "approve")
    assert (await desk.operator.show(handle.id)).decisions["approval"].reason == f"Used {MASK}"
    assert not await is_on_record(desk)


async def test_a_completion_of_a_purged_call_is_recorded_masked(desk):
    arguments, said = call_of(desk)
    handle = await desk.client.submit("unlock", arguments, key="k")
    await waits_for(handle, "outside")
    await handle.cancel()
    await desk.operator.resolve(handle.id, "failed")
    await desk.record()
    assert len((await desk.operator.purge([handle.id])).actions) == 1
    assert await desk.client.complete(desk.name, output=said)
    assert not await is_on_record(desk)
    assert (await desk.client.handle(handle.id).result()).output == said
