"""The operator's commands, on a real worker."""

import json

import pytest

from executor_pool.ledger.admin import AdminLedger
from tests.ledger.rig import complete
from tests.support.processes import wait_for

TOOLS = "tests.limits.tools"


@pytest.fixture(scope="module")
def pool(module_pool):
    module_pool.worker(TOOLS)
    return module_pool


@pytest.fixture
def client(pool):
    with pool.sync_client() as client:
        yield client


def test_a_wait_names_its_limit_and_a_raised_limit_lets_it_go(pool, client):
    assert client.call("hourly", tenant="acme").ok
    second = client.submit("hourly", tenant="acme")
    wait_for(lambda: "rate limit" in second.state().waiting)
    with pytest.raises(TimeoutError, match="the rate limit customer for acme"):
        second.result(0.01)
    assert "customer for acme" in pool.cli("show", second.id).stdout
    assert "the limit customer" in pool.cli("status").stdout

    assert "2/h" in pool.cli("limit", "customer", "--rate", "2/h").stdout
    assert second.result(60).attempts == 1
    (limit,) = json.loads(pool.cli("limit", "customer", "--reset", "--json").stdout)
    assert (limit["windows"][0]["rate"], limit["overridden"]) == ("1/h", False)


def test_a_tool_is_paused_resumed_and_retired(pool, client):
    pool.cli("pause", "plain")
    held = client.submit("plain")
    assert "paused" in held.state().waiting
    pool.cli("resume", "plain")
    assert held.result(60).ok

    pool.cli("pause", "plain")
    left = client.submit("plain")
    assert "1 waiting" in pool.cli("retire", "plain", check=False).stderr
    pool.cli("retire", "plain", "--reject-waiting")
    assert [result.error.code for result in (left.result(60), client.call("plain"))] == ["unknown_tool"] * 2


def test_a_429_cools_the_tool_down_and_a_fallback_answers(client):
    pushed_back = client.submit("busy")
    wait_for(lambda: "backs off" in pushed_back.state().waiting)
    behind = client.submit("busy")
    wait_for(lambda: "cool down" in behind.state().waiting)
    assert behind.state().attempts == 0

    result = client.call("broken")
    assert (result.output, result.tool, result.answered_by) == ("spare", "broken", "spare")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (("limit", "costumer", "--rate", "1/s"), "Did you mean 'customer'"),
        (("limit", "customer", "--rate", "1/sek"), "Did you mean 'sec'"),
        (("limit", "customer", "--concurrency", "0"), "pause it"),
    ],
)
def test_a_wrong_command_names_the_remedy(pool, words, said):
    done = pool.cli(*words, check=False)
    assert done.returncode == 1 and said in done.stderr


def test_the_status_of_a_pool_with_many_tools_has_them_all(simulate):
    names = [f"tool_{number:03}" for number in range(140)]
    pool = simulate(**{name: {"rate": "1/s"} for name in names})
    pool.add(names[0])
    assert "next" in pool.store.send("status", {})
    status = complete(AdminLedger(pool.store).status())
    assert [tool.name for tool in status.tools] == [limit.name for limit in status.limits] == names
    assert status.tools[0].counts["queued"] == 1


def test_retiring_a_tool_ends_its_whole_backlog_and_no_other_call(simulate):
    pool = simulate(old={}, kept={})
    ids, kept = pool.add_many(150, "old"), pool.add("kept")
    complete(AdminLedger(pool.store).steer("retire", "old", {"by": "operator"}))
    assert {view["action"]["error"]["code"] for view in map(pool.watch, ids)} == {"unknown_tool"}
    assert (pool.status(kept), pool.open_count()) == ("queued", 1)
