"""The compose file's services and the manifests' probes, as local processes. The tests follow on from each other."""

import asyncio
import itertools
import json
import tomllib
from collections import Counter
from urllib.parse import urlsplit

import httpx
import pytest
import redis

from executor_pool import Filter, Operator
from planner_client import Client
from tests.support.postgres import PostgresServer
from tests.support.processes import eventually, wait_for

from .stack import Stack

IN_FLIGHT = 220  # more than three workers have slots for


@pytest.fixture(scope="module")
def stack(services, env_file, tmp_path_factory):
    with PostgresServer() as postgres, Stack(services, tmp_path_factory.mktemp("stack"), postgres, env_file) as stack:
        stack.start("redis")
        stack.wait_healthy("redis", "postgres")
        stack.start("recorder", "flower", "api", "worker-1")
        stack.containers["worker-1"].wait_for_log(" ready.")
        stack.containers["recorder"].wait_for_log(" ready.")
        stack.containers["api"].wait_for_log("openapi.json")
        stack.wait_healthy("worker-1", "recorder", "flower", "api")
        yield stack


@pytest.fixture
def url(stack):
    return stack.environment("planners")["EXECUTOR_POOL_REDIS_URL"]


@pytest.fixture
async def operator(stack, url):
    async with Operator(url, database_url=stack.environment("flower")["EXECUTOR_POOL_DATABASE_URL"]) as operator:
        yield operator


@pytest.fixture
def flower(stack):
    with httpx.Client(base_url=stack.local("http://127.0.0.1:5555")) as flower:
        yield flower


def test_redis_and_flower_want_their_passwords(stack, flower, pods):
    with pytest.raises(redis.AuthenticationError):
        redis.Redis.from_url(stack.local("redis://127.0.0.1:6379"), protocol=2).ping()
    login = tuple(stack.environment("flower")["FLOWER_BASIC_AUTH"].split(":"))
    assert flower.get("/pool/tools").status_code == 401
    assert "track_parcel" in flower.get("/pool/tools", auth=login).text
    for probe in ("readinessProbe", "livenessProbe"):
        assert flower.get(pods["flower"]["containers"][0][probe]["httpGet"]["path"]).status_code == 200
    findings = json.loads(stack.exec("flower", "executor-pool", "doctor", "--json").stdout)
    doubts = [(finding["check"], finding["level"]) for finding in findings if finding["level"] != "ok"]
    assert doubts == [("policy", "note")], findings  # the sample has none


def test_the_api_serves_the_token_that_the_manual_makes(stack, pods):
    token = tomllib.loads((stack.tokens_folder / "tokens.toml").read_text())["tokens"]["support"]
    with httpx.Client(base_url=stack.local("http://127.0.0.1:8000"), timeout=60) as api:
        call = {"tool": "find_order", "arguments": {"order": 2}}
        assert [api.post(path, json=call).status_code for path in ("/v1/calls", "/mcp")] == [401, 401]
        answer = api.post("/v1/calls", json=call, headers={"Authorization": f"Bearer {token}"})
        assert answer.json()["status"] == "succeeded"
        for probe in ("readinessProbe", "livenessProbe"):
            assert api.get(pods["api"]["containers"][0][probe]["httpGet"]["path"]).status_code == 200


async def test_from_one_worker_to_four_and_back_nothing_is_lost(stack, url, operator):
    orders, results, loading = itertools.count(10**9), {}, True
    added = ["worker-2", "worker-3", "worker-4"]

    async def load(client):
        while loading:
            order = next(orders)
            results[order] = await client.call("refund", {"order": order, "amount": 5})

    def refunds(name):
        """What the tool itself logged, which the ledger has no part in."""
        lines = [json.loads(line) for line in stack.containers[name].log.split("\n")[:-1] if '"shop"' in line]
        return [line["action"] for line in lines if line["planner"] == "load"]

    async def all_four_are_busy():
        return sum(worker.running > 0 for worker in (await operator.status()).workers) == 4

    async with Client(url, planner="load") as client, asyncio.TaskGroup() as group:
        for _ in range(IN_FLIGHT):
            group.create_task(load(client))
        stack.start("planners", *added)
        await eventually(lambda: all(map(refunds, added)))
        await eventually(all_four_are_busy)
        stops = [asyncio.to_thread(stack.containers[name].stop, 35) for name in added]
        assert await asyncio.gather(*stops) == [0, 0, 0]
        ended = len(results)
        await eventually(lambda: len(results) > ended + 64)
        loading = False

    assert any("running calls have 25 s to finish" in stack.containers[name].log for name in added)
    assert {(result.status, result.attempts) for result in results.values()} == {("succeeded", 1)}
    ids = Counter(result.id for result in results.values())
    assert Counter(action for name in ("worker-1", *added) for action in refunds(name)) == ids

    async def audit_has_them_all():
        recorded = await operator.recorded(Filter(planner="load", status="succeeded"), limit=10**5)
        return Counter(action.id for action in recorded) == ids

    await eventually(audit_has_them_all)
    assert await operator.gaps() == []
    for planner in ("support", "returns"):
        stack.containers["planners"].wait_for_log(f"{planner} ticket-")
        await eventually(lambda planner=planner: operator.recorded(Filter(planner=planner, tool="find_order")))
    assert "dropped" not in stack.containers["planners"].log
    stack.containers["planners"].stop()
    assert not stack.is_healthy("worker-2")  # though worker-1 is up


async def test_demand_wakes_a_pool_from_zero_across_a_redis_crash(stack, url, operator, flower, manifests, pods):
    asked = manifests["ScaledObject", "worker"]["spec"]["triggers"][0]["metadata"]
    (worker,) = pods["worker"]["containers"]

    def demand():
        address = urlsplit(asked["url"])
        return flower.get(f"{address.path}?{address.query}").json().get(asked["valueLocation"])

    def passes(probe):
        return stack.exec("worker-1", *worker[probe]["exec"]["command"]).returncode == 0

    async def nothing_is_left():
        totals = (await operator.status()).totals
        return totals["queued"] == totals["running"] == demand() == 0

    await eventually(nothing_is_left)
    assert stack.containers["worker-1"].stop() == 0
    assert not passes("livenessProbe")
    async with Client(url, planner="night") as client:
        lookups = [await client.submit("find_order", {"order": 2}) for _ in range(30)]
        await eventually(lambda: demand() == 30)
        for order in range(200):
            await client.submit("track_parcel", {"order": order})
        await eventually(lambda: 30 < demand() <= 35)  # its limit is 5 a second

        stack.containers["redis"].kill()
        assert not stack.is_healthy("redis")
        assert passes("livenessProbe") and not passes("startupProbe")
        stack.start("redis")
        stack.wait_healthy("redis")
        wait_for(lambda: (demand() or 0) > 30)
        stack.start("worker-1")
        assert all([(await lookup.result(timeout=60)).ok for lookup in lookups])
    assert passes("startupProbe")
