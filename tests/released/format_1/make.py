"""Made the data in this folder, once. It is kept to show what the data holds; do not make the data anew.

It runs only on commit 9954e3d: copy tests/released into a checkout of it, and run this module.
"""

import json
import sqlite3
import sys
import tempfile
from contextlib import closing

from executor_pool import SyncOperator
from planner_client import Budget
from tests.support.pool import Pool
from tests.support.processes import ROOT, RedisServer, wait_for

from ..load import FORMAT_1, NAMESPACE
from .agent import GOAL, agent
from .tools import MAKING

DIGESTED = [
    ("send", {"to": "a@example.com"}, {"key": "k1"}),
    ("send", {"to": "a@example.com", "subject": "Hello"}, {"key": "k2"}),
    ("send", {"to": "ä@example.com", "subject": "Grüße"}, {"key": "schlüssel", "tenant": "acme"}),
    ("send", {"to": "b@example.com"}, {}),
    ("refund", {"order_id": "A1"}, {}),
    ("refund", {"order_id": "A1"}, {"tenant": "acme"}),
    ("refund", {"order_id": "A2", "amount": "5.0"}, {}),
    ("refund", {"order_id": "A3", "amount": "19.90"}, {"key": "k3"}),
    ("refund", {"order_id": "A4", "amount": 19.9}, {"key": "k3", "tenant": "globex"}),
    ("settle", {"invoice": 12, "amount": "100.50"}, {}),
    ("settle", {"invoice": "13", "amount": 100}, {}),
    ("ship", {}, {}),
    ("ship", {"number": 2**63 + 1}, {}),
    ("tip", {"amount": "2.50"}, {}),
    ("unlock", {"account": "U1"}, {}),
    ("unlock", {"account": "U2", "pin": "secret-4711"}, {}),
    ("unlock", {"account": "U2", "pin": "secret-4711"}, {"key": "k4", "tenant": "acme"}),
    ("pay", {"order_id": "P0", "amount": "20"}, {}),
    ("pay", {"order_id": "P0", "amount": "20.00", "currency": "EUR"}, {"tenant": "acme"}),
]


