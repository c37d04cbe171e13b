"""From the real scripts' journal to the rows that Flower keeps."""

import random
from collections import deque
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import pytest
from celery import Celery
from celery.events.state import State

from executor_pool.ledger.journal import Feed
from executor_pool.monitor.rows import PacedEvents
from executor_pool.worker.events import EventPublisher, task_events
from tests.ledger.rig import Rig, complete
from tests.support.processes import wait_for

from .tools import registry

STATES = {
    "succeeded": "SUCCESS",
    "failed": "FAILURE",
    "unknown": "FAILURE",
    "rejected": "REJECTED",
    "cancelled": "REVOKED",
    "expired": "REVOKED",
    "running": "STARTED",
}


def random_journal(rig, dice):
    ids, running = [], []
    for _ in range(120):
        step = dice.choice(["submit", "submit", "claim", "finish", "finish", "cancel", "decide", "wait"])
        if step == "submit" or not ids:
            tool, arguments = dice.choice([("echo", {}), ("doubtful", {}), ("refund", {"note": "x"}), ("made_up", {})])
            ids.append(rig.add(tool, arguments, expires_in=dice.choice([None, 5])))
        elif step == "claim":
            lease, started = rig.claim(2)
            running += [(action["id"], lease) for action in started]
        elif step == "finish" and running:
            kind = dice.choice(["returned", "refused", "retry", "crashed", "invalid", "unstarted"])
            rig.finish(*running.pop(dice.randrange(len(running))), kind)
        elif step == "cancel":
            rig.cancel(dice.choice(ids))
        elif step == "decide":
            rig.decide(dice.choice(ids[-5:]), dice.choice(["approve", "deny", "succeeded", "failed"]))
        elif step == "wait":
            rig.pass_time(3000)
    stored = complete(rig.store.command("XRANGE", rig.store.key("journal"), "-", "+"))
    return [(fields, entry) for (_, fields), entry in zip(stored, rig.journal(), strict=True)]


@pytest.mark.parametrize("seed", range(12))
def test_rows_are_true_however_the_journal_is_cut(redis_server, seed):
    dice, state, wanted = random.Random(seed), State(), {}
    journal = random_journal(Rig(redis_server.client(), registry), dice)
    while journal:
        size = dice.choice([1, 1, 3, 20])
        batch, journal = journal[:size], journal[size:]
        for event in task_events([fields for fields, _ in batch], "one@test", 1):
            state.event({**event, "local_received": event["timestamp"]})
        latest = {event["action"]["id"]: event["action"] for _, entry in batch for event in entry.events}
        for action in latest.values():
            wanted[action["id"]] = STATES.get(action["status"], "RETRY" if action["attempts"] else "PENDING")
        assert {uuid: task.state for uuid, task in state.tasks.items()} == wanted
    assert {task.name for task in state.tasks.values()} <= {"echo", "doubtful", "refund", "(unknown tool)"}


@pytest.mark.parametrize("is_back_soon", [True, False])
async def test_events_are_made_only_while_a_monitor_listens_and_it_misses_none(redis_server, monkeypatch, is_back_soon):
    monkeypatch.setattr("executor_pool.worker.events._RETURN_SECONDS", 3600 * is_back_soon)
    rig, made, heard = Rig(redis_server.client(), registry), [], []
    app = Celery(broker=redis_server.url, set_as_current=False)
    app.conf.event_exchange = rig.prefix + "events"
    publisher = EventPublisher(app, Feed(rig.store, "events", "one"), "one@test")

    def noting(*arguments):
        made.extend(event["uuid"] for event in task_events(*arguments))
        return task_events(*arguments)

    async def submit_and_publish():
        ids = [rig.add("echo", {}) for _ in range(3)]
        while not await publisher.publish_some():
            pass
        return ids

    @contextmanager
    def monitor(routing_key):
        def listeners():
            return rig.redis.publish(f"/0.{app.conf.event_exchange}/{routing_key}", "")

        def listen(until):
            with suppress(TimeoutError):
                connection.drain_events(timeout=0.05)
            return until()

        with app.connection() as connection:
            receiver = app.events.Receiver(connection, {"*": heard.append}, routing_key)
            with receiver.consumer_context(wakeup=False) as (connection, *_):
                wait_for(lambda: listen(listeners))
                yield listen
        wait_for(lambda: not listeners())

    monkeypatch.setattr("executor_pool.worker.events.task_events", noting)
    with monitor("worker.#"):  # as workers listen to each other
        await submit_and_publish()
    assert not made
    with monitor("#") as listen:
        ids = await submit_and_publish() + await submit_and_publish()
        wait_for(lambda: listen(lambda: len(heard) >= len(ids)))
    assert [event["uuid"] for event in heard] == ids
    missed = await submit_and_publish()  # which shows that the monitor has gone
    made.clear()
    missed += await submit_and_publish()
    assert not made
    heard.clear()
    with monitor("#") as listen:
        ids = missed * is_back_soon + await submit_and_publish()
        wait_for(lambda: listen(lambda: len(heard) >= len(ids)))
    assert [event["uuid"] for event in heard] == ids


def test_a_burst_keeps_the_newest_rows_and_leaves_none_stale():
    turns = deque()
    loop = SimpleNamespace(add_callback=lambda *call: turns.append(call))
    events = PacedEvents(Celery(set_as_current=False), loop, most=50)

    def hear(uuid, kind):
        times = {"timestamp": 1.0, "local_received": 1.0, "clock": 1}
        events.on_event({"type": f"task-{kind}", "uuid": uuid, "name": "echo", "hostname": "one@test", **times})

    def settle():
        while turns:
            function, *arguments = turns.popleft()
            function(*arguments)

    hear("old", "started")
    settle()
    hear("old", "succeeded")
    for number in range(1000):
        hear(str(number), "started")
        hear(str(number), "succeeded")
    assert len(turns) <= 2
    settle()
    rows = {uuid: task.state for uuid, task in events.state.tasks.items()}
    assert rows == {str(number): "SUCCESS" for number in range(950, 1000)}
