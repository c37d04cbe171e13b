import uuid

import pytest

from tests.support.pool import Pool


@pytest.fixture(scope="package")
def served(redis_server, tmp_path_factory):
    with Pool(redis_server.url, tmp_path_factory.mktemp("pool")) as pool:
        pool.worker("tests.planners.tools")
        yield pool
    redis_server.drop(pool.namespace)


@pytest.fixture
async def client(served):
    """A planner of its own, so that a test lists only its own runs."""
    async with served.client(f"p{uuid.uuid4().hex[:8]}") as client:
        yield client


@pytest.fixture
def run(client):
    return client.run(f"r{uuid.uuid4().hex[:8]}")


@pytest.fixture
def effects(served, run):
    """What the tools did in the test's run and its sub-runs."""
    return lambda: [effect["what"] for effect in served.effects("done") if effect["run"].startswith(run.id)]
