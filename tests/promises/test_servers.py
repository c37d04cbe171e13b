"""Servers that the pool cannot use, one that comes back empty, and a run's tenant."""

import signal
from functools import partial

import pytest

from executor_pool.ledger.checkup import check_server
from executor_pool.ledger.connection import connect
from executor_pool.local.servers import free_port
from planner_client import Agent, ConfigError, PoolError
from planner_client.models import Scripted
from planner_client.redis.address import Address
from tests.support.processes import CLI, wait_for

from .conftest import TOOLS, ask, finding, opened

POLICY = '[planners.reader]\nread_only = true\n[planners.tester]\ntools = ["*"]\n'


@pytest.mark.parametrize(
    ("settings", "db", "needed"),
    [
        (['rename-command FCALL ""', 'rename-command FUNCTION ""'], 0, "Redis 7 or later"),  # as Redis 6.2 is
        (["cluster-enabled yes", "cluster-port {port}"], 1, "where a pool lives in database 0"),
    ],
)
def test_every_command_refuses_a_server_that_cannot_hold_a_pool(start_redis, tmp_path, settings, db, needed):
    server = start_redis(settings=[line.format(port=free_port()) for line in settings])
    with opened(f"{server.url[:-1]}{db}", tmp_path, database_url=f"sqlite:///{tmp_path}/audit.db") as pool:
        started = [pool.worker(TOOLS, wait=False), pool.start(*CLI, "recorder")]
        for words in (["doctor"], ["status"], ["health"], ["migrate"], ["call", "pay"], ["pause", "pay"]):
            assert needed in ask(pool, *words, code=1), words
        with pytest.raises(ConfigError, match=needed):
            pool.planner.submit("pay")
        for process in started:
            assert process.popen.wait(60) != 0
            assert needed in process.log and "Traceback" not in process.log
    assert server.client().dbsize() == 0


def wait_for_heartbeats(server, pool):
    read = partial(server.client().zrange, f"{pool.namespace}:workers", 0, -1, withscores=True)
    before = set(read())
    wait_for(lambda: before.isdisjoint(read()))


def test_workers_put_back_what_an_empty_redis_has_lost_before_any_call_passes(start_redis, tmp_path):
    server, policy = start_redis(), tmp_path / "policy.toml"
    policy.write_text(POLICY)
    with opened(server.url, tmp_path) as pool, pool.sync_client("reader") as reader:
        workers = [pool.worker(tools, wait=False) for tools in (TOOLS, "tests.promises.other_tools")]
        pool.planner.wait_ready(60, tools=["pay", "mail"])
        pool.ops.set_policy(policy)
        pool.ops.pause("slow")
        pool.ops.set_limit("search", rate="1/h")
        pool.ops.retire("hang")
        assert reader.call("mail", timeout=60).error.code == "forbidden"
        for _ in range(2):  # by then each worker has heard of it all
            wait_for_heartbeats(server, pool)

        workers[1].freeze()
        server.kill()
        server.start()

        assert reader.call("pay", {"order_id": "A1"}, timeout=60).error.code == "forbidden"
        assert pool.planner.call("pay", {"order_id": "A2"}, timeout=60).ok
        workers[1].signal(signal.SIGCONT)
        assert pool.planner.call("mail", timeout=60).ok
        assert reader.call("mail", timeout=60).error.code == "forbidden"
        status = pool.ops.status()
        tools = {tool.name: tool for tool in status.tools}
        assert tools["slow"].paused and "hang" not in tools
        assert [limit.overridden for limit in status.limits if limit.name == "search"] == [True]
        assert finding(pool, "served")[0] == "ok"


def test_a_run_has_one_tenant_everywhere(pool):
    pool.worker(TOOLS)
    agent, client = Agent(Scripted("Done.", "Again."), "Help."), pool.planner
    client.run("loop", tenant="acme").start(agent, "Say done.")
    assert client.run("plain", tenant="acme").call("whose", timeout=60).output == "acme"

    for name in ("loop", "plain"):
        unnamed = client.run(name)
        assert unnamed.call("whose", tenant="globex", timeout=60).error.code == "forbidden"
        assert unnamed.child(f"{name}-1", tenant="globex").call("whose", timeout=60).error.code == "forbidden"
        assert unnamed.call("whose", timeout=60).output == "acme"
        assert unnamed.child(f"{name}-2").call("whose", timeout=60).output == "acme"
        paid = client.call("pay", {"order_id": name}, tenant="acme", timeout=60)
        assert unnamed.call("pay", {"order_id": name}, timeout=60).id == paid.id

        assert client.run(name, tenant="globex").call("whose", timeout=60).output == "globex"
        unclear = client.run(name)
        uses = [unclear.state, unclear.memory, unclear.spent, unclear.close, unclear.cancel, unclear.catalog]
        uses += [partial(unclear.remember, a=1), partial(unclear.resume, agent), partial(unclear.start, agent, "Go.")]
        for use in [*uses, lambda: list(unclear.trace()), unclear.child("new").memory]:  # noqa: B023
            with pytest.raises(PoolError, match="Several tenants"):
                use()
        assert unclear.call("whose", timeout=60).error.code == "forbidden"

    client.run("by call").call("whose", tenant="acme", timeout=60)
    client.run("by child").child("child", tenant="acme").remember(a=1)
    for name in ("by call", "by child"):  # opened for no tenant, and yet they hold acme's work
        client.run(name, tenant="globex").cancel()
        assert client.run(name).call("whose", tenant="acme", timeout=60).ok
    assert client.run("by child").child("child").memory() == {"a": 1}


async def test_the_monitors_checks_outlive_an_outage(start_redis):
    server = start_redis()
    store = connect(Address.resolve(server.url, None), patience=0)
    server.kill()

    assert {each.level for each in await check_server(store)} == {"note"}
    await store.close()
