"""Keys, rules, limits and costs are judged on the values that the tool gets, by whichever way a call comes."""

import asyncio
import uuid
from decimal import Decimal

import pytest

from executor_pool import Limit
from executor_pool.worker.attempt_files import WorkerFiles
from executor_pool.worker.reviewer import Reviewer
from planner_client.judging.schedules import schedule_of

from ..rig import DAY, HOUR, LEASE
from .judged import RUN, Lower, charge, deploy, judge, leads_to, start


def test_a_call_is_judged_at_once_and_nothing_counts_before(serve):
    rig = serve(deploy, key="{env}", approval="env == 'prod'", cost="size", subject="env:{env}")
    runs = [{**RUN[0], "budget": {"calls": 1}}]
    first, again, over = (
        rig.add("tool", {"env": env, "size": 2}, runs=runs, delay=60) for env in ("PROD", "Prod", "b")
    )
    assert not rig.decide(first, "approve")
    assert rig.wake_ups()

    assert rig.claim()[1] == []
    state = rig.state(first)
    assert (state["status"], state["cost"], state["subjects"]) == ("awaiting_approval", 200e6, ["env:PROD", "env:prod"])
    assert (rig.state(again)["same_as"], rig.state(over)["error"]["code"]) == (first, "over_budget")
    assert rig.runs(["agent/run"])[0]["spent"].items() >= {"calls": 1, "cost": 200e6}.items()


def test_a_repeats_id_leads_to_its_action_for_as_long_as_that_waits_and_is_then_let_go(serve):
    rig = serve(deploy, key="{env}")
    first, again = (rig.add("tool", {"env": env}, delay=3 * DAY / 1000) for env in "aA")
    judge(rig)
    for _ in range(3):
        rig.pass_time(DAY)
    rig.work()
    assert (rig.status(first), rig.watch(again)["action"]["same_as"]) == ("succeeded", first)
    rig.pass_time(2 * HOUR)
    assert not [name for name in rig.leaks() if again in name]


def test_an_ordered_line_keeps_its_order_whatever_the_spellings_and_whoever_judges(serve):
    rig = serve(deploy, limits=[Limit("line", ordered=True, per="env")])
    first = rig.add("tool", {"env": "A"})
    claim = {"lease": "lost", "slots": 1, "spare": 0, "running": {}, "margin": 20}
    rig.store.send("work", {"worker": "dead", "group": rig.group, "lease_ms": LEASE, "claim": claim})
    second = rig.add("tool", {"env": "a"})
    assert (rig.claim()[1], rig.reviewed) == ([], [])

    rig.pass_time(LEASE)
    for expected in (first, second):
        lease, started, _ = start(rig)
        assert started == expected
        rig.finish(started, lease, "returned")


def test_a_verdict_that_comes_twice_or_late_changes_nothing(serve):
    rig = serve(charge, approval=True)
    action = rig.add("tool", {"order": "A"})
    rig.claim()
    (_, verdicts), first = rig.store.last, rig.read([action])[0]["input"]
    rig.approve_with(action, {"order": "B"})
    rig.store.send("work", verdicts)

    assert start(rig)[2]["order"] == "b"
    assert first["arguments"] == {"order": "A"}


def test_a_call_that_ends_before_it_is_judged_leaves_nothing_behind(serve):
    rig = serve(deploy, key="{env}")
    cancelled, late = rig.add("tool", {"env": "a"}, runs=RUN), rig.add("tool", {"env": "b"}, runs=RUN, expires_in=1)
    rig.cancel(cancelled)
    rig.pass_time(2000)
    assert (rig.status(late), rig.runs(["agent/run"])[0]["spent"]["calls"]) == ("expired", 0)


