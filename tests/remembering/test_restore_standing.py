"""The policy, pauses, limits, schedules and credentials, after Redis was emptied or went back in time."""

import json

import pytest

from executor_pool.audit.standing import StandingData
from planner_client.judging.schedules import schedule_of
from tests.ledger.rig import HOUR, SECOND

from .losses import both_losses, lose

pytestmark = pytest.mark.usefixtures("recorded")


def schedule(rig, name, tool="send", **arguments):
    rig.schedule(schedule_of("agent", name, tool, {"order": 1, **arguments}, "0 * * * *", "UTC", {}))
    rig.upkeep()


@both_losses
def test_no_right_widens(rig, is_emptied):
    rig.allow("*")
    rig.steer("pause", "look")
    rig.steer("limit", "provider", override={"concurrency": 50})
    copy = rig.copy()
    rig.allow("refund send look")
    rig.steer("resume", "look")
    rig.steer("pause", "send")
    rig.steer("limit", "provider")
    rig.steer("limit", "refund", override={"concurrency": 1})
    rig.end("refund")
    lose(rig, () if is_emptied else copy)
    assert rig.again("pay")[1] == "forbidden"
    for tool, order in (("send", 1), ("look", 1), ("refund", 2), ("refund", 3)):
        rig.again(tool, order)
    assert sorted(each["tool"] for each in rig.claim()[1]) == ["look", "refund"]
    assert rig.redis.hkeys(rig.prefix + "overrides") == ["refund"]


def test_a_workers_file_gives_way_again_to_the_command_that_had_replaced_it(rig):
    def start_with_file():
        entries = {"agent": {"tools": "*", "execute": True}}
        request = {"entries": entries, "digest": "f" * 12, "file": "file-1", "at_start": True, "worker": "w", "by": "w"}
        rig.store.send("set_policy", request)

    start_with_file()
    rig.allow("look")
    rig.record()
    rig.load()
    start_with_file()
    rig.record()
    assert rig.again("send")[1] == "forbidden"


@both_losses
def test_schedules_come_back_and_no_occurrence_comes_twice(rig, is_emptied):
    schedule(rig, "kept")
    schedule(rig, "dropped")
    copy = rig.copy()
    rig.unschedule("agent/dropped")
    schedule(rig, "new", amount=2)
    schedule(rig, "secret", "unlock", pin="4711-pin")
    rig.pass_time(HOUR)
    rig.work()
    before = {each["name"]: each["next_at"] for each in rig.schedules() if each["name"] != "secret"}
    lose(rig, () if is_emptied else copy)
    rig.pass_time(SECOND)
    assert {each["name"]: each["next_at"] for each in rig.schedules()} == before and rig.claim()[1] == []
    assert rig.last_restore.schedules == ["agent/secret"]
    saved = str(StandingData(rig.database, rig.store.address.namespace).values_after(0))
    assert not any(text in saved for text in ("4711-pin", "agent/dropped", rig.catalog.salt))


@both_losses
def test_credentials_come_back_and_one_that_was_deleted_stays_so(rig, is_emptied):
    def change(step, user, **more):
        rig.store.send("account", {"step": step, "user": user, "account": "crm", **more})

    def stored():
        return {name: json.loads(text) for name, text in rig.redis.hgetall(rig.prefix + "credentials").items()}

    change("set", "ann", sealed="key.1")
    change("set", "bob", sealed="key.2")
    rig.record()
    copy = rig.copy()
    change("set", "ann", sealed="key.3")  # none of which is in the journal
    change("disconnect", "bob")
    before = stored()
    lose(rig, () if is_emptied else copy)
    assert stored() == before and "key.3" in str(before)
    with rig.database.reading() as connection:
        assert "bob" not in str(connection.exec_driver_sql("SELECT * FROM audit_standing").all())
