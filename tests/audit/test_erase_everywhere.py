"""A marker is planted, and then sought in all of Redis, its files, the audit and the file store."""

import random
import signal
import uuid
from pathlib import Path

import pytest

from executor_pool import Filter
from planner_client import Agent, File, Reply, ToolCall
from planner_client.files.file_store import Owner
from planner_client.models import Scripted
from tests.planners.chats import ask, serving
from tests.support.pool import Pool
from tests.support.processes import RedisServer

from .archives import until_moved
from .conftest import Desk
from .test_erase import places, plant


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    plain = ("--rdbcompression", "no", "--appendonly", "yes", "--appendfsync", "always")
    server = RedisServer(tmp_path_factory.mktemp("durable"), *plain)
    yield server
    server.kill()


@pytest.fixture(scope="module")
def served(server, tmp_path_factory):
    with Pool(server.url, tmp_path_factory.mktemp("pool"), files_url=tmp_path_factory.mktemp("files").as_uri()) as pool:
        pool.serving = pool.worker("tests.audit.private_tools")
        pool.files = Path(pool.env["EXECUTOR_POOL_FILES_URL"].removeprefix("file://")) / pool.namespace
        yield pool


@pytest.fixture
async def desk(served, server, database_url):
    async with Desk(served, server.client(), database_url) as desk:
        desk.server = server
        yield desk


@pytest.fixture
def who():
    return f"marker{uuid.uuid4().hex[:8]}"


def everywhere(desk, marker):
    on_disk = [
        *desk.server.folder.glob("appendonlydir/*"),
        *desk.server.folder.glob("*.rdb"),
        *desk.pool.files.iterdir(),
    ]
    return places(desk, marker) | {path.suffix or "file" for path in on_disk if marker.encode() in path.read_bytes()}


async def upload(desk, text, tenant):
    return await desk.client._connection.submitter.files.upload(File(text, f"{text}.txt"), Owner(desk.name, tenant))


async def plant_for_all(desk, who, tenant, user):
    """The ways in that an erasure by subject, by user and by tenant must each reach."""
    client, whose = desk.client, {"tenant": tenant, "user": user}
    assert (await client.call("pay", {"who": who, "amount": "a lot"}, **whose)).status == "rejected"
    await client.call("file", {"who": who, "letter": await upload(desk, who, tenant)}, **whose)
    await client.call("file", {"who": who, "letter": File(f"{who} again", "a.txt")}, **whose)
    await client.call("note", {"who": who}, **whose)  # its limit's key outlasts it
    await client.run("no-tenant").call("note", {"who": who}, **whose)
    await client.call("book", {"who": desk.name}, tenant=tenant, user="another")
    assert (await client.call("book", {"who": desk.name}, subject=f"customer:{who}", key=who, **whose)).duplicate
    await client.schedule("weekly", "refuse", {"who": who}, cron="0 0 1 1 *", **whose)

    await client.run("many", tenant=tenant, subject=[str(number) for number in range(64)]).remember(a=1)
    await client.run("many", subject=f"customer:{who}", **whose).remember(name=who)

    model = Scripted(f"Hello, {who}.", Reply(who, [ToolCall("book", {"who": who, "pin": f"pin-{who}"})]), who)
    async with serving(client, Agent(model)):
        for run in (client.run(name, **whose) for name in ("moved", "live")):
            await ask(run, [f"My PIN is pin-{who}", File(f"{who} in {run.id}", "a.txt")])
            await ask(run, "Book it")
    await desk.record()
    await desk.operator.purge(Filter(planner=desk.name, run_id="moved"))
    await until_moved(desk, client.run("moved", tenant=tenant))
    await client.run("moved", **whose).send(f"{who} waits for the audit")
    await client.run("live", **whose).send(f"{who} is unread")


@pytest.mark.parametrize(
    ("database_url", "by"),
    [("sqlite", "subject"), ("postgres", "user"), ("sqlite", "tenant")],
    indirect=["database_url"],
)
async def test_nothing_is_left_anywhere(desk, who, by):
    tenant = f"t-{desk.name}"
    if by != "user":  # undos, approvals, replays and so on, which have no user there
        await plant(desk, who, tenant)
    await plant_for_all(desk, who, tenant, "ann" if by == "subject" else who)
    if by == "tenant":
        await upload(desk, f"{who}-unused", tenant)
    await desk.client.call("file", {"who": "other", "letter": File(f"other{desk.name}", "a.txt")})
    desk.redis.save()
    assert everywhere(desk, who) >= {".aof", ".rdb", "file", "audit_runs", "run-mail", "run-subjects", "journal"}

    desk.pool.serving.freeze()  # no worker helps
    try:
        name = {"subject": f"customer:{who}", "user": who, "tenant": tenant}[by]
        assert (await desk.cli("erase", f"--{by}", name, *("--tenant", tenant) * (by != "tenant"), "--json"))[
            "left"
        ] == {}
        assert everywhere(desk, who) == set()
    finally:
        desk.pool.serving.signal(signal.SIGCONT)
    assert everywhere(desk, f"other{desk.name}") >= {"file"}


async def test_what_cannot_be_removed_is_named_and_removed_later(desk, who):
    await desk.client.call("file", {"who": who, "letter": File(who, "a.txt")})
    which = ("erase", "--subject", f"customer:{who}", "--json")
    desk.pool.files.rename(unmounted := desk.pool.files.with_name("unmounted"))
    desk.redis.execute_command("ACL", "SETUSER", "default", "-bgrewriteaof")
    try:
        left = (await desk.cli(*which, code=1))["left"]
    finally:
        unmounted.rename(desk.pool.files)
        desk.redis.execute_command("ACL", "SETUSER", "default", "+bgrewriteaof")
    assert "BGREWRITEAOF" in left.pop("Redis's append-only file")
    assert ["cannot be used" in why for name, why in left.items() if name.startswith("the file ")] == [True]
    assert (await desk.cli(*which))["left"] == {}
    assert everywhere(desk, who) == set()


async def test_a_call_with_any_wrong_arguments_is_rejected_and_has_its_subject(desk, who):
    junk = [None, 1, 1e300, "", "x", [], [[]], {}, {"file_id": 1}, True]
    for seed in range(30):
        chance = random.Random(seed)
        arguments = {"who": who, "letter": chance.choice(junk), chance.choice(["pin", "other"]): chance.choice(junk)}
        assert (await desk.client.call("file", arguments)).status == "rejected"
        assert (await desk.client.call("file", {"who": chance.choice(junk)})).status == "rejected"
    assert len((await desk.operator.erase(Filter(subject=f"customer:{who}"))).actions) == 30