def test_an_approvers_arguments_are_judged_on_their_values(serve):
    rig = serve(deploy, key="{env}", approval="size > 100", cost="size")
    taken, clashing, moved = (rig.add("tool", {"env": env, "size": 2}) for env in ("prod", "a", "b"))
    judge(rig)
    rig.approve_with(clashing, {"env": "PROD"})
    rig.approve_with(moved, {"env": "TEST", "size": 3})
    judge(rig)

    assert (rig.status(taken), rig.state(clashing)["error"]["code"]) == ("awaiting_approval", "key_conflict")
    assert (rig.status(moved), rig.state(moved)["cost"]) == ("queued", 300e6)
    again, freed = (rig.submit("tool", {"env": env, "size": 3}) for env in ("Test", "b"))
    judge(rig)
    assert (leads_to(rig, again), leads_to(rig, freed)) == (moved, freed["asked"])


def test_a_changed_call_keeps_its_share_of_the_budget_until_it_is_judged(serve):
    rig = serve(deploy, approval=True, cost="size")
    changed = rig.add("tool", {"env": "a", "size": 2}, runs=RUN)
    judge(rig)
    rig.approve_with(changed, {"size": 1})
    assert rig.runs(["agent/run"])[0]["spent"]["cost"] == 200e6
    judge(rig)
    assert rig.runs(["agent/run"])[0]["spent"]["cost"] == 100e6


def test_a_validator_that_kills_its_worker_is_given_up_and_the_calls_beside_it_are_not(serve):
    def tool(env: Lower): ...

    class Killed(BaseException): ...

    rig = serve(tool, key="{env}", max_attempts=2)
    before, deadly, after = (rig.add("tool", {"env": env}) for env in "ABC")

    async def send(report):
        rig.finish_together([report])

    class Mortal(Reviewer):
        async def _judge(self, item, *rest):
            if item["action"]["id"] == deadly:
                raise Killed
            return await super()._judge(item, *rest)

    async def work():
        claim = {"lease": uuid.uuid4().hex, "slots": 9, "spare": 0, "running": {}, "margin": 20}
        items = [item for item in (await rig._work.work([], claim)).claimed if "review" in item]
        reviewer = Mortal(rig._work, rig.tools, WorkerFiles(None), send)
        rig.finish_together([report async for report in reviewer.reports(items)])

    rig.store.send("steer", {"command": "pause", "name": "tool", "by": "test"})
    for _ in range(3):
        with pytest.raises(Killed):
            asyncio.run(work())
        rig.pass_time(LEASE + 1)
    asyncio.run(work())
    assert rig.state(deadly)["error"]["code"] == "retries_exhausted"
    assert all("judged" in rig.state(each) for each in (before, after))


def test_a_fallback_is_judged_on_its_own_values(serve):
    def plain(env: str): ...

    rig = serve(plain, (deploy, {"approval": "env == 'prod'", "key": "{env}"}), fallback="deploy", max_attempts=1)
    action = rig.add("tool", {"env": "PROD"})
    rig.work("retry")
    assert (rig.status(action), rig.state(action)["via"]) == ("awaiting_approval", "deploy")
    direct = rig.submit("deploy", {"env": "prod"})
    judge(rig)
    assert leads_to(rig, direct) == action


def test_a_deploy_that_adds_a_validator_judges_what_waits_and_keeps_the_keys(serve):
    def plain(env: str, size: int = 1): ...

    rig = serve(plain, key="{env}", approval="env == 'prod'")
    done = rig.add("tool", {"env": "Test"})
    rig.work()
    waiting = rig.add("tool", {"env": "PROD"})
    serve(deploy, key="{env}", approval="env == 'prod'")
    again = rig.submit("tool", {"env": "Test"})
    rig.work()
    assert (rig.status(waiting), leads_to(rig, again)) == ("awaiting_approval", done)


def test_a_schedules_calls_are_judged_like_any_other_and_keep_their_digits(serve):
    def function(env: Lower, amount: Decimal): ...

    rig, text = (
        serve(function, approval="env == 'prod' and amount > 1"),
        '{"env": "PROD", "amount": 1.0000000000000000001}',
    )
    rig.schedule(schedule_of("agent", "n", "tool", text, "* * * * *", "UTC", {}))
    for _ in range(3):
        rig.pass_time(40_000)
    judge(rig)
    assert rig.listed("awaiting_approval")
