import pytest


@pytest.fixture(scope="module")
def redis(redis_server):
    with redis_server.client() as client:
        yield client
