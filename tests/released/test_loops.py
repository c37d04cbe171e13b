"""Loops of format 2 get their step actions, and lose the queues of their own."""

import json

import pytest

from executor_pool.ledger.connection import connect
from executor_pool.ledger.migration import migrate
from planner_client import Refused
from planner_client.redis.address import Address

from .load import FORMAT_2


async def test_each_loop_stands_where_it_stood_however_long_it_is(pool, redis_server):
    with redis_server.client() as redis:
        FORMAT_2.load(redis, namespace=pool.namespace, seconds_ago=700)
        long = f"{pool.namespace}:run-data:support/unread"
        steps = [redis.hget(long, number) for number in range(1, 6)] * 90
        steps[-5] = json.dumps(json.loads(steps[-5]) | {"key": "late", "text": "Late"})
        redis.hset(long, mapping={**dict(enumerate(steps, 1)), "steps": len(steps)})
        store = connect(Address.resolve(pool.url, pool.namespace))
        await migrate(store)
        await store.close()
        kinds = {key.split(":")[1] for key in redis.keys(f"{pool.namespace}:*")}
    assert not kinds & {"loops-queue", "loops-turns", "loops-ready", "loops-due", "sleepers", "bells"}

    async with pool.client("support") as client:
        assert {state.id: state._view["state"] for state in await client.runs()} == {
            **dict.fromkeys(["new", "unread", "killed"], "ready"),
            **dict.fromkeys(["loop-1", "aside", "deferred", "delegated"], "calls"),
            **dict.fromkeys(["idle", "question", "delegated/t1.1"], "idle"),
        }
        run, count = client.run("unread"), len(await client.run("unread").messages())
        for text, key in (("Late", "late"), ("Are you there?", "message-1")):
            await run.send(text, key=key)
            with pytest.raises(Refused, match="another text"):
                await run.send("Other", key=key)
        assert len(await run.messages()) == count
