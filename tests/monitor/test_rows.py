"""From the real scripts' journal to the rows that Flower keeps."""

import random
from collections import deque
from types import SimpleNamespace

import pytest
from celery import Celery
from celery.events.state import State

from executor_pool.monitor.rows import PacedEvents
from executor_pool.worker.events import task_events
from tests.ledger.rig import Rig, complete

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
