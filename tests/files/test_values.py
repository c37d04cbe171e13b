"""Files and large values on their way from a planner to a tool and back."""

import asyncio
import gzip
import hashlib
import io
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import pytest

from executor_pool import Filter
from executor_pool.access import waits
from executor_pool.settings import Settings
from planner_client import ConfigError, File, FilesUnavailable, Image, NotFound, Refused
from planner_client._run import scope_of
from planner_client.core.files import known_id
from planner_client.files import file_store
from planner_client.files.file_store import MOST_FILES, MOST_IN_STORE
from tests.planners.turns import calling
from tests.support.processes import eventually
from tests.toolkit.helpers import outcome

from .tools import filling, picture


def sha(data):
    return hashlib.sha256(data).hexdigest()


def in_redis(redis_server, pool):
    redis = redis_server.client()
    return sum(redis.memory_usage(key, samples=0) or 0 for key in redis.scan_iter(f"{pool.namespace}:*", 1000))


def test_a_file_takes_what_people_have_at_hand(tmp_path):
    (path := tmp_path / "May.CSV").write_bytes(b"a,b")
    (packed := tmp_path / "a.gz").write_bytes(gzip.compress(b"a,b"))
    with path.open("rb") as opened, tempfile.NamedTemporaryFile() as unflushed, gzip.open(packed) as unpacked:
        unflushed.write(b"a,b")
        sources = ["a,b", bytearray(b"a,b"), io.BytesIO(b"a,b"), iter([b"a", b",b"]), opened, unflushed, unpacked]
        files = [File(path), *(File(source, "../up/May.CSV") for source in sources)]
    path.unlink()
    seen = {(file.name, file.media_type, file.size, file.data, file.open().read()) for file in files}
    assert seen == {("May.CSV", "text/csv", 3, b"a,b", b"a,b")}


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: File("/tmp/report.csv"), "pass a Path"),
        (lambda: File(7, "a"), "not int"),
        (lambda: File(b"", "a", "png"), "like 'image/png'"),
        (lambda: Image("iVBOR", "image/png"), "Decode base64"),
        (lambda: Image(b"", "text/html"), "picture's media type"),
        (lambda: Settings.load(files_url="files"), "must be like file://"),
        (lambda: Settings.load(files_url="s3://key:secret@bucket"), "no login"),
    ],
)
def test_a_mistake_is_named(make, said):
    with pytest.raises(ConfigError, match=said):
        make()


def test_a_planner_imports_no_library_for_files():
    code = "import sys, planner_client; assert not {'obstore', 'PIL', 'pypdf'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_local_pool_needs_no_step(local):
    client = local.sync_client()
    pages = local.call("report").unwrap()["pages"]
    assert [client.read(page) for page in pages] == [picture(color="red"), picture(color="blue")]
    assert b"".join(client.stream(local.call("export", {"size": 9_000_000}).output)) == filling(9_000_000)
    assert local.call("measure_own").unwrap() == [7, 9]


async def test_one_tools_file_goes_to_another_under_its_true_name(client):
    made = (await client.call("export", {"size": 5_000_000, "name": "a.zip"})).unwrap()
    assert made == {"file_id": made["file_id"], "name": "a.zip", "media_type": "application/zip", "size": 5_000_000}
    for given in (made, made["file_id"], {**made, "name": "lie.txt", "size": 1}):
        seen = (await client.call("describe", {"file": given})).unwrap()
        assert seen == {"name": "a.zip", "type": "application/zip", "sha": sha(filling(5_000_000))}
    assert (await client.call("pass_on", {"file": made})).unwrap() == made
    assert "must be a picture" in (await client.call("measure", {"photo": made})).error.message
    assert await client.read((await client.call("export", {"size": 0})).output) == b""


async def test_the_same_file_makes_the_same_call(client):
    first, again, other = [
        await client.call("describe", {"file": File(data, "a.txt")}, key="k") for data in (b"one", b"one", b"two")
    ]
    assert (again.id, again.duplicate, outcome(other)) == (first.id, True, "rejected: key_conflict")


