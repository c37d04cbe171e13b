"""The real scripts on a real Redis, with no worker, and a clock that the test moves."""

import itertools
import json
import re
import uuid

from redis.exceptions import NoScriptError

from executor_pool.ledger.scripts import DECIDE, FINISH
from executor_pool.ledger.work import Membership, WorkLedger
from executor_pool.settings import Settings
from planner_client.protocol import codec
from planner_client.protocol.calls import Call
from planner_client.protocol.catalog import Catalog
from planner_client.protocol.scripts import CANCEL, RUN, SUBMIT, WATCH
from planner_client.protocol.submission import Submission, caller_key

SECOND, HOUR, DAY = 1000, 3_600_000, 86_400_000
LEASE = 10 * SECOND

# What may stay for good in an idle pool. Each grows with the tools, limits or planners only.
STANDING = re.compile(r"meta|tools|rules|limits|overrides|policy|health|counts|groups:[\w.-]+|spent:[^/]+/0")


def complete(coroutine):
    """Runs a coroutine that never has to wait."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value
    raise AssertionError("it waited")


class BlockingStore:
    """A `Store` without an event loop. With `twice`, each script's first reply is lost."""

    def __init__(self, redis, prefix):
        self.redis, self.prefix = redis, prefix
        self.twice, self.last = False, None

    def key(self, name):
        return self.prefix + name

    def send(self, script, request):
        self.last = script, request
        for _ in range(1 + self.twice):
            try:
                reply = self.redis.evalsha(script.sha, 0, self.prefix, codec.dumps(request))
            except NoScriptError:
                reply = self.redis.eval(script.source, 0, self.prefix, codec.dumps(request))
        return json.loads(reply)

    async def run(self, script, request, patience=None):
        return self.send(script, request)

    async def command(self, *words, patience=None):
        return [word and word.encode() for word in self.redis.execute_command(*words)]

    async def hash(self, name):
        return self.redis.hgetall(self.key(name))


class Rig:
    def __init__(self, redis, registry, **settings):
        self.redis, self.prefix = redis, f"t{uuid.uuid4().hex[:10]}:"
        self.store = BlockingStore(redis, self.prefix)
        self.now = 1_800_000_000_000
        self.advance(0)
        self._leases = itertools.count()
        self.deploy(registry, **settings)

    def deploy(self, registry, **settings):
        member = Membership("worker", registry, registry._tools, Settings(lease_seconds=LEASE / SECOND, **settings))
        self._work, self.group = WorkLedger(self.store, member), member.group
        complete(self._work.publish())
        self.catalog = complete(Catalog.load(self.store))

    def advance(self, ms):
        self.now += ms
        self.redis.hset(self.prefix + "meta", "clock", self.now)

    def submit(self, tool, arguments=None, *, planner="ann", runs=None, replay=None, **options):
        """The view of the action that the call became or joined, or a refusal. `asked` is the call's own id."""
        submission = Submission(Call(tool, arguments, **options), planner, runs=runs, replay=replay)
        request = {"catalog": self.catalog.version, "calls": [submission.prepare(self.catalog)]}
        (reply,) = self.store.send(SUBMIT, request)
        view = {"action": self.state(submission.id)} if reply == "queued" else reply
        return {**view, "asked": submission.id}

    def add(self, *call, **options):
        return self.submit(*call, **options)["action"]["id"]

    def replay(self, action_id, arguments=None, *, allow_unknown=False):
        state = self.state(action_id)
        arguments = arguments or json.loads(self.redis.hget(f"{self.prefix}action:{action_id}", "input"))["arguments"]
        refs = [*reversed(state.get("ancestors", ())), state["run"]] if "run" in state else []
        return self.submit(
            state["tool"],
            arguments,
            planner=state["planner"],
            key=state.get("key"),
            runs=[dict(zip(("planner", "id"), ref.split("/"), strict=True)) for ref in refs] or None,
            replay={"original": state, "allow_unknown": allow_unknown, "by": "operator"},
        )

    def claim(self, slots=64):
        """A fresh lease, and the states of what it started."""
        lease = f"lease-{next(self._leases)}"
        claimed, _ = complete(self._work.claim(lease, slots, 20))
        return lease, [item["action"] for item in claimed]

    def report(self, action_id, lease, kind, **more):
        report = {"id": action_id, "lease": lease, "kind": kind, **more}
        if kind in ("returned", "bad_output"):
            report.setdefault("output", json.dumps(lease))
        if kind not in ("returned", "unstarted"):
            report |= {"error": {"code": kind, "message": kind}, "revision": self.state(action_id).get("revision")}
        return report

    def finish(self, *report, **more):
        self.store.send(FINISH, {"reports": [self.report(*report, **more)]})

    def work(self, kind="returned", **more):
        """Starts everything that may start, and ends it in this way."""
        while (claim := self.claim())[1]:
            for action in claim[1]:
                self.finish(action["id"], claim[0], kind, **more)

    def upkeep(self, leases=(), **options):
        return complete(self._work.upkeep(list(leases), {}, **options))

    def pass_time(self, ms):
        self.advance(ms)
        while self.upkeep().due_in == 0:
            pass

    def cancel(self, action_id, **who):
        return self.store.send(CANCEL, {"ids": [action_id], "by": "someone", **who})[0]

    def decide(self, action_id, verdict):
        request = {"id": action_id, "verdict": verdict, "by": "operator", "token": uuid.uuid4().hex}
        return self.store.send(DECIDE, {**request, "output": '"resolved"'})["applied"]

    def watch(self, action_id):
        return self.store.send(WATCH, {"ids": [action_id], "waiter": "watcher"})[0]

    def change_run(self, runs, **changes):
        return self.store.send(RUN, {"runs": runs, **changes})["run"]

    def state(self, action_id):
        return json.loads(self.redis.hget(f"{self.prefix}action:{action_id}", "state") or "null")

    def status(self, action_id):
        return self.state(action_id)["status"]

    def life(self, name):
        """A key's milliseconds to live, to the nearest ten minutes, since expiry is on real time. None: for good."""
        left = self.redis.pttl(self.prefix + name)
        return None if left == -1 else round(left / 600_000) * 600_000

    def key_life(self, key, planner="ann"):
        return self.life(f"key:{caller_key(planner, None, key)}")

    def events(self):
        entries = self.redis.xrange(self.prefix + "journal")
        return [event for _, fields in entries for event in json.loads(fields["events"])]

    def keys(self):
        return [key.removeprefix(self.prefix) for key in self.redis.keys(self.prefix + "*")]

    def leaks(self):
        """The keys that would stay for good, and should not."""
        return [name for name in self.keys() if not STANDING.fullmatch(name) and self.life(name) is None]

    def clear(self):
        self.redis.delete(*(self.prefix + name for name in self.keys()))
