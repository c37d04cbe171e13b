"""The real operations on a real Redis, with no worker, and a clock that the test moves.

Whatever the ledger's tests know of key names is in this file. Actions are read through the operations.
"""

import asyncio
import itertools
import json
import uuid
from collections import Counter
from types import SimpleNamespace

from redis import OutOfMemoryError

from benchmarks.chaos.systems import STANDING
from executor_pool.ledger import library
from executor_pool.ledger.journal import read_journal
from executor_pool.ledger.record import unpack
from executor_pool.ledger.review import change, review
from executor_pool.ledger.tool_values import Rival
from executor_pool.ledger.work import Membership, WorkLedger
from executor_pool.settings import Settings
from planner_client._stored_run import StoredRun
from planner_client.core import PROTOCOL, codec
from planner_client.core.calls import Call
from planner_client.core.wire import read_items, read_reply
from planner_client.judging.catalog import Catalog
from planner_client.judging.submission import Submission, caller_key
from planner_client.ledger.operations import completion_token, watch
from planner_client.redis.address import Address
from planner_client.redis.store import Store

from . import lives

SECOND, HOUR, DAY = 1000, 3_600_000, 86_400_000
LEASE = 10 * SECOND


def complete(coroutine):
    """Runs a coroutine that never has to wait."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value
    raise AssertionError("it waited")


class BlockingStore:
    """A `Store` without an event loop. With `twice`, each operation's first reply is lost."""

    patience = breaks = _precautions = _server = 0
    scan, name_of = Store.scan, Store.name_of

    def __init__(self, redis, namespace):
        self.redis, self.address = redis, Address("redis://localhost", namespace)
        self.prefix, self.function = self.address.prefix, self.address.function
        self.twice, self.last, self.lost_reply = False, None, None
        redis.function_load(lives.with_still_lives(library.source(self.address)))

    def stop_real_time(self):
        """For counts of commands. By Redis's clock, the ledger reads its settings and INFO again now and then."""
        before, after = lives.with_still_lives(library.source(self.address)).split("call('TIME')")
        self.redis.function_load(f"{before}{{{self.redis.time()[0] + 1}, 0}}{after}", replace=True)

    def key(self, name):
        return self.prefix + name

    def send(self, *call):
        self.last = call
        self.lost_reply = self.send_once(*call) if self.twice else None
        return self.send_once(*call)

    def send_once(self, operation, request, *texts):
        fcall, function, *words = *self.fcall(operation, request), *texts
        try:
            return read_reply(*self.together([(fcall, function, *words)]))
        except OutOfMemoryError:  # as `Store` does; Lua's garbage alone can take a small Redis past its maxmemory
            return read_reply(*self.together([(fcall, f"{function}_full", *words)]))

    def fcall(self, operation, request):
        return "FCALL", self.function, 0, operation, PROTOCOL, codec.dumps(request)

    def together(self, commands):
        """The replies as bytes, from one round trip."""
        connection = self.redis.connection_pool.get_connection()
        try:
            connection.send_packed_command(connection.pack_commands(commands))
            return [connection.read_response(disable_decoding=True) for _ in commands]
        finally:
            self.redis.connection_pool.release(connection)

    async def run(self, operation, request, *texts, patience=None):
        return self.send(operation, request, *texts)

    async def command(self, *words, patience=None):
        return self.together([words])[0]

    async def hash(self, name):
        return self.redis.hgetall(self.key(name))


def worker_of(registry, **settings):
    return Membership("worker", registry, registry._tools, Settings(lease_seconds=LEASE / SECOND, **settings))


def _is_question(reply):
    return "compare" in reply or "tenant" in reply


def _unpacked(views):
    return [view and {**view, "action": unpack(view["id"], view["action"])} for view in views]


def _counts(pairs):
    return {tuple(name.split()): int(count) for name, count in pairs if int(count)}


def _news(entries):
    items = (item for _, flat in entries for item in read_items(flat, b"id"))
    return [{name.decode(): json.loads(text) for name, text in item.items() if name != b"id"} for item in items]


def _texts(replies):
    return [reply.decode() for reply in replies]


