"""The ledger's rig with an audit beside it, and a Redis whose keys can be emptied or taken back to a copy."""

import asyncio
import json
from contextlib import closing

from pydantic import SecretStr

from executor_pool import Limit, Registry
from executor_pool.audit.database import Database
from executor_pool.audit.location import Location
from executor_pool.audit.reader import Reader
from executor_pool.audit.restores import restore_of
from executor_pool.ledger.audit_link import read_link
from executor_pool.operations.recorder import Recorder
from planner_client.core.calls import Call
from planner_client.judging.submission import Submission, Within, caller_key
from tests.ledger import lives
from tests.ledger.rig import Rig, complete

PROVIDER = Limit("provider", rate="1000/s")


def registry_of(**changes):
    """`changes` are further options, by tool."""
    registry = Registry()

    def tool(order: int, amount: int = 1, note: str = "") -> str: ...
    def with_pin(order: int, pin: SecretStr) -> str: ...
    def undo(order: int, amount: int = 1, note: str = "") -> str: ...

    tools = {
        "refund": {"key": "{order}", "undo": undo, "cost": 1},
        "remind": {"key": "{order}", "key_for": 3 * 86400},
        "save": {"key": "{order}", "effect": "idempotent", "max_attempts": 1},
        "book": {"key": "{order}", "undo": undo},
        "send": {"limits": [PROVIDER]},
        "pay": {"approval": True},
        "look": {"effect": "read"},
    }
    for name, options in tools.items():
        registry.add(tool, name=name, breaker=None, **options | changes.get(name, {}))
    registry.add(with_pin, name="unlock", key="{pin}")
    return registry


async def _here(work, *arguments):
    return work(*arguments)


class Audited(Rig):
    def __init__(self, redis, database_url, **settings):
        self.settings = settings
        super().__init__(redis, registry_of(), **settings)
        self.database = Database(Location.resolve(database_url))
        self.audit = Reader(self.database, self.store.address.namespace)

    def clear(self):
        with closing(self.database):
            super().clear()

    def record(self):
        self.database.migrate()
        asyncio.run(Recorder(self.store, self.database, _here).catch_up())

    @property
    def link(self):
        return complete(read_link(self.store))

    @property
    def last_restore(self):
        return restore_of(self.audit.commands_named("restore")[-1].data["details"])

    def copy(self):
        """Each key with its value and, by the rig's clock, its expiry."""
        keys = [self.prefix + name for name in self.keys()]
        dumps = [complete(self.store.command("DUMP", key)) for key in keys]
        left = [lives.call(self.redis, "PTTL", key) for key in keys]
        return [(key, dump, life > 0 and self.now + life) for key, dump, life in zip(keys, dumps, left, strict=True)]

    def load(self, copy=(), **changes):
        """Redis comes back with this copy, or empty, and the worker starts afresh."""
        self.redis.delete(*(self.prefix + name for name in self.keys()))
        for key, dump, expires_at in copy:
            if dump and not (expires_at and expires_at <= self.now):
                self.redis.restore(key, 0, dump)
                if expires_at:
                    lives.call(self.redis, "PEXPIRE", key, expires_at - self.now)
        self.advance(0)
        self.deploy(registry_of(**changes), **self.settings)

    def end(self, tool, order=1, kind="returned", *, amount=1, output="done", note="", **options):
        """The id of a call that has run and ended in this way."""
        action_id = self.add(tool, {"order": order, "amount": amount, "note": note}, **options)
        self.work(kind, **{"output": json.dumps(output)} if kind == "returned" else {})
        return action_id

    def again(self, tool, order=1, *, amount=1, **options):
        """A planner's view of a further call: the id of what it became or joined, and its status or error's code."""
        submission = Submission(Call(tool, {"order": order, "amount": amount}, **options), "agent")
        return self.answer_to(submission)

    def inner(self, outer_id, tool, order=1):
        """The same for a call that the tool of this running action makes."""
        outer = self.state(outer_id)
        key = f"inner:{outer.get('lineage', {}).get('key') or outer.get('idempotency_key', outer_id)}:{tool}:{order}"
        within = Within(outer_id, True, caller_key("agent", None, key), True, None)
        runs = [{"planner": "agent", "id": outer["run_id"]}] if "run" in outer else None
        return self.answer_to(Submission(Call(tool, {"order": order}, key=key), "agent", runs=runs, within=within))

    def answer_to(self, submission):
        while True:
            request = {"catalog": self.catalog.version, "calls": [submission.prepare(self.catalog)]}
            (reply,) = self.store.send("submit", request)
            if reply == "queued":
                return submission.id, "queued"
            if "refused" in reply:
                return None, reply["refused"]
            if not submission.answer(reply):
                action = reply["action"]
                return action["id"], action["error"]["code"] if action["status"] == "rejected" else action["status"]

    def start(self, action_id):
        """Claims the action, and returns its lease."""
        lease, started = self.claim()
        assert action_id in [each["id"] for each in started]
        return lease

    def steer(self, command, name, **more):
        assert self.store.send("steer", {"command": command, "name": name, "by": "operator", **more})["done"]

    def allow(self, tools):
        """Puts a policy in force under which the planner may call these tools, and spend 1,000 on them."""
        rules = {"tools": tools, "execute": True, "budget": {"cost": 1000 * 10**6}}
        request = {"entries": {"agent": rules}, "digest": tools.ljust(12), "by": "operator"}
        self.store.send("set_policy", request)

    def remembered(self):
        return sum(self.redis.hlen(self.prefix + name) for name in self.keys() if name.startswith("remembered:"))


def fail_halfway(rig):
    """Has a call fail after its inner write has succeeded. Returns the ids of both."""
    outer = rig.add("book", {"order": 1})
    lease = rig.start(outer)
    charge, _ = rig.inner(outer, "send")
    rig.work()
    rig.finish(outer, lease, "refused")
    return outer, charge
