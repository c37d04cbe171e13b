"""A call that is sent again finds its action when only digests of the arguments are left."""

import json

import pytest

from executor_pool.audit.history import PRIVATE

from .releases import registry_of
from .rig import DAY

CHANGE = "work asks; approve_with amount=3; await_verdicts"
# The tool, the amount that the caller states, and what happens after the submit.
PASTS = {
    "an argument became a secret": ("refund", None, "work returned; deploy secret"),
    "an argument became text": ("refund", None, "work returned; deploy text"),
    "its amount became the default": ("refund", 2, "work returned; deploy default"),
    "it was changed": ("refund", None, f"{CHANGE}; work returned"),
    "it was changed after a deploy": ("refund", 2, "work asks; deploy default; approve_with amount=3; work returned"),
    "it was changed and is in doubt": ("save", None, f"{CHANGE}; work timeout; work timeout"),
    "a worker judged the change": ("hold", None, f"{CHANGE}; work timeout; work timeout"),
    "a worker judged its replay": ("book", None, "work refused; deploy default; replay; work returned"),
}


@pytest.fixture(params=["purged", "forgotten"])
def let_go(request):
    """Drops an action's arguments in one of the two ways."""

    def drop(machine, action):
        machine.rig.deploy(registry_of(machine.model.release), keep_failed_seconds=60, keep_waited_seconds=60)
        if request.param == "purged":
            assert machine.rig.store.send("purge", {"ids": [action], "by": "operator"}) == ["purged"]
        else:
            machine.rig.pass_time(2 * DAY)
            assert machine.rig.state(action) is None

    return drop


def send(machine, tool, amount, **options):
    """The action that answers the call, once a worker has judged it if one must."""
    rig = machine.rig
    action = rig.submit(tool, machine.model.release.of(tool).arguments(1, amount), **options)["action"]
    for _ in ("its verdict", "a comparison with the earlier call"):
        if "unjudged" in action:
            rig.claim()
            action = rig.state(action["id"])
    return {"id": action["same_as"]} if "same_as" in action else action


@pytest.mark.parametrize(("tool", "amount", "steps"), PASTS.values(), ids=PASTS)
def test_it_joins_by_either_key_and_other_arguments_conflict(after, let_go, tool, amount, steps):
    machine, _, (*_, last) = after(f"submit {tool} key=k1 {f'amount={amount}' if amount else ''}; {steps}")
    let_go(machine, last)
    for key in ("k1", None):
        assert send(machine, tool, amount, key=key)["id"] == last
        assert send(machine, tool, 7, key=key)["error"]["code"] == "key_conflict"


@pytest.mark.parametrize("tool", ["refund", "book"])
def test_a_call_with_the_approvers_values_joins_too(after, let_go, tool):
    machine, _, (first,) = after(f"submit {tool}; {CHANGE}; work returned")
    let_go(machine, first)
    assert send(machine, tool, 3)["id"] == first


def test_a_repeat_of_an_erased_call_still_hears_that_it_was_changed(after):
    machine, rig, (first,) = after(f"submit refund; {CHANGE}; work returned")
    assert rig.store.send("erase", {"ids": [first], "private": PRIVATE, "by": "operator"}) == ["erased"]
    assert list(json.loads(send(machine, "refund", None)["changed"])) == ["notice"]


@pytest.mark.parametrize("tool", ["save", "hold"])
def test_a_call_with_the_approvers_values_is_the_second_try_of_one_in_doubt(after, let_go, tool):
    machine, rig, (first,) = after(f"submit {tool}; {CHANGE}; work timeout; work timeout")
    provider_key = rig.state(first)["idempotency_key"]
    let_go(machine, first)
    second = send(machine, tool, 3)
    assert (second["status"], second["key_from"], second["idempotency_key"]) == ("queued", first, provider_key)
