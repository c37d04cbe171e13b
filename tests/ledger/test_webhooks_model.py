"""Random courses of deferred calls, their callbacks and the notices of their ends, on the ledger and on a model."""

import itertools
import random
from dataclasses import dataclass, field

import pytest

from executor_pool import Registry
from planner_client.ledger.operations import completion_token

from .rig import DAY, HOUR, LEASE, SECOND, Rig

MOST_OPEN, MOST_IN_A_MINUTE, MOST_KEPT = 16, 120, 64

registry = Registry()
registry.add(lambda: None, name="render", webhook=lambda ctx, request: None)
registry.on_end(tools="render", name="tell")(lambda ctx, result: None)

VERDICTS = {
    "succeeded": ("returned", {}),
    "failed": ("refused", {}),
    "waits": ("returned", {"callback": "waits"}),
    "forged": ("refused", {"callback": "refused"}),
}


def send(rig, action_id, digest):
    signature = completion_token(action_id, rig.catalog.salt).rpartition(".")[2]
    callback = {"text": f'{{"body":"{digest}"}}', "digest": digest}
    return rig.store.send("callback", {"id": action_id, "signature": signature, "callback": callback})


@dataclass
class Call:
    """What the ledger should make of one write."""

    status: str = "queued"
    is_deferred: bool = False
    is_completed: bool = False
    is_resolved: bool = False
    attempts: int = 0
    open: dict = field(default_factory=dict)
    """The ids of its callbacks that have yet to be judged, by their digests."""
    ends: list = field(default_factory=list)
    told: list = field(default_factory=list)

    def end(self, status):
        self.status = status
        self.ends.append(status)

    def takes(self, verdict="succeeded"):
        overrules = self.is_resolved and (self.status, verdict) == ("failed", "succeeded")
        return not self.is_completed and (self.status in ("running", "unknown") or overrules)


