"""What only format 2 has goes on after the upgrade: its holds, files, schedules, inner calls, undos and chats."""

from collections import Counter

import pytest

from tests.planners.chats import events_until, serving
from tests.support.processes import eventually, wait_for

from .format_2.agent import AGENTS
from .load import FORMAT_1, FORMAT_2
from .upgraded import upgraded, wait_until_nothing_is_open

ACTIONS, CHATS = FORMAT_2.manifest["actions"], FORMAT_2.manifest["chats"]


@pytest.fixture(scope="module")
def pool(redis_server, tmp_path_factory):
    with upgraded(FORMAT_2, redis_server, tmp_path_factory.mktemp("pool")) as pool:
        yield pool


@pytest.fixture
def client(pool):
    with pool.sync_client("support") as client:
        yield client


def approve_all(pool):
    for each in pool.seen.actions(status="awaiting_approval"):
        pool.seen.approve(each.id, request=each.request)


def test_files_and_large_values_are_read_from_where_they_were(client):
    for name, text in (("file-in-redis", b"name\nearly\n"), ("file-in-store", b"name\nlate\n")):
        assert client.read(ACTIONS[name]["output"]["table"]) == text
    assert client.handle(ACTIONS["stowed-output"]["id"]).result(60).output == "0123456789" * 27000


def test_schedules_keep_their_calls_and_can_be_dropped(pool, client):
    listed = {(each.planner, each.name, each.cron) for each in pool.seen.schedules()}
    weekly = ("support", "weekly", "0 15 * * mon")
    assert listed == {("schedule", "rates", "0 14 * * *"), ("billing", "nightly", "0 16 * * *"), weekly}
    assert client.unschedule("weekly")
    assert {(each.planner, each.name, each.cron) for each in pool.seen.schedules()} == listed - {weekly}


def test_a_changed_approval_and_a_completion_that_came_early_still_count(client):
    changed = ACTIONS["changed"]
    again = client.call("pay", changed["call"]["arguments"], key="changed", timeout=60)
    assert (again.id, again.output) == (changed["id"], "Paid 600 USD")
    assert client.call("render", {"job": "job-2"}, timeout=60).output == "came early"


def test_a_run_is_undone_once_and_a_cancelled_one_stays_so(client):
    assert [result.output for result in client.run("trip-1").undo(timeout=60)] == ["Released 1A"]
    assert [result.output for result in client.run("trip-2").undo(timeout=60)] == ["Released 2B"]
    assert not client.call("take_seat", {"seat": "2B"}, timeout=60).duplicate
    assert not client.run("cancelled").call("send", {"to": "x"}, timeout=60).ok


async def test_chats_read_as_they_did_and_go_on(pool):
    async with pool.client("support") as client:
        runs = {name: client.run(name, tenant=chat["tenant"]) for name, chat in CHATS.items()}
        for name, run in runs.items():
            assert [[each.role, each.text] for each in await run.messages()] == CHATS[name]["messages"], name

        async with serving(client, *AGENTS):
            pool.seen.resume("publish")
            await client.complete("job-of-chat", "rendered")
            for name in ("aside", "delegated"):
                pool.seen.approve(CHATS[name]["pending"][0])
            await runs["question"].send("A1")
            await runs["idle"].send("One", key="message-0")  # which it has had
            await runs["idle"].send("Three")

            answers = {name: chat["then"] for name, chat in CHATS.items()} | {"question": "Thank you."}
            for name, run in runs.items():

                async def final(run=run):
                    state = await run.wait(60)
                    return state.stop == "final_answer" and state

                answer = (await eventually(final)).answer
                assert answer == answers[name] if answers[name] else answer.startswith("One | Two"), name
            assert (await runs["idle"].state()).answer.endswith("| Three")
            at, _, number = CHATS["new"]["cursor"].partition("-")
            told = await events_until(runs["new"], after=f"{int(at) + pool.shift}-{number}")
            assert "".join(event.text for event in told if event.kind == "text") == "Hello"


def test_every_hold_ends_as_it_should_and_no_write_is_repeated(pool, client):
    operator = pool.seen
    assert operator.show(ACTIONS["in-line"]["id"]).status == "queued"
    operator.resolve(ACTIONS["head-of-line"]["id"], "failed")
    assert client.complete("job-1", "rendered")
    operator.resume("publish")
    for limit in ("search", "tokens"):
        operator.set_limit(limit, rate="1000/h")
    replay = operator.replay(ACTIONS["outer-failed"]["id"])

    for name in ACTIONS.keys() - FORMAT_1.manifest["actions"].keys():
        if then := ACTIONS[name].get("then"):
            wait_for(lambda: approve_all(pool) or operator.show(ACTIONS[name]["id"]).status == then["status"])  # noqa: B023
            assert operator.show(ACTIONS[name]["id"]).output == then["output"], name

    assert operator.wait(replay.id, timeout=60).output == "Hello to O1@example.com"
    wait_until_nothing_is_open(operator)
    done = Counter(line["output"] for line in pool.effects("done"))
    assert max(done.values()) == 1
    assert not [output for output in done if output.endswith("@example.com")]  # those were sent before the upgrade
