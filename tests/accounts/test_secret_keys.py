"""EXECUTOR_POOL_SECRET_KEY, and what a worker makes of stored credentials after a deploy."""

from contextlib import AsyncExitStack
from dataclasses import replace

import pytest

from executor_pool import Account, Registry
from executor_pool.ledger.connection import connect
from executor_pool.ledger.credentials import CredentialLedger
from executor_pool.ledger.work import Membership, WorkLedger
from executor_pool.settings import Settings
from executor_pool.worker.accounts import Accounts
from executor_pool.worker.grants import Grant
from executor_pool.worker.outcomes import NotYet
from planner_client import ConfigError
from planner_client.core.sealing import UserAccount, seal

from .provider import diary_at

OLD, NEW = "a1" * 32, "b2" * 32
ANN = {"user": "ann"}
crm, registry = Account("crm"), Registry()
registry.add(lambda: None, name="look", account=crm)


@pytest.fixture
async def start(pool):
    """Joins the pool as a worker with those keys would."""

    async def start(keys):
        settings = Settings.load(redis_url=pool.url, namespace=pool.namespace, secret_key=keys)
        member, store = Membership("worker", registry, registry._tools, settings), connect(settings.address)
        stack.push_async_callback(store.close)
        await WorkLedger(store, member).join()
        return Accounts(CredentialLedger(store, "worker", 1000), member.keyring, member.accounts)

    async with AsyncExitStack() as stack:
        yield start


async def outcome_of(worker):
    try:
        return (await worker.obtain(crm, ANN)).grant.token
    except NotYet as waiting:
        return waiting.outcome.kind


async def test_a_key_is_changed_in_two_deploys_and_no_user_notices(pool, start):
    old = await start(OLD)
    async with pool.client() as app:
        await app.set_credential("crm", "key-of-ann", **ANN)
    with pytest.raises(ConfigError, match="lacks the key of 1 stored credentials"):
        await start(NEW)
    assert await outcome_of(old) == "key-of-ann"
    assert await outcome_of(await start(f"{NEW.upper()}, {OLD}\n")) == "key-of-ann"
    assert await outcome_of(old) == "unstarted"  # it leaves the call to a newer worker
    assert await outcome_of(await start(NEW)) == "key-of-ann"
    assert await outcome_of(await start(f"{OLD},lost")) == "unconnected"


@pytest.mark.parametrize("keys", [None, "hunter2", OLD[1:], f"lost,{OLD}", f"{OLD};{NEW}"])
async def test_a_worker_needs_a_whole_key_and_does_not_show_a_wrong_one(start, keys):
    with pytest.raises(ConfigError, match="openssl rand -hex 32") as refusal:
        await start(keys)
    assert str(keys) not in str(refusal.value)


async def test_a_credential_serves_only_its_own_user_provider_and_scopes(start):
    worker, diary = await start(OLD), diary_at("https://diary.example", "https://app.example")
    keyring, whose = worker._keyring, str(UserAccount(None, "ann", "diary"))
    grant = Grant("token", diary.provider, ["events"], refresh="an endpoint").as_text()
    record = {"version": 1, "sealed": keyring.seal(grant, whose)}
    assert worker.at_hand(diary, ANN, record).grant.token == "token"
    for account, action in (
        (diary, {"user": "bob"}),
        (diary, {"tenant": "acme", **ANN}),
        (replace(diary, scopes=["events", "mail"]), ANN),
        (replace(diary, token_url="https://other.example"), ANN),
    ):
        assert worker.at_hand(account, action, record) is None
    by_planner = {"version": 1, "sealed": seal(grant, keyring.public_key, whose)}
    assert worker.at_hand(diary, ANN, by_planner).grant.refresh is None
