"""One connection's commands: cut short, unanswered, refused, and answered in pieces."""

import asyncio

import pytest

from planner_client import PoolError, RedisUnavailable
from planner_client.redis.address import Address
from planner_client.redis.store import Store
from tests.support.processes import eventually


@pytest.fixture
async def store(redis_server):
    store = Store(Address.resolve(redis_server.url), patience=0)
    yield store
    await store.close()


async def test_a_cancelled_command_leaves_no_reply_and_takes_nothing_later(store, redis_server):
    with redis_server.client() as redis:
        own = await store.command("CLIENT", "ID")
        popping = asyncio.create_task(store.command("BRPOP", f"line:{own}", 0))
        await eventually(lambda: "b" in redis.client_list(client_id=[str(own)])[0]["flags"])
        popping.cancel()
        await eventually(lambda: not redis.client_list(client_id=[str(own)]))
        redis.lpush(f"line:{own}", "kept")
    assert await store.command("LPOP", f"line:{own}") == b"kept"
    assert store.breaks == 0


async def test_a_connection_that_redis_closed_while_it_lay_idle_counts_as_a_break(store, redis_server):
    with redis_server.client() as redis:
        redis.client_kill_filter(await store.command("CLIENT", "ID"))
    await asyncio.sleep(0.01)  # with or without time to notice
    assert (await store.command("ECHO", "again"), store.breaks) == (b"again", 1)


async def test_an_error_and_a_large_reply_leave_the_connection_in_use(store):
    own, large = await store.command("CLIENT", "ID"), bytes(range(256)) * 20_000
    with pytest.raises(PoolError, match="answered: unknown command"):
        await store.command("NONSENSE")
    assert await store.command("ECHO", large) == large
    assert [await store.command("EXISTS", "line:none"), await store.command("GET", "line:none")] == [0, None]
    assert await store.command("CLIENT", "ID") == own


async def test_each_command_has_the_whole_timeout_and_no_more(redis_server):
    store, loop = Store(Address.resolve(redis_server.url), patience=60, timeout=0.2), asyncio.get_running_loop()
    store.has_answered = True
    await store.command("PING")
    await asyncio.sleep(0.1)
    began = loop.time()
    with pytest.raises(RedisUnavailable, match=r"did not answer within 0\.2 s"):
        await store.command("BRPOP", "line:never", 0, patience=0)
    assert loop.time() - began >= 0.2
    await store.close()
