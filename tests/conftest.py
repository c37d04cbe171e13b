import gc
import os
import signal
import time
from contextlib import closing, suppress
from importlib import import_module

import pytest
from hypothesis import HealthCheck, settings
from xdist.scheduler import LoadFileScheduling

from .support.forks import Forks
from .support.pool import Pool, common_environment
from .support.processes import ROOT, RedisServer

# A shell's background job ignores Ctrl-C, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
gc.set_threshold(50_000)
os.environ["PYDANTIC_DISABLE_PLUGINS"] = "1"  # or each process looks for them in all the libraries that tests need
settings.register_profile("busy", deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("busy")

_SLOWEST_FIRST = ("monitor", "toolkit", "audit", "planners", "faults", "ledger", "core", "promises", "files", "api")


def pytest_collection(session):
    """Has each xdist process begin its imports at another file. In step, they would each compile every module."""
    worker = getattr(session.config, "workerinput", None)
    if worker and session.config.args == ["tests"]:
        files = sorted(ROOT.glob("tests/**/test_*.py"))
        first = len(files) * int(worker["workerid"].removeprefix("gw")) // worker["workercount"]
        for file in files[first:] + files[:first]:
            with suppress(Exception):  # the collection meets it again, and reports it
                import_module(".".join(file.relative_to(ROOT).with_suffix("").parts))


def pytest_collection_finish():
    gc.freeze()  # the libraries that the tests import would make each full collection take a second


class _ByFolder(LoadFileScheduling):
    """Gives a folder to one process, so that its servers start once and its tests meet them in the same order."""

    def _split_scope(self, nodeid):
        return nodeid.split("/")[1]

    def _assign_work_unit(self, node):
        for folder in reversed(_SLOWEST_FIRST):
            if folder in self.workqueue:
                self.workqueue.move_to_end(folder, last=False)
        super()._assign_work_unit(node)


def pytest_xdist_make_scheduler(config, log):
    return _ByFolder(config, log) if config.getvalue("dist") == "loadfile" else None


@pytest.fixture(scope="session", autouse=True)
def _forks():
    with closing(Forks(common_environment())) as Pool.forks:
        yield


@pytest.fixture
def no_forks(monkeypatch):
    """For tests of how a process starts and ends: each is a new Python, as a user's would be."""
    monkeypatch.setattr(Pool, "forks", None)


@pytest.fixture
def one_day():
    """For a test that counts by the day or the month: in the last minute of a day, it waits for the next."""
    if (left := -time.time() % 86400) < 60:
        time.sleep(left)


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    """Shared by tests that leave it running; each has a namespace of its own."""
    server = RedisServer(tmp_path_factory.mktemp("redis"))
    yield server
    server.kill()


@pytest.fixture
def pool(redis_server, tmp_path):
    with Pool(redis_server.url, tmp_path) as pool:
        yield pool
    redis_server.drop(pool.namespace)


@pytest.fixture(scope="module")
def module_pool(redis_server, tmp_path_factory):
    """For a module whose tests share their workers."""
    with Pool(redis_server.url, tmp_path_factory.mktemp("pool")) as pool:
        yield pool
    redis_server.drop(pool.namespace)


@pytest.fixture
async def client(served):
    """Of the pool that the tests' own folder or module gives as `served`."""
    async with served.client() as client:
        yield client


@pytest.fixture
async def operator(served):
    async with served.operator() as operator:
        yield operator


@pytest.hookimpl(wrapper=True)
def _no_skips():
    """In CI a skipped test or module is a failed one."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"Skipped in CI: {report.longrepr}"
    return report


pytest_runtest_makereport = pytest_make_collect_report = _no_skips
