import httpx
import pytest

from ..support.pool import Pool
from .support import POLICY, Caller, serve


@pytest.fixture(scope="package")
def shared(redis_server, tmp_path_factory):
    """One worker and one server for all of these tests."""
    with Pool(redis_server.url, tmp_path_factory.mktemp("api")) as pool:
        (pool.folder / "policy.toml").write_text(POLICY)
        worker = pool.worker("tests.api.tools", policy=pool.folder / "policy.toml", wait=False)
        pool.server, pool.api = serve(pool, "--mcp", database_url=f"sqlite:///{pool.folder}/audit.db")
        worker.wait_for_log(" ready.")
        yield pool
    redis_server.drop(pool.namespace)


@pytest.fixture
async def http():
    """It never uses TLS, and loading the certificates would cost more than most tests do."""
    async with httpx.AsyncClient(timeout=60, trust_env=False, verify=False) as http:
        yield http


@pytest.fixture
def as_(shared, http):
    return lambda name, url=shared.api: Caller(http, url, name)