class Maker:
    digested = DIGESTED

    def __init__(self, pool, operator, redis):
        self.pool, self.operator, self.redis = pool, operator, redis
        self.clients = {name: pool.sync_client(name) for name in ("support", "billing", "researcher")}
        self.actions = {}

    def submit(self, name, status, tool, arguments, planner="support", run=None, then=None, **options):
        """Waits for `status`. `then` is how the action ends on a later release, once nothing holds it back."""
        handle = (run or self.clients[planner]).submit(tool, arguments, **options)
        call = {"planner": run.planner if run else planner, "tool": tool, "arguments": arguments, "options": options}
        self.actions[name] = {"id": handle.id, "call": call, "run": run and run.id, "joined": handle.duplicate}
        if then:
            self.actions[name]["then"] = dict(zip(("status", "output"), then, strict=True))
        self.until(handle.id, lambda record: record.status == status)
        return handle.id

    def until(self, action_id, condition):
        wait_for(lambda: condition(self.operator.show(action_id)))

    def until_retried(self, action_id):
        self.until(action_id, lambda record: record.status == "queued" and record.attempts == 1)

    def digests(self):
        cases = []
        for number, (tool, arguments, options) in enumerate(self.digested):
            action_id = self.submit(f"digest-{number}", "succeeded", tool, arguments, **options)
            state = self.operator.show(action_id)._state
            found = {name: state.get(name) for name in ("caller_key", "tool_key", "idempotency_key", "fingerprint")}
            cases.append({"id": action_id, "call": self.actions[f"digest-{number}"]["call"], **found})
        return {"salt": self.redis.hget(f"{NAMESPACE}:meta", "salt"), "cases": cases}

    def ended(self):
        submit, operator = self.submit, self.operator
        submit("large-output", "succeeded", "echo", {"text": "0123456789", "times": 1050}, metadata={"ticket": 7})
        submit("failed", "failed", "book", {"order_id": "B1", "how": "refuse"}, key="failed")
        submit("unknown", "unknown", "book", {"order_id": "B2", "how": "doubt"}, key="unknown")
        submit("invalid", "rejected", "send", {"too": "x"})
        submit("forbidden", "rejected", "send", {"to": "x"}, planner="researcher")
        submit("reconciled", "succeeded", "charge", {"order_id": "settled"})
        resolved = submit("resolved", "unknown", "book", {"order_id": "B3", "how": "doubt"})
        operator.resolve(resolved, "succeeded", output="Booked by phone", by="on-call", reason="asked the hotel")
        replayed = submit("replayed", "failed", "book", {"order_id": "B4", "how": "refuse"}, key="replayed")
        replay = operator.replay(replayed, arguments={"order_id": "B4"}, by="on-call", reason="a room is free")
        self.actions["replay"] = {"id": operator.wait(replay.id).id, "replay_of": replayed}
        approved = submit("approved", "awaiting_approval", "pay", {"order_id": "P1", "amount": "150"})
        operator.wait(operator.approve(approved, by="on-call", reason="checked").id)
        denied = submit("denied", "awaiting_approval", "pay", {"order_id": "P2", "amount": "9000"})
        operator.deny(denied, by="on-call", reason="offer a voucher")
        operator.pause("publish", by="on-call", reason="the site is down")
        submit("expired", "expired", "publish", {"title": "late"}, expires_in=0.05)
        operator.cancel(submit("cancelled", "queued", "publish", {"title": "no"}), by="on-call", reason="a mistake")
        for planner, key in (("support", None), ("billing", "join-1"), ("support", "join-2")):
            submit(f"ended-{key or 'holder'}", "succeeded", "refund", {"order_id": "J1"}, planner, key=key)

    def runs(self):
        support = self.clients["support"]
        run = support.run("ticket-7", allow=["echo", "note", "publish"], budget=Budget(calls=5, cost=2), tenant="acme")
        child = run.child("ticket-7-research", planner="researcher", read_only=True, budget=Budget(calls=1))
        run.remember(customer={"id": 2**60, "tags": []})
        self.submit("in-run", "succeeded", "note", {"text": "called back"}, run=run, key="in-run")
        self.submit("in-sub-run", "succeeded", "echo", {"text": "found"}, run=child)
        self.submit("over-budget", "rejected", "echo", {"text": "more"}, run=child)
        self.submit("open-in-run", "queued", "publish", {"title": "run"}, run=run, then=("succeeded", "Published run"))
        closed = support.run("ticket-6")
        self.submit("in-closed-run", "succeeded", "echo", {"text": "over"}, run=closed)
        closed.close()
        state = support.run("loop-1", tenant="acme").start(agent, GOAL)
        self.actions["in-loop"] = {"id": state.pending[0], "then": {"status": "succeeded", "output": "Paid 300 USD"}}
        described = {
            each.id: {"planner": each.planner, "tenant": tenant, "spent": vars(each.spent()), "memory": each.memory()}
            for each, tenant in ((run, "acme"), (child, "acme"), (closed, None))
        }
        described[child.id]["parent"] = run.id
        loop = {"stop": state.stop, "turns": state.turns, "pending": state.pending, "then": "It is paid."}
        return described | {"loop-1": {"planner": "support", "tenant": "acme", "loop": loop}}

    def waiting(self):
        submit, ok = self.submit, "succeeded"
        payment = {"order_id": "P3", "amount": "250", "pin": "secret-0815"}
        told = submit("awaiting", "awaiting_approval", "pay", payment, key="awaiting", then=(ok, "Paid 250 USD"))
        payment = {"order_id": "untold", "amount": "101"}
        untold = submit("awaiting-untold", "awaiting_approval", "pay", payment, then=(ok, "Paid 101 USD"))
        self.actions["notice-sent"] = {"id": self.operator.wait(f"{told}-n").id}
        self.actions["notice-in-backoff"] = {"id": f"{untold}-n", "then": {"status": ok, "output": None}}
        self.until_retried(f"{untold}-n")
        exported = (ok, {"pages": 3, "from": {"page": 2}})
        self.until_retried(submit("in-backoff", "queued", "export", {"pages": 3}, then=exported))
        submit("unsettled", "unknown", "charge", {"order_id": "unsettled"}, then=(ok, "Charged unsettled"))
        asking = wait_for(lambda: self.operator.actions(tool="charge.reconcile", status="queued"))[0].id
        self.until_retried(asking)
        self.actions["reconcile-in-backoff"] = {"id": asking}
        for planner, key in (("support", None), ("billing", "join-3"), ("support", "join-4")):
            published = (ok, "Published news")
            submit(
                f"paused-{key or 'holder'}", "queued", "publish", {"title": "news"}, planner, then=published, key=key
            )
        self.clients["billing"].handle(self.actions["paused-holder"]["id"]).state()  # which signs up as a waiter
        submit("with-deadline", "queued", "publish", {"title": "soon"}, expires_in=86400, then=(ok, "Published soon"))

    def limited(self):
        submit, ok = self.submit, "succeeded"
        self.operator.set_limit("search", rate="3/h", by="on-call", reason="a larger plan")
        for number in range(3):
            submit(f"rate-used-{number}", ok, "search", {"query": f"used {number}"})
        for tenant, priority in (("acme", 0), ("globex", 5), (None, -5)):
            query = f"for {tenant}"
            options = {"tenant": tenant, "priority": priority, "then": (ok, query)}
            submit(f"rate-parked-{tenant or 'nobody'}", "queued", "search", {"query": query}, **options)
        for tenant in ("acme", "globex"):
            submit(f"tokens-used-{tenant}", ok, "complete", {"tokens": 80}, tenant=tenant)
            submit(f"tokens-parked-{tenant}", "queued", "complete", {"tokens": 30}, tenant=tenant, then=(ok, 30))

    def running(self):
        def read(name, status, **options):
            then = ("succeeded", {"name": name, "checkpoint": {"attempt": 1}})
            return self.submit(name, status, "slow_read", {"name": name}, then=then, **options)

        self.until(read("running-read", "running"), lambda record: record.progress)
        self.submit("running-write", "running", "slow_write", {"name": "w"}, key="running", then=("unknown", None))
        read("concurrency-parked-acme", "queued", tenant="acme")
        read("concurrency-parked-globex", "queued", tenant="globex", priority=9, planner="billing")
        wait_for(lambda: "concurrency" in self.operator.show(self.actions["concurrency-parked-globex"]["id"]).waiting)

    def describe(self):
        for action in self.actions.values():
            record = self.operator.show(action["id"])
            action |= {name: getattr(record, name) for name in ("status", "attempts", "idempotency_key", "waiting")}
            action |= {"output": record.output, "code": record.error and record.error.code}
        return self.actions