class Course:
    """An attempt that has been claimed leaves its end in `later`, so that any other steps can come between the two."""

    def __init__(self, redis, seed):
        self.rig, self.random = Rig(redis, registry), random.Random(seed)
        self.calls, self.later, self.leases, self._digests = {}, [], set(), itertools.count()

    def submit(self, _):
        self.calls[self.rig.add("render", tenant="acme", user="ann")] = Call()

    def claim(self, _=None):
        self.rig.advance(LEASE // 4)
        self.rig.upkeep(self.leases)
        lease, _ = self.rig.claim()
        self.leases.add(lease)
        for item in self.rig.handed_over:
            action = item["action"]
            call = self.calls[action.get("callback_of") or action.get("end_of", action["id"])]
            assert (action["tenant"], action["user"]) == ("acme", "ann")
            if "callback_of" in action:
                assert call.is_deferred or call.ends
                assert call.open[item["callback"]["body"]] == action["id"]
                self.later.append((self.judge, call, item, lease))
            elif "end_of" in action:
                assert item["input"]["ended"]["status"] == call.ends[len(call.told)]
                self.later.append((self.tell, call, item, lease))
            else:
                call.status, call.attempts = "running", 1
                self.later.append((self.attempt, call, item, lease))

    def attempt(self, call, item, lease):
        kind = self.random.choice(["deferred"] * 4 + ["returned", "crashed"])
        self.rig.finish(item["id"], lease, kind, defer={"timeout": DAY})
        call.is_deferred = kind == "deferred"
        if not call.is_deferred:
            call.end("succeeded" if kind == "returned" else "unknown")

    def judge(self, call, item, lease):
        if self.random.random() < 0.1 and item["action"]["attempts"] < 3:
            return self.rig.finish(item["id"], lease, "retry")
        kind, more = VERDICTS[verdict := self.random.choice([*VERDICTS, "waits", "forged"])]
        self.rig.finish(item["id"], lease, kind, **more)
        del call.open[item["callback"]["body"]]
        if not more and call.takes(verdict):
            call.is_completed = True
            call.end(verdict)

    def tell(self, call, item, lease):
        if self.random.random() < 0.3:
            return self.rig.finish(item["id"], lease, "crashed")
        self.rig.finish(item["id"], lease, "returned")
        call.told.append(item["input"]["ended"]["status"])

    def call_back(self, action_id):
        call = self.calls[action_id]
        digest = self.random.choice([f"d{next(self._digests)}"] * 3 + list(call.open)[:1])
        reply = send(self.rig, action_id, digest)
        if not call.takes():
            assert reply == "late"
        elif digest not in call.open and len(call.open) == MOST_OPEN:
            assert reply == "full"
        else:
            assert reply["id"] == call.open.setdefault(digest, reply["id"])

    def cancel(self, action_id):
        if (call := self.calls[action_id]).status == "queued" or (call.is_deferred and not call.ends):
            self.rig.cancel(action_id)
            call.end("unknown" if call.is_deferred else "cancelled")

    def resolve(self, action_id):
        if (call := self.calls[action_id]).status == "unknown":
            verdict = self.random.choice(["succeeded", "failed"])
            assert self.rig.decide(action_id, verdict)
            call.is_resolved = True
            call.end(verdict)

    def go_on(self, _=None):
        if self.later:
            step, *arguments = self.later.pop(self.random.randrange(len(self.later)))
            step(*arguments)

    def take_step(self):
        steps = [self.submit, self.cancel, self.resolve, *[self.claim] * 3, *[self.call_back, self.go_on] * 6]
        self.rig.store.twice = self.random.random() < 0.3
        self.random.choice(steps)(self.random.choice(list(self.calls)[-3:]))
        self.rig.store.twice = False

    def compare(self):
        for call, view in zip(
            self.calls.values(), self.rig.store.send("watch", {"ids": list(self.calls)}), strict=True
        ):
            assert (view["action"]["status"], view["action"]["attempts"]) == (call.status, call.attempts)
            if call.is_deferred and not call.ends:
                assert view["waiting"].get("callback") in (call.open.values() or [None])


@pytest.mark.parametrize("seed", range(5))
def test_callbacks_and_notices_behave_like_the_model(redis, seed):
    course = Course(redis, seed)
    course.submit(None)
    for _ in range(200):
        course.take_step()
        course.compare()
    while course.rig.open_count():
        for action_id in course.calls:
            course.cancel(action_id)
        course.claim()
        while course.later:
            course.go_on()
    assert all(call.told == call.ends and not call.open for call in course.calls.values())
    for action_id in course.calls:
        course.resolve(action_id)
    course.rig.work()
    course.rig.pass_time(31 * DAY)
    assert course.rig.leaks() == []
    course.rig.clear()


def test_a_flood_of_callbacks_is_bounded_and_leaves_the_call_as_it_was(redis):
    rig, digests = Rig(redis, registry), map(str, itertools.count())
    flooded, other = rig.add("render"), rig.add("render")
    rig.work("deferred", defer={"timeout": HOUR})
    before, taken = rig.state(flooded), []
    for _ in range(10):
        taken.append(sum(send(rig, flooded, next(digests)) != "full" for _ in range(MOST_OPEN + 1)))
        rig.work("refused", callback="refused")
    assert (max(taken), sum(taken)) == (MOST_OPEN, MOST_IN_A_MINUTE) and send(rig, other, "real") != "full"
    assert len(rig.listed("failed")) == MOST_KEPT == rig.kinds_of_keys()["action"] - 3
    assert not any(redis.hexists(rig.prefix + f"payload:{each}", "callback") for each in rig.listed("failed"))
    assert {name: value for name, value in rig.state(flooded).items() if name not in ("callbacks",)} == before
    rig.pass_time(60 * SECOND)
    send(rig, flooded, "real")
    rig.work()
    assert rig.status(flooded) == rig.status(other) == "succeeded"
    rig.clear()
