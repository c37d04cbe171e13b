"""Random courses of users, workers and providers, on the real ledger and on the model of accounts."""

import itertools
import random

import pytest

from executor_pool import Account, Registry
from executor_pool.ledger.credentials import CredentialLedger
from planner_client.core import codec
from planner_client.core.sealing import UserAccount

from .model.accounts import Accounts
from .model.action import OPEN
from .releases import APPROVAL_LAPSE
from .rig import DAY, LEASE, SECOND, Rig, complete

OWNERS = [("acme", "ann"), ("acme", "bob"), (None, "ann")]
URLS = {f"{name}_url": f"https://diary.example/{name}" for name in ("authorize", "token", "redirect")}
diary, registry = Account("diary", client_id="app", **URLS), Registry()
registry.add(lambda: None, name="add", account=diary)
registry.add(lambda: None, name="pay", account=diary, approval=True, approvers="user")


def whose(owner):
    return UserAccount(*owner, "diary")


class Course:
    """A step that begins something leaves its end in `later`, so that any other steps can come between the two."""

    def __init__(self, redis, seed):
        self.rig = Rig(redis, registry, secret_key="ab" * 32, approval_lapse_seconds=APPROVAL_LAPSE / SECOND)
        self.model, self.random, self.later = Accounts(self.rig.now), random.Random(seed), []
        self.ledger, self._names = CredentialLedger(self.rig.store, "worker", LEASE), itertools.count()
        self.leases = set()
        self.rig.upkeep()

    def name(self):
        return f"key.{next(self._names)}"

    def as_planner(self, step, owner, **more):
        return self.rig.store.send("account", {"step": step, **whose(owner).fields, **more})

    def some_call(self):
        return self.random.choice([call for call in self.model.calls.values() if call.status != "running"] or [None])

    def submit(self, owner):
        tool = self.random.choice(["add", "add", "pay"])
        self.model.submit(self.rig.add(tool, tenant=owner[0], user=owner[1]), owner, tool == "pay")

    def claim(self, _):
        expected, (lease, _) = self.model.may_start(), self.rig.claim()
        items = {item["id"]: item for item in self.rig.handed_over}
        assert items.keys() >= {call.id for call in expected}
        self.leases.add(lease)
        for call in expected:
            call.status, seen = "running", self.model.stored.get(call.owner)
            record = items.pop(call.id).get("credential")
            assert (record and record["sealed"]) == (seen and seen.sealed)
            self.later.append(self.attempt(call, lease, seen, record))
        self.later += [self.exchange(item["action"], lease) for item in items.values()]

    def attempt(self, call, lease, seen, record):
        kind = self.random.choice(["returned", "unauthorized", "unconnected"]) if seen else "unconnected"
        if kind != "unconnected":
            self.rig.finish(call.id, lease, kind, credential={"version": record["version"]})
            call.status = "succeeded" if kind == "returned" else "queued"
            return
        link, name = None, self.name()
        if self.random.random() < 0.8:
            link = complete(self.ledger.add_link(whose(call.owner), "scopes", name, f"url of {name}", "secrets"))
            assert link == self.model.links.setdefault(call.owner, name)
        yield
        lack = codec.present(account="diary", connected=record and record["connected"], link=link)
        self.rig.finish(call.id, lease, kind, credential=lack)
        self.model.lacks(call, seen, link)

    def follow_link(self, owner):
        link = self.random.choice([*self.model.links.values(), "unknown"])
        reply = self.as_planner("connect", owner, link=link, sealed="url", id=f"c{next(self._names)}", planner="app")
        assert ("error" not in reply) == (link == self.model.links.get(owner))

    def exchange(self, action, lease):
        owner, link, end = (action.get("tenant"), action["user"]), action["connects"], self.random.randrange(4)
        if end:
            sealed = self.name() if end > 1 else None
            complete(self.ledger.redeem_link(whose(owner), link, sealed))
            if self.model.links.get(owner) == link:
                self.model.connect(owner, sealed) if sealed else self.model.start_over(owner, declined=True)
        yield
        self.rig.finish(action["id"], lease, "returned" if end else "refused")
        if self.model.links.get(owner) == link:
            self.model.start_over(owner)

    def set_credential(self, owner):
        self.as_planner("set", owner, sealed=(sealed := self.name()))
        self.model.connect(owner, sealed)

    def disconnect(self, owner):
        self.as_planner("disconnect", owner)
        self.model.disconnect(owner)

    def begin_refresh(self, owner):
        if seen := self.model.stored.get(owner):
            self.later.append(self.refresh(owner, seen, complete(self.ledger.read(whose(owner)))["record"]["version"]))

    def refresh(self, owner, seen, version):
        token, (sealed, revoked) = self.name(), self.random.choice([(self.name(), False), (None, False), (None, True)])
        is_locked = "locked" in complete(self.ledger.lock(whose(owner), version, token))
        assert is_locked == self.model.lock(owner, seen, token)
        if is_locked:
            yield
            complete(self.ledger.unlock(whose(owner), version, token, sealed, revoked=revoked))
            self.model.unlock(owner, seen, token, sealed, revoked)

    def decide(self, owner):
        if call := self.some_call():
            asker, verdict = self.random.choice([owner, call.owner, None]), self.random.choice(["approve", "deny"])
            who = codec.present(by="ann", asker=asker and codec.present(tenant=asker[0], user=asker[1]))
            reply = self.rig.store.send(
                "decide", {"id": call.id, "verdict": verdict, "number": 1, "token": self.name(), **who}
            )
            assert bool(reply and "error" not in reply) == self.model.decide(call, asker, verdict)

    def cancel(self, _):
        if call := self.some_call():
            self.rig.cancel(call.id)
            self.model.cancel(call)

    def wait(self, _):
        for _ in range(self.random.choice([1, 5])):
            self.rig.advance(LEASE // 2 - 1)
            self.rig.upkeep(self.leases)
        self.model.now = self.rig.now
        self.model.lapse()

    def go_on(self, _):
        if self.later and next(steps := self.random.choice(self.later), "done"):
            self.later.remove(steps)

    def take_step(self):
        common = [self.submit, self.claim, self.go_on, self.go_on, self.go_on, self.follow_link, self.begin_refresh]
        rare = [self.set_credential, self.disconnect, self.decide, self.decide, self.cancel, self.wait]
        self.rig.store.twice = self.random.random() < 0.3
        self.rig.advance(1)
        self.rig.upkeep(self.leases)
        self.model.now = self.rig.now
        self.model.lapse()
        self.random.choice(3 * common + rare)(self.random.choice(OWNERS))
        self.rig.store.twice = False

    def compare(self):
        calls = list(self.model.calls.values())
        for call, view in zip(calls, self.rig.store.send("watch", {"ids": list(self.model.calls)}), strict=True):
            prompt = view.get("prompt", {})
            assert (view["action"]["status"], "account" in prompt) == (call.status, call.is_held)
            assert prompt.get("connect_url") == (f"url of {call.link}" if call.is_held and call.link else None)
            assert view["action"]["attempts"] == (call.status in ("running", "succeeded"))
        for owner in OWNERS:
            record, stored = complete(self.ledger.read(whose(owner))).get("record"), self.model.stored.get(owner)
            assert (record and record["sealed"]) == (stored and stored.sealed)


@pytest.mark.parametrize("seed", range(4))
def test_accounts_and_confirmations_behave_like_the_model(redis, seed):
    course = Course(redis, seed)
    for _ in range(150):
        course.take_step()
        course.compare()
    while course.later:
        course.go_on(None)
    for call in course.model.calls.values():
        if call.status in OPEN:
            course.rig.cancel(call.id)
    course.rig.work()
    for owner in OWNERS:
        course.disconnect(owner)
    course.rig.pass_time(31 * DAY)
    assert course.rig.leaks() == []
    course.rig.clear()


def test_a_call_that_waits_for_its_user_is_no_overdue_approval(redis):
    own = Registry()
    own.add(lambda: None, name="by_user", approval=True, approvers="user")
    own.add(lambda: None, name="by_staff", approval=True)
    rig, ages = Rig(redis, own), []
    for tool in ("by_user", "by_user", "by_user", "by_staff", "by_user", "by_staff"):
        rig.add(tool, user="ann")
        rig.advance(SECOND)
        ages.append(rig.store.send("vitals", {})["approval_seconds"])
    assert ages == [0, 0, 0, 1, 2, 3]
    rig.clear()


def test_a_crowd_of_waiting_calls_goes_on_in_steps(redis):
    rig = Rig(redis, registry, secret_key="ab" * 32)
    ids = [rig.add("add", user="ann") for _ in range(150)]
    rig.work("unconnected", credential={"account": "diary"})
    assert rig.counts()["add", "hold_account"] == 150
    rig.store.send("account", {"step": "set", "user": "ann", "account": "diary", "sealed": "key.1"})
    assert 0 < rig.counts()["add", "hold_account"] < 150
    rig.pass_time(1)
    rig.work()
    assert {rig.status(each) for each in ids} == {"succeeded"}
    rig.clear()