def dump(redis):
    read = {
        "string": redis.get,
        "hash": lambda key: dict(sorted(redis.hgetall(key).items())),
        "list": lambda key: redis.lrange(key, 0, -1),
        "set": lambda key: sorted(redis.smembers(key)),
        "zset": lambda key: dict(redis.zrange(key, 0, -1, withscores=True, score_cast_func=_score)),
        "stream": lambda key: dict(redis.execute_command("XRANGE", key, "-", "+")),
    }
    redis.set_response_callback("XRANGE", lambda reply, **_: reply)  # an entry of the journal repeats field names
    kinds = {key: redis.type(key) for key in sorted(redis.keys())}
    return {key: {"type": kind, "life_ms": redis.pttl(key), "value": read[kind](key)} for key, kind in kinds.items()}


def _score(text):
    return int(float(text)) if float(text).is_integer() else str(text)


def write(name, content, release=FORMAT_1):
    text = content if isinstance(content, str) else json.dumps(content, indent=1, ensure_ascii=False)
    (release.folder / name).write_text(text.replace(str(ROOT), "/app").replace(sys.prefix, "/usr") + "\n")


def main(folder):
    server, database = RedisServer(folder), f"sqlite:///{folder}/audit.db"
    pool, redis = Pool(server.url, folder, NAMESPACE, database_url=database, lease_seconds=3), server.client()
    try:
        with pool, SyncOperator(server.url, namespace=NAMESPACE, database_url=database) as operator:
            worker = pool.worker(FORMAT_1.tools, "--name", "old@host", env={MAKING: "1"})
            operator.set_policy(FORMAT_1.folder / "policy.toml", by="on-call")
            maker = Maker(pool, operator, redis)
            digests = maker.digests()
            maker.ended()
            runs = maker.runs()
            pool.cli("recorder", "--once")
            recorded = set(maker.actions)
            maker.submit("unrecorded", "succeeded", "send", {"to": "c@example.com"}, key="unrecorded")
            maker.waiting()
            maker.limited()
            maker.running()
            worker.kill()
            actions = {name: {**each, "in_audit": name in recorded} for name, each in maker.describe().items()}
            seconds, micros = redis.time()
            write("redis.json", dump(redis))
            write("digests.json", digests)
            write("manifest.json", {"made_at_ms": seconds * 1000 + micros // 1000, "actions": actions, "runs": runs})
            with closing(sqlite3.connect(f"{folder}/audit.db")) as audit:
                write("audit.sql", "\n".join(audit.iterdump()))
    finally:
        server.kill()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
