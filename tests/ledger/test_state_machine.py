"""The ledger behaves like its model, and makes exactly the edges of docs/state-machine.md.

The test gives the same random steps to the real ledger, on a real Redis, and to a simple model of it,
`tests/ledger/model/`. The steps come from a seed, and the test moves the clock. They mix:

- submits, both kinds of key, tenants, users, runs and tenants with a budget, delays, an ordered limit and cached reads;
- calls of which only a worker can work out the key;
- claims, every kind of outcome, lost workers, late reports, answers of reconcile functions and fallbacks;
- cancels, approvals (also those that a tool asks for), expiry, replays, resolves, deferrals, polls and completions;
- outer calls that come back to their inner calls after a changed approval, a replay, an undo or a second try;
- schedules, and middleware that raises;
- deploys that change a default, a secret, a key's type, an approval rule or an effect;
- requests that are sent twice, at once or much later.

After each step, the ledger and the model must agree on statuses, attempts, arguments, keys, counters, indexes and
budgets. After each sequence, every action must end. A month then passes: each action and key must be kept for exactly
its time, and nothing may stay for good.

The model does not say when a rate limit or a breaker lets a call go, and knows no roles or time zones. Those have
tests of their own.

`make test` tries 25 sequences of one seed. `make search` tries fresh seeds for ten minutes, and prints the seed and
the steps of any sequence that fails. It takes ARGS="--minutes 60" or ARGS="--seed 7 --shrink". Callbacks and notices
of ends have a model of their own, in test_webhooks_model.py.
"""

import pytest

from .comparison import documented_edges
from .search import search
from .steps import Machine, take

# Short ways to every edge, so that covering them does not rest on luck. A step is a rule and its arguments.
TOURS = [
    "submit read; work returned; submit read invalid; submit send; work refused; submit read; work invalid",
    "submit wire; decide deny; submit wire; cancel; submit wire; wait 20000; upkeep; submit wire; decide approve",
    "submit read; cancel; submit read; claim; cancel; finish returned; submit read; work unstarted; work retry",
    "submit send; work crashed; decide failed; submit send; claim; lose_workers; finish returned",
    "submit flaky; work crashed; work returned; wait 20000; upkeep; submit flaky; work invalid",
    "submit flaky; claim; lose_workers; claim; lose_workers",
    "submit read expires_in=2; wait 3000; claim",
    "submit read run=other; work retry; submit read run=other; cancel_run other; claim",
    "submit refund key=k1; work crashed; replay allow_unknown=1; work refused; submit refund; replay; work returned",
    "submit refund amount=2; deploy guarded; claim; decide approve; work returned",
    "submit refund amount=2; work retry; deploy guarded; claim; decide deny",
    "submit save amount=2; work timeout; deploy guarded; claim; wait 20000; upkeep",
    "submit save; work timeout; deploy careful; claim; decide failed; submit save; work returned",
    "submit save; work timeout; work timeout; deploy default; deploy text; submit save; work timeout; work refused",
    "submit save; work retry; deploy default; work retry; work returned; work returned",
    "lose_a_change refund key=k1; reconcile retry; reconcile refused renew=1; wait 20000; reconcile refused; "
    "reconcile refused; replay; finish returned",
    "lose_a_change refund; deploy secret; replay allow_unknown=1; reconcile returned",
    "lose_a_change refund; deploy text; replay pick=1 allow_unknown=1; submit refund; deploy secret; claim",
    "lose_a_change refund key=k1; deploy default; replay pick=1 allow_unknown=1; decide succeeded",
    "submit send delay=2; claim; wait 3000; upkeep; work asks; decide approve; work deferred; complete",
    "submit send; work polls; wait 3000; upkeep; watch; work polls; cancel; work refused",
    "submit read; work retry; complete; submit read; work retry; work asks; complete",
    "submit refund; work deferred; cancel; decide failed; complete",
    "submit quote; submit quote key=k1; work returned; submit quote amount=1; wait 3000; submit quote; work refused; "
    "submit quote; deploy default; claim; deploy default; submit quote",
    "submit step; submit step priority=5; work retry; work crashed; claim; replay allow_unknown=1; work returned",
]

