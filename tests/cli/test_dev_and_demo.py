import json
import re
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from executor_pool.local.servers import free_port, is_listening

from ..support.pool import Pool
from ..support.processes import CLI, wait_for

pytestmark = pytest.mark.usefixtures("no_forks")
TOOLS = """
from executor_pool import Registry
print("Importing.")
registry = Registry()

@registry.tool(effect="read", queue="special")
def version():
    return {version}

@registry.tool
def {name}(): ...
"""


@contextmanager
def running(pool, *words, **options):
    """Stopped by SIGTERM, since only the command itself knows its children."""
    process = pool.start(*CLI, *words, cwd=pool.folder, **options)
    try:
        yield process
    finally:
        process.stop()


def children_of(process):
    return (
        Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split() if sys.platform == "linux" else []
    )


@pytest.fixture
def pool(tmp_path):
    """Nothing listens at its URL."""
    with Pool(f"redis://127.0.0.1:{free_port()}/0", tmp_path) as pool:
        yield pool


def test_dev_serves_reloads_and_stops_everything(pool, run):
    tools, port = pool.folder / "tools.py", free_port()
    tools.write_text(TOOLS.format(version=1, name="old"))
    with running(pool, "dev", "tools.py", "--flower-port", port) as dev:
        dev.wait_for_log("Serving on").wait_for_log("Recorder ready")
        assert "redis-server at" in dev.log
        assert run(pool, "call", "version").out == "1\n"
        wait_for(lambda: "succeeded" in run(pool, "list").out)
        assert not (pool.folder / ".executor-pool").stat().st_mode & 0o077
        wait_for(lambda: is_listening(port))
        assert httpx.get(f"http://127.0.0.1:{port}/pool/tools", timeout=30, trust_env=False).status_code == 200

        tools.write_text("def broken(:\n")
        dev.wait_for_log("Not reloaded")
        assert "SyntaxError" in dev.log and run(pool, "call", "version").out == "1\n"

        tools.write_text(TOOLS.format(version=2, name="new"))
        dev.wait_for_log("Retired old")
        assert run(pool, "call", "version").out == "2\n"
        assert "unknown_tool" in run(pool, "call", "old").err
        started = children_of(dev)
    assert dev.popen.returncode == 0
    assert not [pid for pid in started if Path("/proc", pid).exists()]


@pytest.mark.parametrize(
    ("source", "target", "said"),
    [
        ("import missing_library", "tools.py", "No module named 'missing_library'"),
        ("import sys; sys.exit(0)", "tools.py", "tools failed to import"),
        ("", "tols:registry", "Did you mean 'tools'?"),
    ],
)
def test_dev_starts_nothing_on_tools_that_cannot_be_loaded(pool, run, source, target, said):
    (pool.folder / "tools.py").write_text(source)
    done = run(pool, "dev", target)
    assert done.code == 1 and said in done.err
    assert not (pool.folder / ".executor-pool").exists()


def test_dev_joins_no_other_hosts_pool_unasked(run, tmp_path):
    done = run(Pool(f"redis://127.0.0.2:{free_port()}/0", tmp_path), "dev", "tools.py")
    assert done.code == 1 and "pass that URL as --redis-url" in done.err


def test_the_demo_holds_and_can_stay_up(pool, run):
    port = free_port()
    with running(pool, "demo", "--stay", "--flower-port", port) as demo:
        demo.wait_for_log("Ctrl-C stops")
        for counted in (
            "60 requests, and failed 30",
            "saw  1 refund",
            "and refused 0",
            "then sent 1 receipt",
            "the refund is cancelled",
            "Everything held",
        ):
            assert counted in demo.log
        page = httpx.get(f"http://127.0.0.1:{port}/pool/approvals", timeout=30, trust_env=False)
        assert "refund" in page.text
        shown = Pool(re.search(r"REDIS_URL=(\S+)", demo.log)[1], pool.folder, namespace="executor-pool")
        assert json.loads(run(shown, "status", "--json").out)["totals"]["awaiting_approval"] == 1
        started = children_of(demo)
    assert demo.popen.returncode == 0
    assert not [pid for pid in started if Path("/proc", pid).exists()]


def test_dev_falls_back_on_fakeredis_and_says_so(pool, run):
    (pool.folder / "tools.py").write_text(TOOLS.format(version=1, name="other"))
    with running(pool, "dev", "tools:registry", "--no-flower", env={"PATH": str(pool.folder)}) as dev:
        dev.wait_for_log("Serving on")
        assert "Redis: fakeredis" in dev.log
        assert run(pool, "call", "version").out == "1\n"
