import pytest

from executor_pool.ledger.policy import read_policy
from planner_client import ConfigError
from tests.support.processes import eventually

from ..support.command import command
from .conftest import TOOLS

POLICY = """
[planners.tester]
tools = ["se*"]

[planners.reader]
read_only = true

[planners.manager]
execute = false
delegates = ["tester"]
"""


async def names(caller):
    return {spec.name for spec in await caller.catalog()}


async def code(caller, tool, arguments=None):
    result = await caller.call(tool, arguments, timeout=60)
    return result.error and result.error.code


@pytest.mark.parametrize(
    ("planner", "allowed"),
    [
        ("tester", {"search", "send"}),
        ("reader", {"search", "paid", "sign_in", "leak"}),
        ("manager", set()),
        ("nobody", set()),
    ],
)
async def test_what_the_policy_does_not_allow_is_refused_and_not_listed(served, set_policy, planner, allowed):
    await set_policy(POLICY)
    async with served.client(planner) as client:
        assert await names(client) == allowed
        for tool in ("search", "send", "paid", "refund"):
            assert (await code(client, tool) != "forbidden") == (tool in allowed)


async def test_a_run_narrows_and_never_widens(set_policy, client):
    await set_policy(POLICY)
    run = client.run("narrow", allow=["search", "refund"])
    assert await names(run) == {"search"}
    for wider in (client.run("narrow"), client.run("narrow", allow=["*"]), run.child("sub", allow=["send"])):
        assert await code(wider, "send", {"to": "x"}) == "forbidden"
    assert await code(client.run("sub"), "send", {"to": "x"}) == "forbidden"  # reopened without its parent
    assert await names(client.run("ro", read_only=True).child("ro-sub", read_only=False)) == {"search"}
    assert await names(client.run("nothing", allow=[])) == set()


async def test_a_manager_hands_work_only_to_its_delegates(served, set_policy):
    await set_policy(POLICY)
    async with served.client("manager") as manager:
        run = manager.run("plan")
        assert await code(run, "search") == "forbidden"
        assert await code(run.child("a", planner="tester"), "search") is None
        assert await code(run.child("b", planner="reader"), "search") == "forbidden"


async def test_joining_another_planners_action_passes_ones_own_policy(served, set_policy, client):
    await set_policy(POLICY)
    assert await code(client, "send", {"to": "joined"}) is None
    async with served.client("reader") as reader:
        assert await code(reader, "send", {"to": "joined"}) == "forbidden"


async def test_a_tightened_policy_also_stops_what_already_waits(served, set_policy, client, operator):
    await operator.pause("send")
    handle = await client.submit("send", {"to": "late"})
    await set_policy("[planners.tester]\nread_only = true")
    await operator.resume("send")
    result = await handle.result(60)
    assert (result.status, result.error.code) == ("rejected", "forbidden")


async def test_a_read_only_worker_follows_its_policy_file(pool):
    file = pool.folder / "policy.toml"
    file.write_text(POLICY)
    worker = pool.worker(TOOLS, "--read-only", policy=file)
    async with pool.client() as client:
        assert await names(client) == {"search", "send"}
        assert await code(client, "search") is None
        with pytest.raises(TimeoutError, match="no live worker serves this tool"):
            await client.call("send", {"to": "x"}, timeout=0.05)
        file.write_text("[planners.tester]\ntool = 3")
        await eventually(lambda: "The last good policy stays in force" in worker.log)
        assert await names(client) == {"search", "send"}
        file.write_text('[planners."*"]\ntools = ["paid"]')

        async def changed():
            return await names(client) == {"paid"}

        await eventually(changed)


def test_a_worker_does_not_start_with_a_bad_policy(pool):
    worker = pool.worker(TOOLS, wait=False, policy=pool.folder / "absent.toml")
    assert worker.popen.wait(60) != 0
    assert "absent.toml cannot be read" in worker.log


def test_the_policy_commands(served, tmp_path):
    (tmp_path / "p.toml").write_bytes(b"\xef\xbb\xbf" + POLICY.replace("\n", "\r\n").encode())
    assert "reader: * (read_only)" in command("policy", "check", tmp_path / "p.toml")
    assert "now in force" in command("policy", "apply", tmp_path / "p.toml", env=served.env)
    assert "is lifted" in command("policy", "lift", env=served.env)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "names no planner"),
        ("[planner.a]\ntools = []", "[planners.NAME]"),
        ("[planners.a]\ntools = [search]", "line 2"),
        ("[planners.a]\nread_only =\xa0true", r"The line is 'read_only =\xa0true'"),
        ('[planners.a]\ntools = ["a"', "left open"),
        ('[planners.a]\nread_only = true\n[approvers]\ntools = ["a"]', "is a planner's rule"),
        ("[planners]\n[approvers]\nfinance = ['a']", "names no planner"),
        ("[planners.a]", "[planners.a]: it allows nothing"),
        ("[planners.a]\nreadonly = true", "Did you mean 'read_only'?"),
        ('[planners.a]\nread_only = "false"', "true or false"),
        ('[planners.a]\ntools = "search"', "a list of names"),
        ('[planners.a]\ntools = ["a, b"]', "quotes of its own"),
        ('[planners.a]\ntools = ["a"]\nexecute = false', "Remove one"),
        ("[planners.team.bot]\nread_only = true", "needs quotes"),
        ("[planners.a]\nread_only = true\nbudget = { call = 3 }", "Did you mean 'calls'?"),
        ("[planners.a]\nread_only = true\nbudget = { calls = -1 }", "budget.calls must be"),
        (
            '[planners.a]\nread_only = true\nbudget = { calls = 1, per = "monthly" }',
            "not a period. Did you mean 'month'",
        ),
        ('[tenants.a]\nbudget = { per = "month" }', "limits nothing"),
        ("[tenants.a]\nbudgets = { cost = 1 }", "Did you mean 'budget'"),
        ("[approvers]", "at least one role"),
        ("[approvers]\nfinance = []", "finance"),
        ("[rules]\nname = 'a'", "in double brackets"),
        ("[tenants.a]\ncost = 1", "The rules are: budget"),
        ("[tenants.a.com]\nbudget = { cost = 1 }", "needs quotes"),
        ("[tenants]\nbudget = { cost = 1 }", "Head each tenant"),
        ("[[tenants]]\nname = 'a'", "Head each tenant"),
        ('[tenants."free-*"]\nbudget = { cost = 1 }', "write the name whole"),
        ('[tenants."a "]\nbudget = { cost = 1 }', "no space around it"),
    ],
)
def test_a_wrong_policy_names_the_entry_and_the_remedy(tmp_path, text, words):
    (tmp_path / "p.toml").write_text(text)
    with pytest.raises(ConfigError) as raised:
        read_policy(tmp_path / "p.toml")
    assert words in str(raised.value)
