"""A ledger that has lost some of its keys and kept others, as when a master fails while a cluster moves the slot."""

import asyncio
import random

import pytest
from redis.exceptions import ResponseError

from executor_pool import Account, Limit
from executor_pool.ledger.audit_link import detach
from executor_pool.operations.comparison import mend_without_audit
from executor_pool.settings import Settings
from executor_pool.worker.halts import HaltWatch
from planner_client.judging.catalog import Catalog
from tests.ledger.rig import DAY, HOUR, LEASE, complete

from .audited import registry_of

RUN = [{"planner": "agent", "id": "trip"}]
_IN_ORDER = Limit("in-order", ordered=True, concurrency=1)
_REFUNDS = range(40)  # more than one hash of remembered keys holds


@pytest.fixture
def rig(rig):
    rig.deploy(registry_of(book={"limits": [_IN_ORDER]}))
    rig.allow("*")
    rig.record()
    return rig


def tear(rig, is_lost):
    lost = [rig.prefix + name for name in sorted(rig.keys()) if is_lost(name)]
    rig.redis.delete(rig.prefix + "absent", *lost)
    rig.redis.hset(rig.prefix + "meta", "torn", "new")
    rig.advance(0)


def mend(rig, has_audit=True):
    rig.upkeep()
    if has_audit:
        rig.record()
    else:
        asyncio.run(mend_without_audit(rig.store))
    assert not rig.upkeep().is_halted
    rig.catalog = complete(Catalog.load(rig.store))


def without_audit(rig):
    assert complete(detach(rig.store, {"by": "operator"}))


def fill(rig):
    """Returns the ids of the writes that have run, by order, and of open calls in all manner of waits, by name."""
    done = {order: rig.add("refund", {"order": order}, key=f"k{order}") for order in _REFUNDS}
    rig.work()
    calls = {"running": rig.add("book", {"order": 1}, runs=RUN)}
    rig.start(calls["running"])
    rig.steer("pause", "remind")
    return done, calls | {
        "next": rig.add("book", {"order": 2}, runs=RUN),
        "queued": rig.add("send", {"order": 1}, key="queued"),
        "large": rig.add("send", {"order": 2, "note": "x" * 5000}),
        "later": rig.add("look", {"order": 1}, delay=60),
        "asking": rig.add("pay", {"order": 1}),
        "paused": rig.add("remind", {"order": 1}),
    }


