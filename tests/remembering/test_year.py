"""A pool lives through a year in jumps. No key lapses early, no right widens, no message is lost, and nothing stays."""

import asyncio
import random
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest

from executor_pool import Filter, Operator
from executor_pool.ledger.connection import connect
from executor_pool.operations.archiver import Archiver
from planner_client import Client
from planner_client.redis.address import Address
from tests.audit.archives import chat, returning
from tests.ledger.rig import DAY, HOUR

from .audited import registry_of

HOLDS_FOR = {"refund": float("inf"), "remind": 3 * DAY, "send": 7 * DAY}
CHATS = ("ann", "bob")


class Year:
    """Each method that `STEPS` names does one thing to the pool, and checks it against what is noted here."""

    STEPS = ("call",) * 8 + (
        "say",
        "say",
        "restrict",
        "settle",
        "deploy",
        "purge",
        "back_up",
        "lose",
        "switch_recorder",
    )

    def __init__(self, rig, url, dice):
        self.rig, self.url, self.dice, self.namespace = rig, url, dice, rig.store.address.namespace
        self.keys = {}  # (tool, number): the id, status and end of the call that holds it
        self.taken = set()
        self.said, self.unanswered = {name: [] for name in CHATS}, set()
        self.barred_runs, self.may_pay, self.backup, self.is_recorded = [], True, (), True
        rig.record()

    def call(self):
        tool, number = key = self.dice.choice(list(HOLDS_FOR)), self.dice.randrange(4)
        answer = self.rig.again(tool, number, **{"key": str(number)} if tool == "send" else {})
        held_by, status, ended_at = self.keys.get(key, (None, None, 0))
        if status == "unknown" or (status and self.rig.now < ended_at + HOLDS_FOR[tool]):
            assert answer == (held_by, status)
            return
        assert answer[1] == "queued"
        kind, status = self.dice.choice([("returned", "succeeded")] * 3 + [("crashed", "unknown")])
        self.rig.work(kind)
        self.keys[key] = answer[0], status, self.rig.now

    def settle(self):
        for key, (action_id, status, _) in self.keys.items():
            if status == "unknown":
                assert self.rig.decide(action_id, "succeeded")
                self.keys[key] = action_id, "succeeded", self.rig.now

    def restrict(self):
        run = [{"planner": "agent", "id": f"run-{len(self.barred_runs)}"}]
        how = self.dice.choice([{"read_only": True}, {"allow": "look"}, {"budget": {"calls": 1}}, {}])
        self.rig.end("look", runs=[run[0] | how])
        self.rig.change_run(run, **self.dice.choice([{"close": True}, {}]), **{} if how else {"cancel": True})
        self.barred_runs.append(run)
        if self.may_pay and len(self.barred_runs) > 1:
            self.may_pay = False
            self.rig.allow("refund remind send look")

    def check_rights(self):
        for run in self.dice.sample(self.barred_runs, min(2, len(self.barred_runs))):
            assert self.rig.submit("send", {"order": 9}, runs=run)["action"]["status"] == "rejected"
        assert self.may_pay or self.rig.again("pay")[1] == "forbidden"

    def say(self, name=None):
        """Without a recorder the chat may be away. Its message then waits, and is answered with the next."""
        name = name or self.dice.choice(CHATS)
        (self.unanswered.discard if self.is_recorded else self.unanswered.add)(name)
        self.said[name].append(text := f"{name}{len(self.said[name])}")

        async def talk(desk):
            if not self.is_recorded:
                return await desk.client.run(name).send(text)
            async with returning(desk):
                assert await chat(desk, desk.client.run(name), text) == " ".join(self.said[name])

        self.at_desk(talk)

    def deploy(self):
        self.rig.deploy(registry_of(look={"max_attempts": self.dice.randrange(1, 9)}))

    def purge(self):
        async def purge_all(_):
            async with Operator(self.url, namespace=self.namespace, database_url=self.rig.database.location.url) as o:
                await o.purge(Filter())

        self.at_desk(purge_all)

    def back_up(self):
        self.backup = self.rig.copy()

    def lose(self):
        """The recorder has been at work until then, and every chat has been answered and has fallen quiet."""
        self.is_recorded = True
        for name in sorted(self.unanswered):
            self.say(name)
        self.jump(HOUR)
        self.restrict()
        self.call()
        self.rig.record()
        self.rig.load(self.dice.choice([(), self.backup]))
        self.rig.record()

    def switch_recorder(self):
        self.is_recorded = not self.is_recorded

    def jump(self, ms):
        self.rig.pass_time(ms)
        if not self.is_recorded:
            return
        self.rig.record()

        async def archive(desk):
            archiver = Archiver(desk.store, desk.database)
            while await archiver.copy_due(lambda: asyncio.sleep(0)):
                pass

        self.at_desk(archive)

    def at_desk(self, work):
        async def session():
            async with AsyncExitStack() as stack:
                store = connect(Address.resolve(self.url, self.namespace))
                stack.push_async_callback(store.close)
                client = await stack.enter_async_context(Client(self.url, planner="agent", namespace=self.namespace))
                await work(
                    SimpleNamespace(store=store, client=client, database=self.rig.database, redis=self.rig.redis)
                )

        asyncio.run(session())


@pytest.fixture
def redis(server):
    with server.client() as client:
        yield client


@pytest.mark.parametrize("seed", [3])
def test_a_year(rig, server, seed):
    dice, began = random.Random(seed), rig.now
    year = Year(rig, server.url, dice)
    while rig.now < began + 365 * DAY:
        for step in dice.sample(year.STEPS, 4):
            getattr(year, step)()
            year.taken.add(step)
            year.check_rights()
        year.jump(dice.choice([HOUR, 25 * HOUR, 4 * DAY, 8 * DAY, 31 * DAY, 40 * DAY]) + 60_000)
    assert year.taken == set(year.STEPS)

    year.is_recorded = True
    year.settle()
    for name in CHATS:
        year.say(name)
        year.at_desk(lambda desk, name=name: desk.client.run(name).close())
    for _ in range(3):
        year.jump(31 * DAY)
    assert rig.remembered() == sum(tool == "refund" for tool, _ in year.keys)
    assert rig.leaks() == ["journal"] and not {"action", "key", "payload", "run-data"} & rig.kinds_of_keys().keys()
