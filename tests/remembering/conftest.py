import pytest

from .audited import Audited


@pytest.fixture(scope="package")
def redis(redis_server):
    with redis_server.client(db=11) as client:  # apart from other tests' keys, since the rig lists them
        yield client


@pytest.fixture
def rig(redis, tmp_path):
    rig = Audited(redis, f"sqlite:///{tmp_path}/audit.db")
    yield rig
    rig.clear()
