"""Files last as long as what refers to them, in a folder and on a real S3 server that comes and goes."""

import asyncio
import shutil

import pytest

from executor_pool.ledger.admin import AdminLedger
from executor_pool.ledger.connection import connect
from executor_pool.local.servers import free_port, is_listening
from planner_client import File, FilesUnavailable, NotFound
from planner_client.files.file_store import Owner
from planner_client.redis.address import Address
from tests.support.pool import Pool
from tests.support.processes import eventually, wait_for

from .tools import filling


async def purge(pool, *ids):
    store = connect(Address.resolve(pool.url, pool.namespace))
    await AdminLedger(store).purge(ids, {"by": "test"})
    await store.close()


async def purge_run(pool, run):
    await run.close()
    store = connect(Address.resolve(pool.url, pool.namespace))
    assert await AdminLedger(store).purge_runs([f"{run.planner}/{run.id}"], {"by": "test"}) == ["purged"]
    await store.close()


async def test_a_file_goes_with_the_last_action_that_refers_to_it(stored, client):
    data = client.planner.encode()
    first = await client.call("pass_on", {"file": File(data, "a.txt")}, key="k")
    await client.call("pass_on", {"file": File(data, "a.txt")}, key="k")
    second = await client.call("describe", {"file": first.output})
    assert stored.blobs().count(data) == 1
    await purge(stored, first.id)
    assert await client.read(first.output) == data
    await purge(stored, second.id)
    with pytest.raises(NotFound):
        await client.read(first.output)
    await eventually(lambda: data not in stored.blobs())


async def test_many_files_are_released_in_steps(stored, client):
    files = [File(f"{client.planner} {n}", "a.txt") for n in range(100)]
    await purge(stored, (await client.call("echo", {"value": files})).id)
    await eventually(lambda: not any(data.startswith(client.planner.encode()) for data in stored.blobs()))


async def test_an_upload_that_no_call_takes_goes_after_an_hour(local):
    async with local.client() as client:
        reference = await client._connection.submitter.files.upload(File(b"left", "a.txt"), Owner("test"))
        local.advance(3500)
        assert await client.read(reference) == b"left"
        local.advance(200)
        with pytest.raises(NotFound):
            await client.read(reference)


class S3:
    """rclone's server, which checks signatures and keeps each object as a file."""

    def __init__(self, pool):
        self._pool, self._port, self._root = pool, free_port(), pool.folder / "s3"
        (self._root / "bucket").mkdir(parents=True)
        self.env = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._port}",
            "AWS_ACCESS_KEY_ID": "pool",
            "AWS_SECRET_ACCESS_KEY": "pool-secret",
            "AWS_REGION": "us-east-1",
        }

    def start(self):
        flags = ["--addr", f"127.0.0.1:{self._port}", "--auth-key", "pool,pool-secret", "--config", ""]
        self.process = self._pool.start("rclone", "serve", "s3", self._root, *flags)
        wait_for(lambda: is_listening(self._port))

    def objects(self):
        return [path for path in self._root.rglob("*") if path.is_file()]


@pytest.fixture(scope="module")
def cloud(redis_server, tmp_path_factory):
    if not shutil.which("rclone"):
        pytest.skip("rclone is not installed: run .ci/programs")
    keep = {f"keep_{what}_seconds": 2 for what in ("succeeded", "keyed", "unknown", "closed_run")}
    settings = {"files_url": "s3://bucket/pool", "lease_seconds": 1, "grace_seconds": 0.1, **keep}
    with (
        Pool(redis_server.url, tmp_path_factory.mktemp("cloud"), **settings) as pool,
        pytest.MonkeyPatch.context() as patch,
    ):
        pool.s3 = S3(pool)
        pool.env |= pool.s3.env
        for name, value in pool.s3.env.items():
            patch.setenv(name, value)
        pool.s3.start()
        pool.serving = pool.worker("tests.files.tools")
        yield pool


async def test_s3_keeps_files_until_their_action_and_run_are_forgotten(cloud):
    async with cloud.client() as client:
        kept = (await (run := client.run("r")).call("export", {"size": 5})).output
        large = (await client.call("export", {"size": 20_000_000})).output
        assert await client.read(large) == filling(20_000_000)
        await eventually(lambda: len(cloud.s3.objects()) == 1)
        assert await client.read(kept) == filling(5)
        await run.close()
        await eventually(lambda: not cloud.s3.objects())


async def test_a_store_that_is_down_costs_no_attempt_and_repeats_no_write(cloud):
    async with cloud.client(patience=0.1) as client:
        reference = (await (run := client.run("outage")).call("pass_on", {"file": File(b"abc", "a.txt")})).output
        cloud.s3.process.kill()
        write, needs_file = (
            await run.submit("receipt", {"order": "A"}),
            await run.submit("archive", {"file": reference}),
        )
        with pytest.raises(FilesUnavailable, match="s3://bucket/pool"):
            await client.call("describe", {"file": File(b"new", "a.txt")})
        await asyncio.to_thread(cloud.serving.wait_for_log, "goes back to the queue")  # past the write's timeout
        cloud.s3.start()
        written, archived = await write.result(), await needs_file.result()
        assert (await run.read(written.output), written.attempts) == (b"receipt A", 1)
        assert (archived.output, archived.attempts) == (3, 1)
        assert len(cloud.effects("receipts")) == len(cloud.effects("archived")) == 1
        await run.close()
        await eventually(lambda: not cloud.s3.objects())


async def test_a_worker_that_leaves_during_an_outage_still_reports_its_write(cloud):
    async with cloud.client() as client:
        cloud.s3.process.kill()
        handle = await client.submit("receipt", {"order": "B"})
        await eventually(lambda: cloud.effects("receipts")[-1:] and cloud.effects("receipts")[-1]["order"] == "B")
        cloud.serving.popen.terminate()
        result = await handle.result()
        assert result.ok and result.output_lost and "before it could store" in result.output["notice"]
    cloud.s3.start()


async def test_a_crash_between_writing_and_reporting_leaves_nothing(redis_server, cloud):
    dying = cloud.worker("tests.files.dying_tools")
    async with cloud.client() as client:
        handle = await client.submit("invoice", {"order": "C"})
        await eventually(lambda: not dying.alive)
        assert len(cloud.s3.objects()) == 1
        cloud.worker("tests.files.tools")
        assert (await handle.result()).status == "unknown"
    await eventually(lambda: not cloud.s3.objects())
    await eventually(lambda: not redis_server.client().keys(f"{cloud.namespace}:file:*"))