class Rig:
    def __init__(self, redis, registry, **settings):
        self.store = BlockingStore(redis, f"t{uuid.uuid4().hex[:10]}")
        self.redis, self.prefix = redis, self.store.prefix
        self.now = 1_547_539_200_000  # 2019-01-15 08:00, long past, so that no real day comes to overtake it
        self.advance(0)
        self._leases, self._has_scheduled = itertools.count(), False
        self.deploy(registry, **settings)

    def deploy(self, registry, **settings):
        self.join(worker_of(registry, **settings))

    def join(self, member):
        self._work, self.group, self.tools = WorkLedger(self.store, member), member.group, member.tools
        complete(self._work.publish())
        self.catalog = complete(Catalog.load(self.store))

    def publish_option(self, tool, **options):
        """As a worker of a later release would."""
        published = json.loads(self.redis.hget(self.prefix + "tools", tool))
        self.redis.hset(self.prefix + "tools", tool, json.dumps(published | options))
        self.catalog = complete(Catalog.load(self.store))

    def advance(self, ms):
        self.now += ms
        self.redis.hset(self.prefix + "meta", "clock", self.now)

    def age(self, ms):
        """`advance`, in which keys also expire. The worker stays registered."""
        self.advance(ms)
        lives.age(self.redis, self.prefix, ms)
        complete(self._work.publish(restore=True))

    def submit(self, tool, arguments=None, *, planner="agent", runs=None, replay=None, given=None, **options):
        """The view of the action that the call became or joined, or a refusal. `asked` is the call's own id."""
        submission = Submission(Call(tool, arguments, **options), planner, waiter=planner, runs=runs, replay=replay)
        submission.replayed_input = given
        return self.submit_together([submission])[0]

    def submit_together(self, submissions):
        """Answers the ledger's questions, as a client does. `settled` has their ids, as the ledger took them."""
        replies, unsettled, self.settled = {}, list(submissions), []
        while unsettled:
            request = {"catalog": self.catalog.version, "calls": [each.prepare(self.catalog) for each in unsettled]}
            replies |= zip((each.id for each in unsettled), self.store.send("submit", request), strict=True)
            asked = [each for each in unsettled if replies[each.id] != "queued" and each.answer(replies[each.id])]
            lost = dict(zip((each.id for each in unsettled), self.store.lost_reply or (), strict=False))
            taken = [each.id for each in unsettled if each not in asked]
            # A call about which the lost reply had a question was taken only by the request's second copy.
            self.settled += sorted(taken, key=lambda each: _is_question(lost.get(each, ())))
            unsettled = asked
        return [self._view(replies[each.id], each.id) for each in submissions]

    def _view(self, reply, asked):
        view = {"action": {"id": asked}} if reply == "queued" else reply
        state = "action" in view and self.state(view["action"]["id"])  # None for one of which only a key is left
        return {**view, "asked": asked} | ({"action": state} if state else {})

    def add(self, *call, **options):
        return self.submit(*call, **options)["action"]["id"]

    def replay(self, action_id, arguments=None, *, allow_unknown=False):
        state = self.state(action_id)
        given = self.read([action_id], unmasked=True)[0]["input"]
        arguments = arguments or given["arguments"]
        refs = [*reversed(state.get("ancestors", ())), state["run"]] if "run" in state else []
        return self.submit(
            state["tool"],
            arguments,
            planner=state["planner"],
            key=state.get("key"),
            tenant=state.get("tenant"),
            user=state.get("user"),
            given=given,
            runs=[dict(zip(("planner", "id"), ref.split("/"), strict=True)) for ref in refs] or None,
            replay={"original": state, "allow_unknown": allow_unknown, "by": "operator"},
        )

    def claim(self, slots=64, spare=0, running=None, margin=20, keep_back=()):
        """A fresh lease, and the records of what it started. What must be judged again is, as by a worker.

        The actions in `keep_back` are not. If the ledger hands them over, they are in `kept_back`.
        """
        lease = f"lease-{next(self._leases)}"
        self.redis.rpop(f"{self.prefix}wake:{self.group}")
        request = {"lease": lease, "slots": slots, "spare": spare, "running": running or {}, "margin": margin}
        claimed = complete(self._work.work([], request)).claimed
        self.kept_back = [item for item in claimed if "review" in item and item["id"] in keep_back]
        claimed = [item for item in claimed if item not in self.kept_back]
        self.handed_over = [item for item in claimed if "review" not in item]
        self.reviewed = [item["action"]["id"] for item in claimed if "review" in item]
        if reviews := [self.review(item) for item in claimed if "review" in item]:
            self.finish_together(reviews)
        return lease, [item["action"] for item in self.handed_over]

    def review(self, item):
        action = item["action"]
        tool, other = self.tools[action.get("via", action["tool"])], item.get("rival")
        rival = other and Rival(other["id"], other["input"])
        verdict = review(action, item["input"], item.get("shown_input"), tool, self.catalog, item.get("others"), rival)
        return {"id": action["id"], "review": verdict}

    def report(self, action_id, lease, kind, **more):
        report = {"id": action_id, "lease": lease, "kind": kind, **more}
        if kind in ("returned", "bad_output"):
            report.setdefault("output", json.dumps(lease))
        if kind not in ("returned", "unstarted", "deferred", "asks"):
            report |= {"error": {"code": kind, "message": kind}, "revision": self.state(action_id).get("revision")}
        return report

    def finish(self, *report, **more):
        self.finish_together([self.report(*report, **more)])

    def finish_together(self, reports):
        return complete(self._work.work(reports))

    def work(self, kind="returned", **more):
        """Starts everything that may start, and ends it in this way."""
        while (claim := self.claim())[1] or self.reviewed:
            for action in claim[1]:
                self.finish(action["id"], claim[0], kind, **more)

    def upkeep(self, leases=(), **options):
        run = asyncio.run if self._has_scheduled else complete  # what is due is submitted in tasks
        return run(self._work.upkeep(list(leases), {}, **options))

    def schedule(self, schedule):
        self._has_scheduled = True
        return self.store.send("schedule", {"set": schedule, "by": "someone"})

    def unschedule(self, ref):
        return self.store.send_once("schedule", {"drop": ref, "by": "someone"})["done"]

    def schedules(self):
        return [json.loads(stored) for stored in self.redis.hvals(self.prefix + "schedules")]

    def pass_time(self, ms):
        """Lets keys expire, and has upkeep do all that falls due."""
        self.age(ms)
        while self.upkeep().due_in == 0:
            pass
        self.age(1)

    def cancel(self, action_id, **who):
        return self.store.send("cancel", {"ids": [action_id], "by": "someone", **who})[0]

    def decide(self, action_id, verdict):
        """An approval or a denial answers the latest request."""
        number = codec.present(number=(self.state(action_id) or {}).get("asked"))
        request = {"id": action_id, "verdict": verdict, "by": "operator", "token": uuid.uuid4().hex}
        reply = self.store.send("decide", {**request, **number, "output": '"resolved"', "masked_for": action_id})
        return reply is not None and "error" not in reply

    def approve_with(self, action_id, arguments):
        """The ledger's reply. Raises `ConfigError` for arguments that the tool does not take."""
        (view,) = self.read([action_id], unmasked=True)
        made = change(view["action"], view["input"], arguments, self.catalog)
        request = {"id": action_id, "verdict": "approve", "by": "operator", "token": uuid.uuid4().hex}
        return self.store.send("decide", request | codec.present(change=made, number=view["action"]["asked"]))

    def undo(self, runs):
        return complete(StoredRun(self.store, runs).undo())

    def replay_undo(self, action_id, new_id, *, allow_unknown=False):
        replay = {"original": self.state(action_id), "allow_unknown": allow_unknown}
        request = {"action": {"id": new_id, "replay_of": action_id}, "replay": replay, "signature": {"by": "operator"}}
        return self.store.send("replay_undo", request)

    def complete(self, action_id, status):
        signature = completion_token(action_id, self.catalog.salt).rpartition(".")[2]
        end = {"output": '"completed"'} if status == "succeeded" else {"error": {"code": "failed", "message": "No."}}
        completion = {"token": uuid.uuid4().hex, "masked_for": action_id, **end}
        return self.store.send("complete", {"id": action_id, "signature": signature, "completion": completion})

    def watch(self, action_id):
        return complete(watch(self.store, [action_id], "watcher"))[0]

    def change_run(self, runs, **changes):
        return self.store.send("run", {"runs": runs, **changes})

    def read(self, ids, unmasked=False):
        return _unpacked(self.store.send_once("read", {"ids": list(ids), "unmasked": unmasked}))

    def state(self, action_id):
        (view,) = self.read([action_id])
        return view and view["action"]

    def status(self, action_id):
        return self.state(action_id)["status"]

    def heard(self, client):
        """What has come to a client's result stream."""
        return _news(complete(self.store.command("XRANGE", f"{self.prefix}results:{client}", "-", "+")))

    def survey(self, ids, *, runs, tenant, indexes, clients):
        """Much of what the other methods read, in one round trip. It takes what has come to the clients' streams."""
        store, streams = self.store, [f"{self.prefix}results:{client}" for client in clients]
        views, budgets, stored_runs, opened, counts, wake_ups, *rest, _ = store.together(
            [
                store.fcall("read", {"ids": list(ids), "unmasked": True}),
                store.fcall("budget", {"tenants": [tenant]}),
                ("MGET", *(f"{self.prefix}run:{ref}" for ref in runs)),
                ("HGET", self.prefix + "meta", "open"),
                ("HGETALL", self.prefix + "counts"),
                ("LRANGE", f"{self.prefix}wake:{self.group}", 0, -1),
                *(("ZRANGE", f"{self.prefix}index:{index}", 0, -1) for index in indexes),
                *(("XRANGE", stream, "-", "+") for stream in streams),
                ("DEL", *streams),  # or they would expire with later news in them
            ]
        )
        return SimpleNamespace(
            views=_unpacked(read_reply(views)),
            tenant=read_reply(budgets)[0],
            runs=[json.loads(run or "null") for run in stored_runs],
            open_count=int(opened or 0),
            counts=_counts(zip(_texts(counts[::2]), counts[1::2], strict=True)),
            wake_ups=wake_ups,
            listed={index: set(_texts(ids)) for index, ids in zip(indexes, rest, strict=False)},
            heard=dict(zip(clients, map(_news, rest[len(indexes) :]), strict=True)),
        )

    def wake_ups(self, spare=False):
        return self.redis.lrange(f"{self.prefix}wake:{self.group}" + ":spare" * spare, 0, -1)

    def find(self, key, planner="agent", tenant=None):
        """The id that a caller's key leads to."""
        return self.holders([caller_key(planner, tenant, key)])[0]

    def holders(self, digests):
        """The id that each of these keys leads to, or None."""
        replies = self.store.together([self.store.fcall("find", {"digest": digest}) for digest in digests])
        return list(map(read_reply, replies))

    def listed(self, index):
        return set(self.redis.zrange(f"{self.prefix}index:{index}", 0, -1))

    def counts(self):
        """By (tool, counter), without those that stand at 0."""
        return _counts(self.redis.hgetall(self.prefix + "counts").items())

    def open_count(self):
        return int(self.redis.hget(self.prefix + "meta", "open") or 0)

    def runs(self, refs):
        """As stored, or None. Asking through the operation would open them."""
        return [json.loads(run or "null") for run in self.redis.mget([f"{self.prefix}run:{ref}" for ref in refs])]

    def journal(self):
        return complete(read_journal(self.store, count=1_000_000))

    def events(self):
        return [event for entry in self.journal() for event in entry.events]

    def keys(self):
        return [key.removeprefix(self.prefix) for key in self.redis.keys(self.prefix + "*")]

    def kinds_of_keys(self):
        return Counter(name.partition(":")[0] for name in self.keys())

    def bytes_used(self):
        return sum(self.redis.memory_usage(self.prefix + name, samples=0) or 0 for name in self.keys())

    def leaks(self):
        """The keys that would stay for good, and should not."""
        passing = (name for name in self.keys() if not (STANDING.fullmatch(name) or name.startswith("remembered")))
        return [name for name in passing if self.redis.pttl(self.prefix + name) == -1]

    def clear(self):
        self.redis.delete(*(self.prefix + name for name in self.keys()))
        self.redis.function_delete(self.store.function)
