import asyncio
import uuid

import pytest

from executor_pool.audit.database import Database
from executor_pool.audit.location import Location
from executor_pool.ledger.audit_link import detach
from executor_pool.ledger.connection import connect, install
from executor_pool.operations.operator import Operator
from executor_pool.operations.recorder import Recorder
from planner_client.redis.address import Address
from tests.support.command import command
from tests.support.postgres import PostgresServer

both_databases = pytest.mark.parametrize("database_url", ["sqlite", "postgres"], indirect=True)


@pytest.fixture(scope="package")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture(scope="module")
def served(module_pool):
    """For one module only, since each test's audit reads the journal of all the tests before it."""
    module_pool.worker("tests.audit.tools")
    return module_pool


@pytest.fixture
def database_url(request, tmp_path):
    if getattr(request, "param", "sqlite") == "postgres":
        return request.getfixturevalue("postgres").database()
    return f"sqlite:///{tmp_path}/audit.db"


class Desk:
    """A planner, an operator and an audit of a test's own, on a pool that other tests may share."""

    def __init__(self, pool, redis, database_url):
        self.pool, self.redis, self.database_url = pool, redis, database_url
        self.name = f"p{uuid.uuid4().hex[:8]}"
        self.client, self.operator = pool.client(self.name), self.new_operator()
        self.store = connect(Address.resolve(pool.url, pool.namespace))
        self.database = Database(Location.resolve(database_url))

    async def __aenter__(self):
        await install(self.store)  # without a ledger, a client would reject its calls by itself
        await detach(self.store, {"by": "test"})  # an earlier test's audit
        return self

    async def __aexit__(self, *exc_info):
        for part in (self.client, self.operator, self.store):
            await part.close()
        self.database.close()
        self.redis.close()

    def new_operator(self):
        return Operator(self.pool.url, namespace=self.pool.namespace, database_url=self.database_url)

    async def record(self):
        self.database.migrate()
        await Recorder(self.store, self.database).catch_up()

    def sql(self, query):
        with self.database.reading() as connection:
            return [tuple(row) for row in connection.exec_driver_sql(query)]

    async def fail(self, tool="send", to="", arguments=None, **options):
        """The id of a call that did not succeed, and whose replay will after `mend`."""
        result = await self.client.call(tool, {"to": self.name + to, **(arguments or {})}, **options)
        assert result.status in ("failed", "unknown"), result
        return result.id

    def mend(self):
        self.pool.release(self.name)

    @property
    def sent(self):
        return self.pool.effects(self.name)

    def forget(self, *ids):
        """What the passing of a month does to ended actions in Redis."""
        key = self.store.key
        for action_id in ids:
            self.redis.delete(*(key(f"{kind}:{action_id}") for kind in ("action", "links", "replayed")))
            for status in ("succeeded", "failed", "unknown", "rejected"):
                self.redis.zrem(key(f"index:{status}"), action_id)
        for held in self.redis.scan_iter(key("key:*"), count=5000):
            if self.redis.get(held) in ids:
                self.redis.delete(held)

    async def cli(self, *words, **options):
        env = {name: value for name, value in self.pool.env.items() if name.startswith("EXECUTOR_POOL_")}
        env["EXECUTOR_POOL_DATABASE_URL"] = self.database_url
        return await asyncio.to_thread(command, *words, env=env, **options)


@pytest.fixture
async def desk(served, redis_server, database_url):
    async with Desk(served, redis_server.client(), database_url) as desk:
        yield desk


@pytest.fixture
async def bare(pool, redis_server, database_url):
    """A namespace of its own with no worker, where each call is rejected at once and makes two events."""
    async with Desk(pool, redis_server.client(), database_url) as desk:
        yield desk