async def test_a_reference_is_of_no_use_to_another_planner_or_tenant(stored, client):
    theirs = (await client.call("export", {"size": 10}, tenant="acme")).unwrap()
    assert await client.read(theirs) == await client.run("r", tenant="acme").read(theirs) == filling(10)
    async with stored.client("stranger") as stranger:
        for caller, tenant in ((stranger, None), (stranger, "acme"), (client, "acm"), (client, "acme2")):
            with pytest.raises(NotFound):
                await caller.read(theirs, tenant=tenant)
            assert outcome(await caller.call("describe", {"file": theirs}, tenant=tenant)).startswith("rejected")
        assert outcome(await client.call("describe", {"file": theirs})) == "rejected: invalid_arguments"
        # Nor does it help to have a tool say it.
        said = await stranger.call("parse", {"text": f'{{"file_id": "{theirs["file_id"]}"}}'}, tenant="acme")
        with pytest.raises(NotFound):
            await stranger.read(said.unwrap())


async def test_a_planner_that_joins_a_call_reads_its_files(stored, client):
    arguments = {"order": client.planner, "wait": client.planner}
    async with stored.client("early") as early, stored.client("late") as late:
        await client.submit("invoice", arguments)
        waiting = await early.submit("invoice", arguments)
        stored.release(client.planner)
        assert await early.read((await waiting.result()).output) == f"invoice {client.planner}".encode()
        assert await late.read((await late.call("invoice", arguments)).output) == f"invoice {client.planner}".encode()


async def test_a_sub_run_and_its_parent_share_files(run):
    child = run.child("c", planner=f"{run.planner}-helper")
    assert (await child.call("describe", {"file": (await run.call("export", {"size": 3})).output})).ok
    assert await run.read((await child.call("export", {"size": 4})).output) == filling(4)


async def test_a_deferred_call_is_completed_with_a_file(stored, client):
    handle = await client.submit("render", tenant="acme")
    (started,) = await eventually(lambda: stored.effects("renders"))
    async with stored.client("webhook") as webhook:
        assert await webhook.complete(started["token"], {"film": File(b"frames", "film.mp4")})
    assert await client.read((await handle.result()).output["film"], tenant="acme") == b"frames"


async def test_a_large_completion_is_shown_without_the_secret_of_a_large_argument(stored, client):
    handle = await client.submit("print_letter", {"letter": {"text": "x" * 300_000, "pin": "4711"}})
    (started,) = await eventually(lambda: stored.effects("letters"))
    assert await client.complete(started["token"], said := "4711" + "y" * 300_000)
    assert (await handle.result()).output == said
    async with stored.operator() as operator:
        assert (await client.read((await operator.show(handle.id)).output)).startswith(b'"**********y')


async def test_large_values_pass_unseen_and_stay_out_of_redis(redis_server, stored, client):
    before = in_redis(redis_server, stored)
    assert len((await client.call("rows", {"count": 30_000})).unwrap()) == 30_000
    value = {"text": "é" * 1_000_000, "photo": Image(picture(), "image/png")}
    first, again = [await client.call("echo", {"value": value}, key="k") for _ in range(2)]
    assert (first.output["text"], await client.read(first.output["photo"])) == (value["text"], picture())
    assert (again.duplicate, again.output) == (True, first.output)
    assert in_redis(redis_server, stored) - before < 50_000


async def test_waits_with_a_timeout_share_one_way_to_the_store(client, monkeypatch):
    opened, open_blobs = [], file_store.open_blobs
    monkeypatch.setattr(file_store, "open_blobs", lambda *given: opened.append(given) or open_blobs(*given))
    handle = await client.submit("rows", {"count": 30_000})
    for _ in range(3):
        assert (await handle.result(600)).ok
    assert len(opened) == 1


async def test_a_turn_keeps_to_its_timeout_while_the_store_withholds_an_output(run, monkeypatch):
    async def read(*_):
        raise FilesUnavailable("The store is down.")
        yield

    turn = calling("rows", count=30_000)
    await run.execute(turn, turn=1)
    with monkeypatch.context() as outage:
        outage.setattr(file_store.FileStore, "_place", lambda *_: SimpleNamespace(read=read))
        async with asyncio.timeout(30):
            (pending,) = (await run.execute(turn, turn=1, timeout=0)).pending
    assert "ended as succeeded" in pending.error.message
    assert len((await run.execute(turn, turn=1)).results[0].output) == 30_000


async def test_an_operator_sees_no_secret_in_a_large_value(stored, client):
    result = await client.call("login", {"password": "hunter2-secret", "padding": "x" * 300_000})
    assert result.unwrap()["said"].startswith("hunter2-secret x")
    async with stored.operator() as operator:
        record = await operator.show(result.id)
    assert record.arguments["password"] == "**********"
    assert (await client.read(record.output)).startswith(b'{"said":"********** x')


