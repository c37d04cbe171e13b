"""Whatever the order of messages, decisions, completions, interrupts and crashes, a run with work is never left asleep.

Real drivers work on the real ledger. The rig plays the workers and moves the clock. Before and after each request of
a driver, something else may happen, or the driver may die. What a run has to do is judged from its saved steps and
its calls' records alone, and not by the ledger's own account of it.
"""

import asyncio
import itertools
import os
from contextlib import suppress
from random import Random

import pytest

from executor_pool import Limit, Registry
from planner_client import Agent, Client, Delegate, NotFound, Reply, Stop, ToolCall
from planner_client.agent import calling, driver
from planner_client.agent.failures import Backoff
from planner_client.agent.transcript import new_lease
from planner_client.ledger import loops
from planner_client.models import Scripted
from tests.ledger.rig import DAY, LEASE, Rig
from tests.support.processes import eventually

SEEDS, MOVES = range(int(os.environ.get("RUN_MACHINE_SEEDS", "8"))), 60
OPEN = ("queued", "running", "awaiting_approval")
ENDINGS = {
    "returned": {},
    "refused": {},
    "crashed": {},
    "deferred": {"defer": {"timeout": 10**9}},
    "asks": {"question": {"summary": "Sure?", "digest": "question"}},
}


def tool(number: int, asked_by: str | None = None): ...


registry = Registry()
registry.add(tool, name="write")
registry.add(tool, name="guarded", approval=True)
registry.add(tool, name="in_line", limits=[Limit("line", ordered=True)])


class Overloaded(Exception):
    status_code = 529


