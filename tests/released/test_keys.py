"""What an earlier release still holds at the upgrade is kept for as long as this one keeps such things."""

import time

import pytest

from executor_pool.ledger.admin import AdminLedger
from executor_pool.ledger.clock import age_keys, set_clock
from executor_pool.ledger.connection import connect
from executor_pool.ledger.migration import migrate
from planner_client.redis.address import Address

from .load import FORMAT_1, FORMAT_2

YEAR_MS = 365 * 86_400_000


@pytest.mark.parametrize("release", [FORMAT_1, FORMAT_2], ids=["format 1", "format 2"])
async def test_tools_keys_and_unknown_writes_outlast_a_year(release, pool, redis_server, tmp_path):
    release.load(
        redis_server.client(), tmp_path / "audit.db", tmp_path / "files", namespace=pool.namespace, seconds_ago=700
    )
    store = connect(Address.resolve(pool.url, pool.namespace))
    await migrate(store)
    ledger, ids = AdminLedger(store), [pinned["id"] for pinned in release.manifest["actions"].values()]
    states = [record._state for record in await ledger.read(ids, brief=True)]
    written = (state for state in states if state["status"] == "succeeded" and state["effect"] != "read")
    keys = {state["tool_key"]: state["id"] for state in written if "tool_key" in state and "voided" not in state}
    unknown = [state["id"] for state in states if state["status"] == "unknown" and "replayed_by" not in state]
    assert keys and unknown

    await age_keys(store, YEAR_MS)
    await set_clock(store, round(time.time() * 1000) + YEAR_MS)
    assert {digest: await store.run("find", {"digest": digest}) for digest in keys} == keys
    assert len(await ledger.read(list(keys.values()))) < len(keys)
    assert [record.id for record in await ledger.read(unknown)] == unknown
    await store.close()
