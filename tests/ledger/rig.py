"""The real scripts on a real Redis, with no worker, and a clock that the test moves.

Whatever the ledger's tests know of key names is in this file. Actions are read through the scripts.
"""

import itertools
import json
import uuid

from redis.exceptions import NoScriptError

from benchmarks.chaos.systems import STANDING
from executor_pool.ledger.journal import read_journal
from executor_pool.ledger.scripts import DECIDE, READ
from executor_pool.ledger.work import Membership, WorkLedger
from executor_pool.settings import Settings
from planner_client.protocol import codec
from planner_client.protocol.calls import Call
from planner_client.protocol.catalog import Catalog
from planner_client.protocol.scripts import CANCEL, RUN, SUBMIT, WATCH, read_items, read_reply
from planner_client.protocol.submission import Submission, caller_key

SECOND, HOUR, DAY = 1000, 3_600_000, 86_400_000
LEASE = 10 * SECOND

# Redis expires keys by its own clock, so this takes the time that the test has skipped off their lives.
_AGE = """
for _, key in ipairs(redis.call('KEYS', ARGV[1] .. '*')) do
  local left = redis.call('PTTL', key)
  if left >= 0 then redis.call('PEXPIRE', key, left - ARGV[2]) end
end
"""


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
        if self.twice:
            self.send_once(script, request)
        return self.send_once(script, request)

    def send_once(self, script, request):
        try:
            reply = complete(self.command("EVALSHA", script.sha, 0, self.prefix, codec.dumps(request)))
        except NoScriptError:
            reply = complete(self.command("EVAL", script.source, 0, self.prefix, codec.dumps(request)))
        return read_reply(reply)

    async def run(self, script, request, patience=None):
        return self.send(script, request)

    async def command(self, *words, patience=None):
        connection = self.redis.connection_pool.get_connection()
        try:
            connection.send_command(*words)
            return connection.read_response(disable_decoding=True)
        finally:
            self.redis.connection_pool.release(connection)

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

    def age(self, ms):
        """`advance`, in which keys also expire. The worker stays registered."""
        self.advance(ms)
        self.redis.eval(_AGE, 0, self.prefix, ms)
        complete(self._work.publish(only_if_empty=True))

    def submit(self, tool, arguments=None, *, planner="agent", runs=None, replay=None, **options):
        """The view of the action that the call became or joined, or a refusal. `asked` is the call's own id."""
        submission = Submission(Call(tool, arguments, **options), planner, waiter=planner, runs=runs, replay=replay)
        return self.submit_together([submission])[0]

    def submit_together(self, submissions):
        request = {"catalog": self.catalog.version, "calls": [each.prepare(self.catalog) for each in submissions]}
        return [
            {**({"action": self.state(each.id)} if reply == "queued" else reply), "asked": each.id}
            for each, reply in zip(submissions, self.store.send(SUBMIT, request), strict=True)
        ]

    def add(self, *call, **options):
        return self.submit(*call, **options)["action"]["id"]

    def replay(self, action_id, arguments=None, *, allow_unknown=False):
        state = self.state(action_id)
        arguments = arguments or self.read([action_id])[0]["input"]["arguments"]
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
        self.redis.rpop(f"{self.prefix}wake:{self.group}")
        self.handed_over, _ = complete(self._work.claim(lease, slots, 20))
        return lease, [item["action"] for item in self.handed_over]

    def report(self, action_id, lease, kind, **more):
        report = {"id": action_id, "lease": lease, "kind": kind, **more}
        if kind in ("returned", "bad_output"):
            report.setdefault("output", json.dumps(lease))
        if kind not in ("returned", "unstarted"):
            report |= {"error": {"code": kind, "message": kind}, "revision": self.state(action_id).get("revision")}
        return report

    def finish(self, *report, **more):
        self.finish_together([self.report(*report, **more)])

    def finish_together(self, reports):
        complete(self._work.finish(reports))

    def work(self, kind="returned", **more):
        """Starts everything that may start, and ends it in this way."""
        while (claim := self.claim())[1]:
            for action in claim[1]:
                self.finish(action["id"], claim[0], kind, **more)

    def upkeep(self, leases=(), **options):
        return complete(self._work.upkeep(list(leases), {}, **options))

    def pass_time(self, ms):
        """Lets keys expire, and has upkeep do all that falls due."""
        self.age(ms)
        while self.upkeep().due_in == 0:
            pass
        self.age(1)

    def cancel(self, action_id, **who):
        return self.store.send(CANCEL, {"ids": [action_id], "by": "someone", **who})[0]

    def decide(self, action_id, verdict):
        request = {"id": action_id, "verdict": verdict, "by": "operator", "token": uuid.uuid4().hex}
        return self.store.send(DECIDE, {**request, "output": '"resolved"'})["applied"]

    def watch(self, action_id):
        return self.store.send(WATCH, {"ids": [action_id], "waiter": "watcher"})[0]

    def change_run(self, runs, **changes):
        return self.store.send(RUN, {"runs": runs, **changes})["run"]

    def read(self, ids):
        return self.store.send_once(READ, {"ids": list(ids)})

    def state(self, action_id):
        (view,) = self.read([action_id])
        return view and view["action"]

    def status(self, action_id):
        return self.state(action_id)["status"]

    def heard(self, client):
        """Takes what has come to a client's result stream."""
        key = f"{self.prefix}results:{client}"
        entries = complete(self.store.command("XRANGE", key, "-", "+"))
        if entries:
            self.redis.xtrim(key, 0, approximate=False)
        items = (item for _, flat in entries for item in read_items(flat, b"id"))
        return [{name.decode(): json.loads(text) for name, text in item.items() if name != b"id"} for item in items]

    def wake_ups(self):
        return self.redis.lrange(f"{self.prefix}wake:{self.group}", 0, -1)

    def find(self, key, planner="agent"):
        """The id that a caller's key leads to."""
        return self.redis.get(f"{self.prefix}key:{caller_key(planner, None, key)}")

    def listed(self, index):
        return set(self.redis.zrange(f"{self.prefix}index:{index}", 0, -1))

    def counts(self):
        """By (tool, counter), without those that stand at 0."""
        stored = self.redis.hgetall(self.prefix + "counts")
        return {tuple(name.split()): int(count) for name, count in stored.items() if int(count)}

    def open_count(self):
        return int(self.redis.hget(self.prefix + "meta", "open") or 0)

    def runs(self, refs):
        """As stored, or None. Asking through the script would open them."""
        return [json.loads(run or "null") for run in self.redis.mget([f"{self.prefix}run:{ref}" for ref in refs])]

    def journal(self):
        return complete(read_journal(self.store, count=1_000_000))

    def events(self):
        return [event for entry in self.journal() for event in entry.events]

    def keys(self):
        return [key.removeprefix(self.prefix) for key in self.redis.keys(self.prefix + "*")]

    def leaks(self):
        """The keys that would stay for good, and should not."""
        passing = (name for name in self.keys() if not STANDING.fullmatch(name))
        return [name for name in passing if self.redis.pttl(self.prefix + name) == -1]

    def clear(self):
        self.redis.delete(*(self.prefix + name for name in self.keys()))
