"""No call of the ledger costs more as history grows: counted in Redis commands, at one and at ten times the size."""

import pytest

from executor_pool import Limit
from planner_client.core.calls import Call
from planner_client.judging.catalog import Catalog
from planner_client.judging.submission import Submission

from ..limits.simulation import Simulation, registry_of
from ..support.processes import RedisServer
from .rig import DAY, HOUR, SECOND, complete

SIZE = 130  # above every bound of a step, so that the smaller size costs the most already
TOOLS = {
    "search": {},
    "refund": {"effect": "write", "key": "{account}", "breaker": None},
    "hourly": {"limits": [Limit("customer", rate="1/h", per="ctx.tenant")]},
    "brittle": {"breaker": (1, 5), "max_attempts": 9},
    "quote": {"cache_for": 60},
    "wire": {"effect": "write", "approval": True},
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Of its own, since the counts are the whole server's."""
    server = RedisServer(tmp_path_factory.mktemp("costs"))
    yield server
    server.kill()


class Metered(Simulation):
    def __init__(self, redis):
        super().__init__(redis, **TOOLS)
        self.costs, send = {}, self.store.send_once

        def metered(operation, request):
            redis.config_resetstat()
            reply = send(operation, request)
            count = sum(stats["calls"] for stats in redis.info("commandstats").values())
            self.costs[operation] = max(count, self.costs.get(operation, 0))
            return reply

        self.start_counting = lambda: setattr(self.store, "send_once", metered)

    def submit_all(self, submissions):
        for first in range(0, len(submissions), 64):
            self.submit_together(submissions[first : first + 64])

    def settle(self):
        while self.upkeep().due_in == 0:
            pass


def run_of(*names):
    return [{"planner": "agent", "id": name} for name in names]


def joins(pool, size):
    action = pool.add("refund", key="first")
    size //= 3  # joins and waiters have shorter steps
    pool.submit_all([Submission(Call("refund", key=str(n)), "agent", runs=run_of(str(n))) for n in range(size)])
    pool.start_counting()
    pool.add("refund", key="last")
    pool.work("crashed")
    pool.settle()
    pool.decide(action, "failed")
    replay = pool.replay(action)["action"]["id"]
    assert pool.find(str(size - 1)) == replay
    pool.settle()
    pool.work()
    pool.settle()
    pool.store.send("purge", {"ids": [action, replay], "by": "on-call"})


def pollers(pool, size):
    action = pool.add("refund")
    pool.submit_all([Submission(Call("refund"), "agent") for _ in range(size)])
    for number in range(size):
        pool.store.send("watch", {"ids": [action], "waiter": f"client-{number}"})
    pool.start_counting()
    pool.watch(action)
    lease, _ = pool.claim()
    pool.finish_together([{"id": action, "lease": lease, "progress": '"half"'}])
    pool.finish(action, lease, "returned")
    pool.settle()
    assert pool.heard(f"client-{size - 1}")[-1]["action"]["status"] == "succeeded"


def everyday(pool, tool, **options):
    """What planners, workers and operators do all the time."""
    pool.start_counting()
    action = pool.add(tool, **options)
    pool.watch(action)
    pool.store.send("status", {})
    lease, started = pool.claim(8)
    pool.finish_together([pool.report(each["id"], lease, "returned") for each in started])
    pool.cancel(action)
    pool.upkeep()
    pool.store.send("vitals", {})
    pool.store.send("offer", [{"planner": "agent", "tools": [tool]}])
    for command in ("pause", "resume"):
        pool.steer(command, tool)


def backlog(pool, size):
    pool.add_many(size, "search")
    everyday(pool, "search")


def tenants(pool, size):
    pool.add_calls([Call("search", tenant=str(number)) for number in range(size)])
    everyday(pool, "search", tenant="0")


def planners(pool, size):
    for number in range(size):
        pool.add_many(1, "search", planner=f"planner-{number}")
    everyday(pool, "search")


def blocked_tenants(pool, size):
    pool.add_calls([Call("hourly", tenant=str(number)) for number in range(size)] * 2)
    pool.run()
    pool.upkeep()
    pool.advance(HOUR + SECOND)
    pool.start_counting()
    pool.settle()
    everyday(pool, "hourly", tenant="0")


def tenants_behind_a_breaker(pool, size):
    pool.add("brittle")
    pool.work("crashed")
    pool.add_calls([Call("brittle", tenant=str(number)) for number in range(size)])
    pool.run()
    pool.advance(5 * SECOND)
    pool.upkeep()
    everyday(pool, "brittle")


def cached_hits(pool, size):
    pool.add("quote")
    pool.work(output=f'"{"x" * 5000}"')
    pool.submit_all([Submission(Call("quote", key=str(n)), "agent") for n in range(size)])
    pool.settle()
    pool.start_counting()
    assert pool.submit("quote", key="last")["duplicate"]
    pool.settle()


def many_tools(pool, size):
    pool.deploy(registry_of(**TOOLS, **{f"tool_{number}": {"rate": "5/s"} for number in range(size)}))
    everyday(pool, "search")
    assert len(complete(Catalog.load(pool.store)).tools) == size + len(TOOLS)


def expiring_calls(pool, size):
    pool.add_many(size, "search", expires_in=1)
    pool.submit_all([Submission(Call("wire", expires_in=1), "agent") for _ in range(size)])
    pool.advance(SECOND)
    everyday(pool, "search")


def calls_before_a_deploy(pool, size):
    pool.add_many(size, "search")
    pool.start_counting()
    pool.deploy(registry_of(**TOOLS | {"search": {"cost": 1}}))
    everyday(pool, "search")


def forget_run(pool):
    pool.store.send("read_run", {"runs": run_of("long"), "part": "actions", "from": 0})
    pool.change_run(run_of("long"), cancel=True, close=True)
    pool.store.send("purge_runs", {"ids": ["agent/long"], "by": "on-call"})
    pool.advance(8 * DAY)
    pool.settle()
    assert [kind for kind in pool.kinds_of_keys() if kind.startswith("run-")] == []


def calls_of_a_run(pool, size):
    pool.submit_all([Submission(Call("search", key=str(n)), "agent", runs=run_of("long")) for n in range(size)])
    pool.run()
    everyday(pool, "search", runs=run_of("long"))
    forget_run(pool)


def sub_runs(pool, size):
    pool.submit_all([Submission(Call("search"), "agent", runs=run_of("long", str(n))) for n in range(size)])
    pool.run()
    everyday(pool, "search", runs=run_of("long", "last"))
    forget_run(pool)


def steps_of_a_loop(pool, size):
    def save(after, count, **more):
        steps = {"after": after, "steps": ["{}"] * count, "head": "{}", "phase": "working", "read": 0, "interrupts": 0}
        holder = {"lease": "step-1", "lease_ms": SECOND, "client": "me"}
        asked = {"runs": run_of("long"), "number": after + 1, "save": steps, **holder, **more}
        return pool.store.send("drive", [asked])[0]

    save(0, 2 * size, take=True, create={"head": "{}", "agent": "agent"})
    pool.start_counting()
    assert save(2 * size, 1)["steps"] == 2 * size + 1
    pool.store.send("read_run", {"runs": run_of("long"), "part": "steps", "after": 0, "till": 2 * size})
    pool.store.send("loops", {"planner": "agent", "start": 0})
    forget_run(pool)


def replays(pool, size):
    action = pool.add("refund", key="k")
    for number in range(size // 10):
        if number == size // 10 - 1:
            pool.start_counting()
        pool.work("crashed")
        assert pool.add("refund", key="k") == action
        action = pool.replay(action, allow_unknown=True)["action"]["id"]


def ended_actions(pool, size):
    pool.add_many(2 * size, "search")
    pool.outcome = lambda start: {"kind": "refused"}
    pool.run()
    everyday(pool, "search")
    pool.deploy(registry_of(**TOOLS), keep_failed_seconds=HOUR / SECOND)
    pool.upkeep()


HISTORIES = [
    *(cached_hits, many_tools),
    *(joins, pollers, backlog, tenants, planners, blocked_tenants, tenants_behind_a_breaker, expiring_calls),
    *(calls_before_a_deploy, calls_of_a_run, sub_runs, steps_of_a_loop, replays, ended_actions),
]


@pytest.mark.parametrize("history", HISTORIES)
def test_no_operation_costs_more_at_ten_times_the_size(server, history):
    costs = []
    with server.client() as redis:
        for size in (SIZE, 10 * SIZE):
            pool = Metered(redis)
            history(pool, size)
            costs.append(pool.costs)
            redis.flushall()
    small, large = costs
    # The slack is for the mix of timers in one step, and for the catalog, which is read afresh each second.
    assert small.keys() == large.keys() != set()
    assert {name: (small[name], cost) for name, cost in large.items() if cost > 1.5 * small[name] + 20} == {}
