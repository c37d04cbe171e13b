import shutil
from contextlib import closing

import pytest

from executor_pool.audit.database import Database
from executor_pool.audit.location import Location
from tests.support.processes import RedisServer

from .audited import Audited


@pytest.fixture(scope="package")
def redis(redis_server):
    with redis_server.client(db=11) as client:  # apart from other tests' keys, since the rig lists them
        yield client


@pytest.fixture(scope="package")
def blank_audit(tmp_path_factory):
    file = tmp_path_factory.mktemp("blank") / "audit.db"
    with closing(Database(Location.resolve(f"sqlite:///{file}"))) as database:
        database.migrate()
    return file


@pytest.fixture
def rig(redis, blank_audit, tmp_path):
    shutil.copy(blank_audit, tmp_path)
    rig = Audited(redis, f"sqlite:///{tmp_path}/audit.db")
    yield rig
    rig.clear()


@pytest.fixture
def recorded(rig):
    """The audit is attached to the pool from the start."""
    rig.record()


@pytest.fixture
def server(tmp_path):
    server = RedisServer(tmp_path)
    yield server
    server.kill()
