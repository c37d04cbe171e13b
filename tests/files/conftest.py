import uuid
from contextlib import suppress

import pytest

from executor_pool.testing import LocalPool
from tests.support.pool import Pool

from . import tools


def contents(folder):
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            yield path.read_bytes()


@pytest.fixture(scope="package")
def stored(redis_server, tmp_path_factory):
    """A pool that keeps its files in a folder, of which only its worker is told."""
    folder = tmp_path_factory.mktemp("pool")
    with Pool(redis_server.url, folder) as pool:
        pool.worker("tests.files.tools", files_url=(folder / "my files").as_uri())
        pool.blobs = lambda: list(contents(folder / "my files" / pool.namespace))
        yield pool
    redis_server.drop(pool.namespace)


@pytest.fixture
async def client(stored):
    async with stored.client(f"p{uuid.uuid4().hex[:8]}") as client:
        yield client


@pytest.fixture
def run(client):
    return client.run(f"r{uuid.uuid4().hex[:8]}")


@pytest.fixture(scope="module")
def local():
    with LocalPool(tools.registry) as pool:
        yield pool
