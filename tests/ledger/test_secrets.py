"""Redis lets go of a call's secrets once nothing can run with them."""

import json

import pytest
from pydantic import SecretStr

from executor_pool import Registry
from planner_client import ConfigError
from planner_client.core.codec import MASK

from .rig import Rig

PIN, RUN = "pin-4711", [{"planner": "agent", "id": "trip"}]


def registry_of(is_later=False, **options):
    def pay(order: str, pin: SecretStr, amount: int = 1): ...

    def pay_later(order: str, pin: SecretStr, amount: int = 1, note: str = ""): ...

    registry = Registry()
    registry.add(pay_later if is_later else pay, name="pay", key="{order}", approval="amount > 100", **options)
    return registry


@pytest.fixture
def rig(redis_server):
    with redis_server.client() as redis:
        rig = Rig(redis, registry_of())
        yield rig
        rig.clear()


def is_in_redis(rig):
    """Whether the PIN is in any action or payload."""
    records = rig.redis.mget(rig.redis.keys(rig.prefix + "action:*"))
    return PIN in json.dumps([records, [rig.redis.hgetall(key) for key in rig.redis.keys(rig.prefix + "payload:*")]])


@pytest.mark.parametrize("deploys", [False, True])
@pytest.mark.parametrize("change", [None, {"amount": 2}])
def test_a_call_that_has_succeeded_is_told_from_others_without_its_secret(rig, deploys, change):
    call = {"order": "A1", "pin": PIN, "amount": 500 if change else 1}
    first = rig.add("pay", call)
    if change:
        rig.approve_with(first, change)
    assert is_in_redis(rig)
    rig.work()
    assert not is_in_redis(rig)

    if deploys:
        rig.deploy(registry_of(is_later=True))
    assert rig.add("pay", call) == rig.add("pay", call | (change or {})) == first
    for other in ({"pin": "pin-0000"}, {"pin": MASK}, {"amount": 3}):
        assert rig.submit("pay", call | other)["action"]["error"]["code"] == "key_conflict"


def test_a_failure_keeps_its_secret_for_a_replay_and_a_write_for_its_undo(rig):
    rig.deploy(registry_of(undo=lambda ctx, arguments, output: None))
    rig.add("pay", {"order": "A1", "pin": PIN}, runs=RUN)
    rig.work()
    rig.undo(RUN)
    lease, (undo,) = rig.claim()
    assert rig.handed_over[0]["input"]["arguments"]["pin"] == PIN
    rig.finish(undo["id"], lease, "returned")
    assert not is_in_redis(rig)

    rig.add("pay", {"order": "A2", "pin": PIN})
    rig.work("refused")
    assert is_in_redis(rig)


def test_an_undo_that_a_deploy_adds_does_not_run_with_a_mask(rig):
    rig.add("pay", {"order": "A1", "pin": PIN}, runs=RUN)
    rig.work()
    rig.deploy(registry_of(undo=lambda ctx, arguments, output: None))
    assert [write["error"]["code"] for write in rig.undo(RUN)] == ["no_undo"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"pin": f"{MASK}2"}, "still holds the mask"),
        ('{"amount": ', "complete JSON object"),
        ("[2]", "one JSON object"),
    ],
)
def test_an_approvers_change_that_is_half_typed_approves_nothing(rig, change, words):
    waiting = rig.add("pay", {"order": "A1", "pin": PIN, "amount": 500})
    with pytest.raises(ConfigError, match=words):
        rig.approve_with(waiting, change)
    assert rig.status(waiting) == "awaiting_approval"