async def test_large_arguments_can_be_replayed_and_approved_with_a_change(stored, client):
    failed = await client.call("refuse", {"notes": ["x" * 100] * 20_000})
    waiting = await client.submit("publish", {"title": "Draft", "text": "x" * 2_000_000})
    async with stored.operator() as operator:
        replay = await operator.replay(failed.id)
        assert (await client.handle(replay.id).result()).error.message == "20000 notes"
        await operator.approve(waiting.id, arguments={"title": "Final"})
    result = await waiting.result()
    assert (result.output, result.changed_arguments) == (2_000_000, {"title": "Final"})


async def test_a_large_argument_that_is_given_back_as_it_was_shown_never_runs_masked(stored, client):
    letter = {"text": "x" * 2_000_000, "pin": "4711"}
    good, bad = [await client.submit("post", {"to": to, "letter": letter}) for to in ("ann", "nobody")]
    async with stored.operator() as operator:
        shown = (await operator.actions(Filter(planner=client.planner)))[0].arguments
        await operator.approve(good.id, arguments={**shown, "to": "bob"})
        result = await good.result()
        assert (result.output, result.changed_arguments) == ("4711", {"to": "bob"})
        await operator.approve(bad.id)
        await bad.result()
        with pytest.raises(Refused, match="still hold the mask"):
            await operator.replay(bad.id, arguments={**shown, "to": "bob"})
        assert (await operator.replay(bad.id, arguments={"to": "bob", "letter": letter})).status == "awaiting_approval"


async def test_an_undo_keeps_the_large_values_of_its_write(stored, client, run):
    write = await run.call("bind", {"text": "x" * 300_000})
    async with stored.operator() as operator:
        await operator.pause("bind.undo")
        (begun,) = await scope_of(run).stored.undo()
        assert (await operator.purge(Filter(planner=client.planner))).actions == [write.id]
        await operator.resume("bind.undo")
    assert (await client.handle(begun["undo"]).result()).output == [300_000, 600_000]


async def test_what_is_past_a_limit_is_refused_unread(client, tmp_path):
    with (huge := tmp_path / "huge.bin").open("wb") as sparse:
        sparse.truncate(MOST_IN_STORE + 1)
    file = File(huge)
    assert "the limit is 5,368,709,120" in (await client.call("describe", {"file": file})).error.message
    assert not known_id(file)
    many = [File(b"", f"{n}") for n in range(MOST_FILES + 1)]
    assert "the limit is 256" in (await client.call("echo", {"value": many})).error.message
    with pytest.raises(ConfigError, match="only in arguments"):
        await client.call("echo", {"value": 1}, metadata={"file": file})


async def test_without_a_store_redis_keeps_files_of_a_few_megabytes(redis_server, pool):
    pool.worker("tests.files.tools", keep_succeeded_seconds=2, keep_closed_run_seconds=1)
    async with pool.client() as client:
        run = client.run("r")  # which keeps the file for as long as the reading takes
        assert await client.read((await run.call("export", {"size": 5_000_000})).output) == filling(5_000_000)
        assert len((await run.call("echo", {"value": "x" * 900_000})).output) == 900_000
        await run.close()
        assert (await client.call("measure", {"photo": Image(picture(), "image/png")})).unwrap() == [40, 30]
        refused = await client.call("export", {"size": 9_000_000})
        assert (refused.error.code, "EXECUTOR_POOL_FILES_URL" in refused.error.message) == ("output_too_large", True)
        assert "Send less" in (await client.call("echo", {"value": "x" * 2_000_000})).error.message
    redis = redis_server.client()
    await eventually(lambda: not redis.keys(f"{pool.namespace}:blob*") + redis.keys(f"{pool.namespace}:file*"))


@pytest.mark.parametrize(
    ("arguments", "metadata"),
    [('{"color": "bl', {"photo": "epf_" + "0" * 32}), (["x" * 2**21], {})],
    ids=["cut off, with a file's id in the metadata", "too large, and no object"],
)
async def test_arguments_that_cannot_be_read_never_run_as_the_defaults(client, arguments, metadata):
    result = await client.call("screenshot", arguments, metadata=metadata)
    assert (result.status, result.error.code) == ("rejected", "invalid_arguments")


async def test_a_servers_wait_covers_the_download_of_a_large_output(client, monkeypatch):
    handle = await client.submit("echo", {"value": "x" * 2**21})
    await handle.result()
    monkeypatch.setattr(waits, "_LOOK_SECONDS", 0)
    ticket = SimpleNamespace(handle=client.handle(handle.id), state=await handle.state())
    assert (await waits.OpenWaits().outcome(ticket, 60)).status == "succeeded"
