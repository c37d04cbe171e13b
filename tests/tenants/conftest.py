import pytest

from tests.audit.conftest import Desk
from tests.support.pool import Pool


@pytest.fixture(scope="package")
def served(redis_server, tmp_path_factory):
    with Pool(redis_server.url, tmp_path_factory.mktemp("tenants")) as pool:
        pool.worker("tests.tenants.tools")
        yield pool
    redis_server.drop(pool.namespace)


@pytest.fixture
async def desk(served, redis_server):
    """A planner of the test's own. All tests share one audit, so that each records only what is new."""
    async with Desk(served, redis_server.client(), f"sqlite:///{served.folder}/audit.db") as desk:
        yield desk