class World:
    def __init__(self, rig, url, seed):
        self.rig, self.chance, self.numbers = rig, Random(seed), itertools.count()
        self.connect = lambda: Client(url, planner="agent", namespace=rig.store.address.namespace)
        self.sender = self.connect()
        self.runs = [self.sender.run("chat", tenant=tenant) for tenant in ("a", "b")]
        self.sent = {run: [] for run in self.runs}
        self.is_calm = False
        limits = [Limit("model", rate="3/min", concurrency=1, per="ctx.tenant")]
        helper = Delegate("helper", "Helps.", Agent(self.model, limits=limits, ask_user=True))
        self.agent = Agent(self.model, delegates=[helper], limits=limits, ask_user=True, max_attempts=1000)

    async def model(self, prompt):
        chance, last = self.chance, prompt.messages[-1]
        yield "Well"
        await self.meanwhile()
        if not self.is_calm and chance.random() < 0.05:
            raise Overloaded
        if self.is_calm or (last.role != "user" and chance.random() < 0.7):
            return
        asked_by = last.text.partition(" ")[0] if last.role == "user" and last.text[:3] in ("ann", "bob") else None
        earlier = [call for message in prompt.messages for call in message.calls if call.name != "read_output"]
        calls = [ToolCall(name, {"number": next(self.numbers), "asked_by": asked_by}) for name in registry._tools]
        calls += [ToolCall("ask_user", {"question": "Which?"}), ToolCall("helper", {"goal": f"{next(self.numbers)}"})]
        calls += [
            ToolCall(call.name, call.arguments)
            for call in earlier[-1:]
            if "ann" not in call.arguments and "bob" not in call.arguments
        ]
        yield Reply(calls=chance.sample(calls, chance.randint(0, 2)))

    def stored(self, *starts):
        names = self.rig.keys()
        return [name for name in names if name.startswith(starts)]

    def calls(self, *statuses):
        ids = [key.removeprefix("action:") for key in self.stored("action:")]
        views = self.rig.read([each for each in ids if not each.startswith("step-")])
        found = [{**view["action"], **view["input"]} for view in views if view]
        return sorted(
            (each for each in found if not statuses or each["status"] in statuses), key=lambda each: each["order"]
        )

    async def send(self):
        run, user = self.chance.choice(self.runs), self.chance.choice(["ann", "ann", "bob"])
        self.sent[run].append(text := f"{user} {next(self.numbers)}")
        await run.send(text, user=user)

    async def interrupt(self):
        with suppress(NotFound):
            await self.chance.choice(self.runs).interrupt()

    async def work(self):
        lease, claimed = self.rig.claim(slots=1)
        for action in claimed:
            kind = "returned" if self.is_calm else self.chance.choice(["returned", *ENDINGS])
            self.rig.finish(action["id"], lease, kind, **ENDINGS[kind])

    async def decide(self):
        """Whatever a person or a webhook can do."""
        waiting = [each for each in self.calls("awaiting_approval", "unknown", "running") if "lease" not in each]
        for call in self.chance.sample(waiting, min(1, len(waiting))):
            end = self.chance.choice(["succeeded", "failed"])
            if call["status"] == "running":
                self.rig.complete(call["id"], end)
            else:
                self.rig.decide(
                    call["id"],
                    end if call["status"] == "unknown" else self.chance.choice(["approve", "approve", "deny"]),
                )

    async def meanwhile(self, likelihood=0.15):
        if not self.is_calm and self.chance.random() < likelihood:
            await self.chance.choice([self.send, self.work, self.work, self.decide, self.decide, self.interrupt])()

    async def pass_time(self):
        self.rig.advance(self.chance.choice([LEASE + 1, 61_000]))

    async def serve(self):
        """One claim by a new process, and all that it leads to. Returns how many runs it got."""
        async with self.connect() as client:
            store, death, crowded, run = client._store, asyncio.Event(), asyncio.Event(), client._store.run

            async def may_die():
                if death.is_set() or (not self.is_calm and self.chance.random() < 0.02):
                    death.set()
                    await asyncio.Future()

            async def eventful(operation, request, **options):
                lets_go = operation == "drive" and any("release" in each for each in request)
                await self.meanwhile(0.8 if lets_go else 0.15)  # news is most easily lost just then
                await may_die()
                reply = await run(operation, request, **options)
                await may_die()
                return reply

            async def drive(view):
                scope = client.run("chat", tenant=view["ref"][-1])._scope
                with suppress(Backoff):
                    await driver.Driver(scope, self.agent, None, lease=view["lease"], crowded=crowded).serve(view, None)

            crowded.set()
            claim = await loops.claim(store, "agent", {"agent": LEASE}, 2, new_lease(), client._connection.link.name)
            store.run = eventful
            driving, dying = asyncio.gather(*map(drive, claim["claimed"])), asyncio.create_task(death.wait())
            done, _ = await asyncio.wait([driving, dying], timeout=20, return_when=asyncio.FIRST_COMPLETED)
            assert done, "a driver neither stops nor lets go"
            if death.is_set():
                await client._connection.link.close()  # so that no driver can let go
            else:
                driving.result()
            for task in (driving, dying):
                task.cancel()
            await asyncio.gather(driving, dying, return_exceptions=True)
        return len(claim["claimed"])

    async def check(self):
        records = {call["id"]: call for call in self.calls()}
        for run in self.runs:
            view = await run._stored.loop()
            if view and view["state"] in ("idle", "calls"):
                assert not await self.work_of(run, view, records), view

    async def work_of(self, run, view, records):
        """What a run that nobody will claim has to do all the same."""
        stop = view["head"]["stop"]
        if "interrupted" in view:
            return "an interrupt"
        if not stop:  # its turn may wait, but only for a call that will change
            moving = [each for each in view["head"].get("standings", {}) if records[each]["status"] in OPEN]
            return view["state"] == "idle" or not moving
        if view["sent"] > view["read"]:
            return "a message"
        for action_id in stop.get("decisions", ()):
            call = records[action_id]
            if (call["status"], call["asked"]) != ("awaiting_approval", stop.get("requests", {}).get(action_id, 1)):
                return "a decision"
        if any(records[each]["status"] not in ("queued", "running") for each in stop.get("ends", ())):
            return "a call that has ended or asks"
        is_paused = stop["reason"] in (Stop.AWAITING_APPROVAL, Stop.WAITING, Stop.NEEDS_INPUT)
        told = [each for each in await run.messages() if each.action_id in records and not is_paused]
        return [each for each in told if each.status != records[each.action_id]["status"] not in OPEN]

    async def calm_down(self):
        """Ends every call, and serves until nothing is left."""
        self.is_calm = True
        for _ in range(200):
            self.rig.advance(61_000)
            self.rig.upkeep()
            await self.work()
            await self.decide()
            if not await self.serve() and not self.calls(*OPEN, "unknown"):
                return
            await self.check()
        raise AssertionError("it never comes to rest")


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(calling, "_QUICK_SECONDS", 0)
    monkeypatch.setattr(calling, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(driver, "_LEAVING_SECONDS", 0.5)


@pytest.mark.parametrize("seed", SEEDS)
async def test_a_run_with_something_to_do_is_never_left_asleep(redis_server, seed):
    with redis_server.client() as redis:
        world = World(rig := Rig(redis, registry), redis_server.url, seed)
        async with world.sender:
            moves = [world.send, world.serve, world.work, world.decide, world.pass_time, world.interrupt]
            for move in world.chance.choices(moves, [3, 6, 4, 3, 2, 0.5], k=MOVES):
                await move()
                await world.check()
            await world.calm_down()

            records = {call["id"]: call for call in world.calls()}
            for run, sent in world.sent.items():
                messages = await run.messages()
                assert [each.text for each in messages if each.role == "user"] == sent
                assert not sent or (await run.wait(0)).stop in (Stop.FINAL_ANSWER, Stop.NEEDS_INPUT, Stop.INTERRUPTED)
                told = [each for each in messages if each.action_id in records]
                assert not [each for each in told if each.status != records[each.action_id]["status"]], (
                    await run.state()
                )
        assert all(call["arguments"].get("asked_by") in (None, call["user"]) for call in records.values())
        assert world.stored("action:step-", "followers:", "lease", "busy:", "loops-open") == []
        assert {count for key in world.stored("counts:") for count in redis.hvals(rig.prefix + key)} <= {"0"}
        rig.clear()


@pytest.mark.parametrize("is_closed", [True, False])
async def test_news_that_no_planner_comes_for_does_not_keep_a_stopped_run_for_ever(redis_server, is_closed):
    agent = Agent(Scripted(Reply(calls=[ToolCall("write", {"number": 1})]), "Unsure.", "Still here."))
    with redis_server.client() as redis:
        world = World(rig := Rig(redis, registry), redis_server.url, 0)
        async with world.sender:
            run = world.runs[0]
            starting = asyncio.create_task(run.start(agent, "Go"))
            (call,) = await eventually(world.calls)
            rig.work("crashed")
            await starting
            rig.decide(call["id"], "succeeded")
            assert (await run.state()).ready
            if is_closed:
                await run.close()
            rig.pass_time(8 * DAY)
            assert world.stored("action:step-", "loops-open", "run-actions:") == []
            assert is_closed or (await run.resume(agent, "Well?")).answer == "Still here."
        rig.clear()
