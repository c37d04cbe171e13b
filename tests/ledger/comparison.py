"""What must be the same in the real ledger and in the model."""

import json
import re
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache
from itertools import product

from executor_pool.audit.usage_writer import use_of
from planner_client.core.codec import MASK
from planner_client.core.refs import Ref
from planner_client.judging.submission import caller_key

from ..support.processes import ROOT
from .model.action import DAY, HOUR, OPEN, RUNS, TENANT_OF_RUN
from .releases import worker_with

CALLER_KEYS = list(product(("agent", "billing"), (None, "acme"), ("k1", "k2"), [None]))
_STATUSES = (*OPEN, "succeeded", "failed", "rejected", "cancelled", "expired", "unknown")
_LISTED = ("awaiting_approval", "succeeded", "failed", "unknown")
_RUN_REFS = [Ref("agent", name, TENANT_OF_RUN.get(name)) for name in RUNS]
_CLIENTS = ("agent", "billing", "watcher")


def compare(rig, model):
    actions = list(model.actions.values())
    seen = rig.survey(model.actions, runs=_RUN_REFS, tenant="acme", indexes=("open", *_LISTED), clients=_CLIENTS)
    _compare_actions(seen.views, actions)
    _compare_keys(rig, model, {key: model.holder_of(key) for key in model.caller_keys})
    _compare_news(seen.heard, model)
    _compare_lists(seen, model, actions)
    _compare_budgets(seen, model)
    wake_ups = [json.loads(message)["headers"]["task"] for message in seen.wake_ups]
    assert wake_ups == ["executor_pool.wake"] or not (wake_ups or any(action.must_start for action in actions))


def _compare_budgets(seen, model):
    for name, run in zip(RUNS, seen.runs, strict=True):
        spent = run["spent"] if run else {"calls": 0, "cost": 0}
        undos = sum(action.is_internal for action in model.in_run(name))  # they cost nothing
        assert spent["calls"] == spent["cost"] / 1e6 + undos == model.spent(name)
        assert (run["open"] if run else 0) == sum(action.status in OPEN for action in model.in_run(name))
    charged = model.charged_to_acme()
    assert seen.tenant["spent"]["calls"] == len(charged)
    assert seen.tenant["spent"]["cost"] / 1e6 == sum(not action.undoes for action in charged)


def _compare_actions(views, actions):
    for action, view in zip(actions, views, strict=True):
        state = view["action"]
        assert (state["status"], state["attempts"], view.get("output")) == (
            action.status,
            action.attempts,
            action.output,
        )
        assert view["input"]["arguments"] == action.arguments | ({"order": MASK} if action.has_lost_secrets else {})
        assert (state.get("parent"), state.get("undoes"), state.get("undone_by"), state.get("same_as")) == tuple(
            each and each.id for each in (action.outer, action.undoes, action.undone_by, action.same_as)
        )
        assert (state.get("tenant"), state.get("user")) == (action.tenant, action.user)
        assert state.get("doubt", False) == action.doubt
        assert state.get("partial", False) == action.partial or action.status == "unknown"
        assert ("ended_at" in state, "first_started_at" in state) == (action.status not in OPEN, action.ran)
        if action.status not in OPEN:
            assert set(state.get("error", ())) == (set() if action.status == "succeeded" else {"code", "message"})


def _compare_keys(rig, model, holders):
    keys = list(
        {*CALLER_KEYS, *(key for each in model.actions.values() for key in (each.caller_key, *each.keys) if key)}
    )
    found = {key: held for key, held in zip(keys, rig.holders(caller_key(*key) for key in keys), strict=True) if held}
    assert found == {key: action.id for key, action in holders.items()}


def _compare_news(streams, model):
    heard = Counter(
        (client, item["action"]["id"], item["action"]["status"], item.get("output"))
        for client, items in streams.items()
        for item in items
    )
    expected = Counter(model.news)
    assert heard == expected, f"unexpected: {heard - expected}; missing: {expected - heard}"
    model.news.clear()


def _compare_lists(seen, model, actions):
    unended = [action for action in actions if action.status in OPEN]
    assert seen.listed["open"] == {action.id for action in unended}
    assert seen.open_count == len(unended)
    for status in _LISTED:
        assert seen.listed[status] == {each.id for each in actions if each.status == status and not each.replayed_by}
    counted = {name: count for name, count in seen.counts.items() if name[1] in _STATUSES}
    assert counted == model.ends + Counter((action.runs_as, action.status) for action in unended)


@cache
def documented_edges():
    page = (ROOT / "docs/state-machine.md").read_text()
    return set(re.findall(r"^\| `?(\w+)`? \| `(\w+)` \| `(\w+)` \| .+ \|$", page, re.MULTILINE))


