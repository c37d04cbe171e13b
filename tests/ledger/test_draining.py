"""What was accepted drains, however full Redis is."""

import json
import time

import pytest

from executor_pool import Registry
from planner_client.core.calls import Call
from planner_client.judging.submission import Submission, Within

from ..support.processes import RedisServer
from .rig import DAY, HOUR, Rig

MOST = 16 * 2**20
OUTPUT = json.dumps("x" * 100_000)


@pytest.fixture
def rig(tmp_path):
    server, registry = RedisServer(tmp_path, "--maxmemory", MOST), Registry()

    @registry.tool(effect="read")
    def fetch(text: str = "") -> None: ...

    yield Rig(server.client(), registry)
    server.kill()


def fill(rig, share):
    """As a backlog would, which only its own end frees."""
    while rig.redis.info("memory")["used_memory"] < share * MOST:
        rig.redis.rpush("filling", "x" * 50_000)
    time.sleep(0.11)  # the ledger looks at the memory ten times a second


def finish_what_starts(rig):
    while started := (claim := rig.claim(slots=1))[1]:
        assert rig.finish_together([rig.report(started[0]["id"], claim[0], "returned", output=OUTPUT)]).put_off == []


@pytest.mark.parametrize(("runs", "wait"), [(None, HOUR), ([{"planner": "agent", "id": "r"}], DAY)])
def test_large_outputs_go_on_within_a_tenth_of_the_memory(rig, runs, wait):
    ids = [rig.add("fetch", runs=runs) for _ in range(20)]
    fill(rig, 0.72)
    finish_what_starts(rig)
    left = [each for each in ids if rig.status(each) == "queued"]
    assert 0 < len(left) < 10 and rig.redis.info("memory")["used_memory"] < MOST

    rig.pass_time(wait + 1000)
    finish_what_starts(rig)
    assert {rig.status(each) for each in left} == {"succeeded"}


def test_past_maxmemory_a_call_still_makes_inner_calls_and_stores_its_output(rig):
    outer = rig.add("fetch")
    fill(rig, 0.5)
    rig.redis.config_set("maxmemory", MOST // 3)
    lease, _ = rig.claim(slots=1)
    assert rig.submit("fetch")["refused"] == "full"
    (inner,) = rig.submit_together([Submission(Call("fetch"), "agent", within=Within(outer, False, "k", True, None))])
    rig.finish(outer, lease, "returned", output=OUTPUT)
    finish_what_starts(rig)
    assert rig.status(outer) == rig.status(inner["action"]["id"]) == "succeeded"


def test_without_maxmemory_the_bound_is_half_of_the_machines_memory(rig):
    rig.redis.execute_command("ACL", "SETUSER", "default", "-info")
    for used, is_refused in ((390, False), (410, True)):
        text = f"\nused_memory:{used}000000\nmaxmemory:0\ntotal_system_memory:1000000000"
        assert rig.store.send("server_info", {"text": text})["is_needed"]
        assert ("refused" in rig.submit("fetch")) == is_refused