# The same for what the rules in the other files are to check. A step `expect` names every action's status, by age.
FEATURE_TOURS = {
    "a reconcile function's read is not cached": "submit refund; claim; lose_workers; lose_workers; claim; "
    "call_within quote; claim; call_within quote; expect unknown running running queued",
    "changed arguments run, move the key, and answer the first call": "submit wire key=k1; approve_with invalid; "
    "approve_with 2 3; submit wire key=k1; submit wire 2 amount=3; submit wire; work returned; "
    "expect succeeded awaiting_approval",
    "a change cannot take another call's key": "submit wire 2; submit wire; approve_with 2; "
    "expect awaiting_approval awaiting_approval; deploy default; approve_with amount=1; work returned",
    "a call in doubt cannot be changed": "submit save; work timeout; work asks; approve_with amount=2; "
    "expect awaiting_approval",
    "a changed call does not fall back": "submit save; work asks; approve_with amount=2; work retry; work retry; "
    "expect failed",
    "undos go latest first and free the key": "submit refund run=sub; work returned; wait 1000; submit send run=root; "
    "work returned; undo root; work returned; expect succeeded succeeded succeeded queued; work returned; undo root; "
    "submit refund; work returned",
    "a cancelled run over its budget is undone": "submit send run=root; submit put run=root; work returned; "
    "submit send run=root; work crashed; cancel_run root; undo root; work refused; replay_undo; work crashed; "
    "replay_undo; replay_undo allow_unknown=1; work returned; "
    "expect succeeded succeeded unknown failed unknown succeeded",
    "a tenant's budget spans runs and planners, and an undo passes it": "submit send run=other; work returned; "
    "submit read tenant=acme planner=billing; submit read tenant=acme; submit read run=other; submit read tenant=acme; "
    "submit read tenant=acme; submit read; expect succeeded queued queued queued queued rejected queued; "
    "cancel pick=1; submit read tenant=acme; undo other; claim",
    "a retry joins inner calls": "submit read run=root; claim; call_within send; call_within send; finish retry; "
    "claim; call_within send pick=2; call_within send pick=1; call_within send pick=0",
    "a replay joins inner calls, and makes again those that failed": "submit send; claim; call_within wire; "
    "call_within wire 2; decide deny; call_within refund; finish refused; work refused; replay pick=2; claim; "
    "call_within wire; call_within refund; finish returned; "
    "expect failed awaiting_approval rejected failed succeeded queued",
    "a repeat takes up the work of a partial call": "submit send run=other; claim; call_within refund; claim; "
    "finish returned; finish refused; submit send run=other; claim; call_within refund; finish returned; "
    "expect failed succeeded succeeded; submit send run=other; claim; call_within send; "
    "expect failed succeeded succeeded running queued",
    "a partial call lends its key to the same call alone": "submit refund; claim; call_within send; finish refused; "
    "submit refund amount=2; submit refund planner=billing; claim; call_within send; call_within send pick=1; "
    "expect failed running rejected running queued",
    "a call is partial only while its inner write may stand": "submit refund; claim; call_within send; "
    "finish refused; work refused; submit refund amount=2; expect failed failed queued",
    "a run's repeat joins its unknown write until that is settled": "submit send run=sub; work crashed; "
    "submit send run=root amount=1; deploy text; submit send run=sub; submit send amount=2 run=root; "
    "submit send run=other; expect unknown queued queued; decide failed; submit send run=sub; "
    "expect failed queued queued queued",
    "a fallback takes its own key": "submit pay; work retry; work retry; submit credit; submit credit amount=2; "
    "expect queued rejected; work returned; submit pay; work retry; work retry; expect succeeded rejected failed",
    "a write is undone once, by its outer call": "submit refund run=other; claim; call_within credit; claim; "
    "finish returned; finish returned; undo other; work returned; undo other; submit credit tenant=acme; "
    "expect succeeded succeeded succeeded queued",
    "undoing its inner write frees an outer call's key": "submit wire run=other; decide approve; claim; "
    "call_within send; claim; finish returned; finish returned; undo other; work returned; "
    "submit wire amount=2 tenant=acme; expect succeeded succeeded succeeded awaiting_approval",
    "a write that another run has joined waits for that run's undo": "submit refund run=sub; work returned; "
    "submit refund run=root; undo sub; expect succeeded; undo root; expect succeeded queued; submit refund; "
    "expect succeeded queued rejected",
    "an undo's calls pass a cancelled run and a spent budget": "submit send run=root; submit send run=root; "
    "work returned; cancel_run root; undo root; claim; call_within read; claim; "
    "expect succeeded succeeded running queued running",
    "an undo waits in its tool's line": "submit step run=other; work returned; submit step; work deferred; "
    "undo other; claim; expect succeeded running queued; complete; claim; expect succeeded succeeded running",
    "inner calls keep their order in a borrowed line": "submit step; claim; call_within step; "
    "call_within step 2 awaited=1; claim; finish retry delay=1000; claim; expect running queued queued; wait 1000; "
    "upkeep; claim; expect running running queued",
    "a write that would poll without a checkpoint is not called again": "submit send; work polls_blindly; "
    "submit save; work polls_blindly; expect unknown running",
    "a shared read outlives the run that made it": "submit quote run=root; submit quote planner=billing; cancel; "
    "cancel_run root; work returned; expect succeeded",
    "a poll that is due can be joined": "submit refund; work polls; wait 3000; upkeep; submit refund; expect queued",
    "a poll reads afresh": "submit send; claim; call_within read; call_within wire; finish polls; work returned; "
    "wait 3000; upkeep; claim; call_within read; call_within wire; expect running succeeded awaiting_approval queued",
    "an awaited call borrows its outer call's place": "submit step; claim; submit step; call_within step awaited=1; "
    "claim; expect running queued running",
    "an awaited call borrows its outer call's share": "submit put; submit put; claim; call_within put; "
    "call_within put awaited=1; claim; expect running running queued running",
    "a call cannot join one that it is part of": "submit refund; claim; call_within refund; expect running rejected",
    "an inner call that gets new terms by a review is kept again": "submit read; claim; call_within send; "
    "finish returned; deploy default; claim; work invalid; upkeep; expect succeeded rejected",
    "an inner call that gets new terms from an approver is kept again": "submit read; claim; call_within wire; "
    "finish returned; upkeep; approve_with amount=2; work invalid; upkeep; expect succeeded rejected",
    "calls nest 8 deep": "submit read; " + "claim; call_within read; " * 9 + "expect" + " running" * 9 + " rejected",
    "a worker's verdict finds repeats and conflicts": "submit book key=k1; submit book; submit book amount=2; "
    "submit book 2 key=k1; work returned; expect succeeded rejected rejected rejected",
    "a worker's verdict moves a changed call's key, or ends it": "submit book; work asks; approve_with 2; submit book; "
    "work asks; approve_with 2; claim; expect awaiting_approval rejected",
    "a late success calls off a replay that has yet to be judged": "submit book; work crashed; replay allow_unknown=1; "
    "decide succeeded; expect succeeded cancelled",
    "callers' keys and a run's repeats are each user's own": "submit send key=k1 run=other; work crashed; "
    "submit send key=k1 run=other user=ann; submit send run=other; expect unknown queued",
    "occurrences are skipped, missed and dropped": "schedule send; tick 1000; tick 1000; tick; work returned; "
    "tick 9000; schedule read; work returned; tick 1000; schedule read 10; tick; unschedule; tick 20000; "
    "expect succeeded rejected succeeded queued",
    "occurrences join by the tool's key": "schedule refund; tick; work returned; tick twice=1; expect succeeded",
    "middleware cannot free a write's key": "submit refund; claim; raise_in_middleware after refused; submit refund; "
    "expect unknown queued; wait 3000; upkeep; claim; raise_in_middleware before refused; expect unknown queued",
    "middleware may refuse before the tool": "submit send; claim; raise_in_middleware before crashed; claim; "
    "raise_in_middleware before refused; expect failed",
    "middleware cannot repeat a write": "submit send; claim; raise_in_middleware after_two_calls retry crashed; "
    "submit send; claim; raise_in_middleware meanwhile retry refused; expect unknown unknown",
}


def travel(redis, tour, edges):
    machine = Machine(redis, edges)
    try:
        for step in tour.split(";"):
            take(machine, step)
    finally:
        machine.teardown()


@pytest.mark.timeout(1200)
def test_the_scripts_behave_like_the_model(redis):
    edges = search(redis, 1)
    assert edges and edges <= documented_edges()


def test_the_edges_seen_are_the_edges_documented(redis):
    edges = set()
    for tour in TOURS:
        travel(redis, tour, edges)
    assert edges == documented_edges()


@pytest.mark.parametrize("tour", FEATURE_TOURS.values(), ids=FEATURE_TOURS)
def test_a_feature_behaves_like_the_model(redis, tour):
    edges = set()
    travel(redis, tour, edges)
    assert edges <= documented_edges()
