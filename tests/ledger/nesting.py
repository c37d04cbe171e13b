"""Calls that a tool makes, and the other moves of a worker that the tests of nested calls share."""

import uuid

from planner_client.core.calls import Call
from planner_client.judging.submission import Submission, Within


def call_within(pool, outer, tool, arguments=None, *, awaited=True, repeats=None, **options):
    """The id of what the call became or joined. It has its outer call's planner, run and user.

    Calls with one `key` join each other, as the same call does within each try of an outer call.
    """
    state, key = pool.state(outer), options.pop("key", uuid.uuid4().hex)
    runs = [{"planner": state["planner"], "id": state["run_id"]}] if "run" in state else None
    call, within = (
        Call(tool, arguments, key=key, user=state.get("user"), **options),
        (outer, awaited, key, True, repeats),
    )
    return pool.submit_together([Submission(call, state["planner"], runs=runs, within=Within(*within))])[0]["action"][
        "id"
    ]


def wait_for(pool, outer, action):
    """The outer call's tool begins to wait for the action. Gives the error, if it may not."""
    return pool.store.send("await", {"id": action, "outer": outer}).get("error")


def start(pool, *expected):
    """Claims, checks that exactly these calls start, and gives their lease."""
    lease, started = pool.claim()
    assert sorted(each["id"] for each in started) == sorted(expected)
    return lease