def compare_journal(rig, model):
    """The journal alone tells each action's whole story. Returns the (from, to, event) edges in it."""
    entries = rig.journal()
    assert [entry.previous for entry in entries] == [0, *(entry.mark for entry in entries)][:-1]
    told, statuses, outputs, partial, edges = defaultdict(list), {}, {}, {}, set()
    for event in (event for entry in entries for event in entry.events if event["type"] != "command"):
        action = model.actions[event["action"]["id"]]
        before, after = statuses.get(action.id, "new"), event["action"].get("status", "new")
        was_partial, partial[action.id] = partial.get(action.id), event["action"].get("partial", False)
        # Whether a call is amended for its inner write depends on which of the two ends first in one script.
        if (event["type"], before) == ("amended", after):
            assert was_partial != partial[action.id]
            continue
        told[action.id].append(event["type"])
        if (before, after, event["type"]) == ("running", "queued", "joined"):
            assert action.polls  # a poll that falls due has no event of its own
        elif before != after or event["type"] == "fell_back":
            edges.add((before, after, event["type"]))
            statuses[action.id], outputs[action.id] = after, event.get("output")
        if event["type"] == "submitted":
            first = action.submitted or action
            assert (event["input"]["arguments"] != first.arguments) == first.release.secret or first.order == "invalid"
    for action in model.actions.values():
        assert partial[action.id] == action.partial or action.status == "unknown"
        assert (told[action.id], statuses[action.id], outputs[action.id]) == (
            action.events,
            action.status,
            action.output,
        )
    _compare_usage(entries, model)
    assert edges <= documented_edges(), edges - documented_edges()
    return edges


def _compare_usage(entries, model):
    """Each call that ran counts once, however often it was tried, joined or amended."""
    last = {event["action"]["id"]: event["action"] for entry in entries for event in entry.events if "action" in event}
    for action in model.actions.values():
        use, has_run = use_of(last[action.id], 0), action.ran and action.status not in OPEN
        assert use.tenant == (action.tenant or "")
        assert use.calls == (has_run and (not action.is_internal or bool(action.undoes)))
        assert use.tool_cost / 1e6 == (has_run and not action.is_internal)


def _is_outstanding(model, action):
    """Somebody has yet to settle or finish it."""
    holders = [model.tool_keys.get(key) for key in (action.tool_key, action.via_key) if key]
    has_claim = any(each is action or (each and each.lender is action and each.status == "unknown") for each in holders)
    return (not action.replayed_by or has_claim) if action.status == "unknown" else action.partial and has_claim


def _kept_after(model, age):
    """The actions that are kept, and those of them that a run keeps, or an outer call that may run again."""
    actions = model.actions.values()
    own, pinned = {each for each in actions if each.lifetime > age or _is_outstanding(model, each)}, set()
    while True:
        keepers = {each for each in own | pinned if each.status != "succeeded"} | set(RUNS if age < 7 * DAY else ())
        if pinned == (pinned := {each for each in actions if each.kept_by & keepers}):
            return own | pinned, pinned


def _compare_tool_keys(rig, model, digests, kept):
    """The key of a write leads to it for good, unless it was undone."""
    found = set(rig.holders(digests)) - {None}
    holders = {each for each in model.tool_keys.values() if each and model.is_write(each)}
    expected = {each.last_replay() if each in kept and each.last_replay() in kept else each for each in holders}
    voided = {each.id for each in holders if each.voided}
    assert found - voided == {each.id for each in expected} - voided and not (found & voided) - {e.id for e in kept}


def compare_retention(rig, model):
    """Once all has ended, each action and key is kept for its stated time. Once all is settled, nothing is left."""
    actions, passed = list(model.actions.values()), 0
    states = [view["action"] for view in rig.read(action.id for action in actions if model.is_write(action))]
    digests = {state[name] for state in states for name in ("tool_key", "via_key") if name in state}
    for age in (HOUR // 3, 2 * HOUR, DAY - HOUR, 2 * DAY, 7 * DAY - HOUR, 8 * DAY, 30 * DAY - HOUR, 31 * DAY):
        rig.pass_time(age - passed)
        passed = age
        found = {view["action"]["id"] for view in rig.read(action.id for action in actions) if view}
        kept, pinned = _kept_after(model, age)
        assert found == {action.id for action in kept}, f"after {age / HOUR} hours"
        writes = {
            each for each in actions if age < 7 * DAY and model.is_write(each) and not (each.voided and each.outer)
        }
        keyed = pinned | {action for action in kept | writes if action.status != "rejected" or action.replay_of}
        _compare_keys(
            rig, model, {key: action for key in model.caller_keys if (action := model.holder_of(key)) in keyed}
        )
        if age in (2 * DAY, 31 * DAY):
            _compare_tool_keys(rig, model, digests, kept)
    if kept:
        for action in kept:
            rig.decide(action.id, "failed")
        rig.join(worker_with(replace(model.release, keys_lapse=True)))
        for _ in range(3):
            rig.pass_time(31 * DAY)
    rig.pass_time(DAY)  # a run's list of unsettled writes is swept daily, and the last of them may only just have gone
    assert rig.leaks() == [], (rig.leaks(), [view["action"] for view in rig.read(model.actions) if view])
