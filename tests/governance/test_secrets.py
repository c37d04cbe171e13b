import pytest
from pydantic import Secret, SecretStr

from planner_client.core import codec
from planner_client.core.masking import Secrets

from ..support.processes import eventually
from .tools import Login

SECRET = "s3cr3t'\"\\ pass"
TELLTALE = "s3cr3t"
LOGINS = [{"user": "shop", "password": SECRET}]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("sign_in", {"logins": LOGINS}),
        ("sign_in", {"logins": LOGINS, "how": "refuse"}),
        ("sign_in", {"logins": LOGINS, "how": "crash"}),
        ("sign_in", {"logins": [{"password": SECRET}]}),
        ("sign_in", {"logins": [{"user": "shop", "pasword": SECRET}]}),
        ("sign_in", {"logins": [{"user": "shop", "password": [SECRET]}]}),
        ("sign_in", {"logins": SECRET}),
        ("sign_in", {"login": LOGINS}),
        ("sign_in", f'{{"logins": [{{"password": "{TELLTALE}'),
        ("signin", {"logins": LOGINS}),
    ],
    ids=range(10),
)
async def test_a_secret_reaches_no_log_record_journal_or_error(served, client, operator, redis_server, tool, arguments):
    heard = []
    result = await (await client.submit(tool, arguments)).result(60, on_progress=heard.append)
    journal = journal_of(served, redis_server)
    assert result.id in journal
    for place in (
        repr(result.error),
        repr(heard),
        repr(await operator.show(result.id)),
        journal,
        served.processes[0].log,
    ):
        assert TELLTALE not in place


@pytest.mark.parametrize(
    "login",
    [{"user": "shop", "password": SecretStr(SECRET)}, Login(user="shop", password=SECRET)],
    ids=["dict", "model"],
)
async def test_the_tool_gets_the_secret_and_operators_the_rest(served, client, operator, login):
    result = await client.call("sign_in", {"logins": [login]})
    assert served.effects("passwords")[-1]["password"] == SECRET
    record = await operator.show(result.id)
    assert record.arguments == {"logins": [{"user": "shop", "password": "**********"}]}
    assert [line["text"] for line in record.logs] == ["signing in with '**********'", "printed **********"]


async def test_a_secret_is_masked_in_any_spelling_from_any_thread_and_before_any_cut(served, client, operator):
    heard, secret = [], f"{TELLTALE} ä 'one'\n{TELLTALE} \"two\""
    result = await (await client.submit("leak", {"key": secret})).result(60, on_progress=heard.append)
    record, log = await operator.show(result.id), served.processes[0].log
    assert TELLTALE not in repr([heard, record, log])
    assert all(f"{words} **********" in log for words in ("loop's executor", "of its own", "handed on"))
    assert "ValueError: **********" in record.detail and "ValueError: **********" in record.logs[-1]["text"]


def journal_of(pool, redis_server):
    with redis_server.client() as redis:
        return str(redis.eval("return redis.call('XRANGE', KEYS[1], '-', '+')", 1, f"{pool.namespace}:journal"))


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("relay", {"door": "front"}),
        ("relay", {"door": "back", "pin": SECRET}),
        ("unlock", {"door": "side", "code": SecretStr(SECRET)}),
    ],
)
async def test_a_secret_stays_one_in_a_tool_that_takes_plain_text(served, client, redis_server, tool, arguments):
    assert TELLTALE in (await client.call(tool, arguments, timeout=60)).output["used"]
    assert TELLTALE not in journal_of(served, redis_server) + served.processes[0].log


async def test_a_passed_secret_stays_one_through_a_change_a_replay_and_a_schedule(
    served, client, operator, redis_server
):
    arguments = {"door": "vault", "code": SecretStr(SECRET)}
    denied = await operator.deny((await client.submit("unlock", arguments)).id)
    replay = await operator.replay(denied.id)
    assert replay.arguments["code"] == "**********"
    await operator.approve(replay.id, arguments=replay.arguments | {"minutes": 5})
    assert (await client.handle(replay.id).result(60)).output == {"used": SECRET}
    assert (await client.call("unlock", arguments)).id == replay.id

    await client.schedule("unlock", "unlock", {**arguments, "door": "gate"}, cron="* * * * * *")

    async def has_run():
        (schedule,) = await operator.schedules()
        return schedule.last_action_id and schedule

    schedule = await eventually(has_run)
    await client.unschedule("unlock")
    assert TELLTALE not in repr(schedule) + journal_of(served, redis_server) + served.processes[0].log


def test_thousands_of_secrets_are_not_searched_for_in_a_long_text():
    secrets = Secrets([f"key{number}" for number in range(5000)])
    assert secrets.mask("a key7 b") == "a ********** b"
    assert secrets.mask_json(f'["{"x" * 100_000}", "key7"]') == '"**********"'


def test_secrets_made_of_stars_do_not_multiply_the_mask():
    assert Secrets(["pin", "*", "**", "***"]).mask("a pin") == "a **********"


@pytest.mark.parametrize(("works", "fails"), [("__str__", "__repr__"), ("__repr__", "__str__")])
def test_an_object_that_can_be_shown_in_only_one_way_is_masked_too(works, fails):
    odd = type("Odd", (), {works: lambda _: "key hunter2", fails: lambda _: 1 / 0})()
    assert Secrets(["hunter2"]).mask_value(odd) == f"key {codec.MASK}"
    assert Secrets(["another"]).mask_value(odd) is odd


def test_each_part_of_a_secret_with_a_structure_is_a_secret():
    found, login = [], {"keys": ["hunter2", 4711], "active": True, "note": None}
    assert codec.loads(codec.encode({"login": Secret[dict](login)}, reveal=found)) == {"login": login}
    assert found == ["hunter2", "4711"]


def test_a_text_that_is_too_long_to_search_for_so_many_secrets_is_masked_whole():
    secrets = Secrets([f"secret-{number}" for number in range(5000)])
    assert secrets.mask("x" * 1_000_000) == codec.MASK