def run_to_the_end(rig, calls):
    """Returns the ids of what started. The running write's worker is lost."""
    started = []
    for wait in (0, *[LEASE // 3] * 7, HOUR):
        rig.pass_time(wait)
        for action_id in rig.listed("unknown"):
            assert rig.decide(action_id, "failed")
        for action_id in rig.listed("awaiting_approval"):
            assert rig.decide(action_id, "approve")
        if wait == HOUR:
            assert calls["paused"] not in started
            rig.steer("resume", "remind")
        while (claim := rig.claim())[1]:
            started += [action["id"] for action in claim[1]]
            rig.finish_together([rig.report(action["id"], claim[0], "returned") for action in claim[1]])
    assert (rig.listed("open"), rig.open_count(), (rig.runs(["agent/trip"])[0] or {}).get("open", 0)) == (set(), 0, 0)
    assert not [
        name for _, name in rig.counts() if name in ("queued", "running", "awaiting_approval") or "hold" in name
    ]
    return started


def assert_nothing_is_repeated(rig, done):
    for order, action_id in done.items():
        assert rig.again("refund", order, **{"key": f"k{order}"} if order % 2 else {}) == (action_id, "succeeded")


@pytest.mark.parametrize(
    "is_lost",
    [lambda name: False, lambda name: not name.startswith(("action:", "payload:"))],
    ids=["nothing is lost", "only the records are left"],
)
def test_open_calls_whose_records_are_left_go_on(rig, is_lost):
    done, calls = fill(rig)
    rig.record()
    tear(rig, is_lost)
    assert rig.upkeep().is_halted
    with pytest.raises(ResponseError, match="compared with the audit"):
        rig.claim()
    mend(rig)
    assert rig.last_restore.was_torn and (rig.last_restore.unknown, rig.last_restore.lost) == (0, 0)
    assert rig.again("send", key="queued") == (calls["queued"], "queued")
    assert_nothing_is_repeated(rig, done)
    assert sorted(run_to_the_end(rig, calls)) == sorted(set(calls.values()) - {calls["running"]})


@pytest.mark.parametrize("seed", (0, 1, 8))
@pytest.mark.parametrize("witness", ["the audit", "the journal"])
def test_whichever_keys_are_lost_no_write_is_repeated_and_every_call_ends(rig, witness, seed):
    if witness == "the journal":
        without_audit(rig)
    done, calls = fill(rig)
    rig.upkeep()
    if witness == "the audit":
        rig.record()
    names = set(rig.keys()) - ({"journal"} if witness == "the journal" else set())
    ordinals = {action_id: str(name) for name, action_id in (done | calls).items()}
    spelled = {name: ordinals.get(name.partition(":")[2], "") + name.partition(":")[0] for name in names}
    tear(rig, lambda name: name in names and random.Random(f"{seed} {spelled[name]}").random() < 0.5)
    mend(rig, has_audit=witness == "the audit")
    assert rig.redis.hexists(rig.prefix + "policy", "agent")
    assert_nothing_is_repeated(rig, done)
    ended = {action_id for action_id in calls.values() if "ended_at" in rig.state(action_id)}
    assert {rig.state(action_id)["error"]["code"] for action_id in ended} <= {"lost", "lost_while_running"}
    assert sorted(run_to_the_end(rig, calls)) == sorted(set(calls.values()) - ended - {calls["running"]})


def test_an_action_whose_payloads_had_all_been_dropped_keeps_its_output(rig):
    lease = rig.start(action := rig.add("send", {"order": 1}))
    rig.complete(action, "succeeded")  # it is kept as a payload until the attempt has ended
    assert f"payload:{action}" in set(rig.keys())
    rig.finish(action, lease, "deferred", defer={"timeout": HOUR})
    assert f"payload:{action}" not in set(rig.keys())
    tear(rig, lambda name: False)
    mend(rig)
    assert rig.read([action])[0]["output"] == "completed"


def test_a_ledger_that_is_torn_again_while_it_is_mended_stays_halted(rig, monkeypatch):
    send = rig.store.send

    def tear_before_the_report(operation, request, *texts):
        if "report" in request:
            monkeypatch.undo()
            tear(rig, lambda name: name.startswith(("key:", "remembered:")))
        return send(operation, request, *texts)

    write = rig.end("refund")
    tear(rig, lambda name: False)
    monkeypatch.setattr(rig.store, "send", tear_before_the_report)
    mend(rig)
    assert len(rig.audit.commands_named("restore")) == 2 and rig.again("refund") == (write, "succeeded")


@pytest.mark.parametrize(("lost", "look"), [("meta", "queued"), ("policy", "forbidden")])
def test_a_policy_of_which_nobody_has_a_copy_forbids_no_less_until_it_is_set_again(rig, lost, look):
    without_audit(rig)
    rig.allow("look")
    tear(rig, lambda name: name == lost)
    rig.deploy(registry_of())  # a worker that starts afresh
    mend(rig, has_audit=False)
    assert [rig.again(tool)[1] for tool in ("look", "send")] == [look, "forbidden"]
    rig.allow("look")
    assert rig.again("look", 2)[1] == "queued"


def test_a_lost_policy_that_named_no_planner_is_whole_once_it_is_set_again(rig):
    roles = {"entries": {"[approvers]": {"lead": ["ann"]}}, "roles_digest": "ab", "by": "operator"}
    rig.store.send("set_policy", {"by": "operator"})
    rig.store.send("set_policy", roles)
    tear(rig, lambda name: name == "policy")
    rig.store.send("set_policy", roles)
    mend(rig)
    assert rig.again("send")[1] == "queued"


@pytest.mark.parametrize(("lost", "counted"), [("nothing", 2), ("run:", 1)])
def test_a_runs_count_is_the_audits_only_if_its_own_is_lost(rig, lost, counted):
    rig.deploy(registry_of(pay={"approval": "called('send') >= 2"}))
    rig.end("send", 1, runs=RUN)
    rig.record()
    rig.end("send", 2, runs=RUN)  # the recorder is behind
    tear(rig, lambda name: name.startswith(lost))
    mend(rig)
    assert rig.runs(["agent/trip"])[0]["tally"]["send"] == [counted, counted]


@pytest.mark.parametrize("condition", ["called('send') >= 1", "untrusted()"])
def test_a_run_whose_past_nobody_knows_is_not_taken_for_a_new_one(rig, condition):
    without_audit(rig)
    rig.deploy(registry_of(pay={"approval": condition}, send={"untrusted": True}))
    rig.end("send", runs=RUN)
    tear(rig, lambda name: name.startswith("run:"))
    mend(rig, has_audit=False)
    pay = rig.add("pay", {"order": 1}, runs=RUN)
    rig.work()
    assert rig.status(pay) == "awaiting_approval"


def test_a_call_that_waited_for_an_account_goes_on_once_that_is_connected(rig):
    rig.deploy(registry_of(look={"account": Account("diary")}), secret_key="ab" * 32)
    look = rig.add("look", {"order": 1}, user="ann")
    rig.work("unconnected", credential={"account": "diary"})
    tear(rig, lambda name: name.startswith("unconnected:"))
    mend(rig)
    rig.store.send("account", {"step": "set", "user": "ann", "account": "diary", "sealed": "key.1"})
    rig.work()
    assert rig.status(look) == "succeeded"


def test_a_run_gets_back_for_its_undo_no_write_that_it_had_let_go_of(rig):
    rig.end("book", 1, runs=RUN)
    rig.record()
    rig.pass_time(9 * DAY)
    rig.pass_time(2 * DAY)
    recent = rig.end("book", 2, runs=RUN)
    tear(rig, lambda name: name == f"action:{recent}")
    mend(rig)
    assert [write["id"] for write in rig.undo(RUN)] == [recent]


def test_a_worker_mends_the_ledger_once_an_audit_that_is_down_has_been_given_up(rig):
    watch = HaltWatch(rig.store, Settings(require_audit=True, database_url="sqlite:////nowhere/audit.db"))
    tear(rig, lambda name: False)
    asyncio.run(watch.compare())
    assert rig.upkeep().is_halted
    without_audit(rig)
    asyncio.run(watch.compare())
    assert not rig.upkeep().is_halted
