"""Files last as long as what refers to them, in a folder and on a real S3 server that comes and goes."""

import asyncio
import os
import shutil
from pathlib import Path

import pytest

from executor_pool.ledger.admin import AdminLedger
from executor_pool.ledger.connection import connect
from executor_pool.ledger.file_check import check_file_store
from executor_pool.local.servers import free_port, is_listening
from executor_pool.settings import Settings
from planner_client import ConfigError, File, FilesUnavailable, NotFound
from planner_client.files.blobs import try_out
from planner_client.files.bucket import Bucket
from planner_client.files.file_store import Owner
from planner_client.files.logins import login_for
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
        return [Path(folder, name) for folder, _, names in os.walk(self._root) for name in names]


@pytest.fixture(scope="module")
def cloud(redis_server, tmp_path_factory):
    if not shutil.which("rclone"):
        pytest.skip("rclone is not installed: run .ci/programs")
    keep = {f"keep_{what}_seconds": 2 for what in ("succeeded", "keyed", "failed", "unknown", "closed_run")}
    settings = {"files_url": "s3://bucket/pool", "lease_seconds": 4, "grace_seconds": 0.1, **keep}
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
        large = (await (brief := client.run("brief")).call("export", {"size": 20_000_000})).output
        assert await client.read(large) == filling(20_000_000)
        await brief.close()
        assert (await client.call("export", {"size": 6})).ok
        await eventually(lambda: len(cloud.s3.objects()) == 1)
        assert await client.read(kept) == filling(5)
        await run.close()
        await eventually(lambda: not cloud.s3.objects())


async def test_a_store_with_a_wrong_key_is_refused_and_one_that_is_down_only_if_it_is_new(cloud, monkeypatch):
    store = connect(Address.resolve(cloud.url, cloud.namespace))
    await check_file_store(store, Settings())
    with pytest.raises(ConfigError, match="s3://missing"):
        await check_file_store(store, Settings(files_url="s3://missing"))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(ConfigError, match=r"s3://bucket/pool.*AWS_SECRET_ACCESS_KEY"):
        await check_file_store(store, Settings())
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    await check_file_store(store, Settings())
    with pytest.raises(ConfigError, match="s3://bucket/new"):
        await check_file_store(store, Settings(files_url="s3://bucket/new"))
    await store.close()
    assert not cloud.s3.objects()


async def test_an_aws_profile_gives_the_login_and_the_endpoint(cloud, monkeypatch, tmp_path):
    lines = (f"{name.lower()} = {value}" for name, value in cloud.s3.env.items())
    text = "\n".join(lines).replace("aws_endpoint", "endpoint").replace("aws_region", "region")
    (tmp_path / "config").write_text(f"[profile shop]\n{text}\n")
    for name in cloud.s3.env:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "none"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_PROFILE", "shop")
    assert login_for("s3://bucket")["endpoint"] == cloud.s3.env["AWS_ENDPOINT_URL"]
    await try_out(Bucket("s3://bucket/pool", cloud.namespace, 30))
    monkeypatch.setenv("AWS_PROFILE", "shpo")
    with pytest.raises(ConfigError, match="AWS_PROFILE names 'shpo'"):
        Bucket("s3://bucket/pool", cloud.namespace, 30)


async def test_an_azure_connection_string_gives_the_login_and_the_endpoint(monkeypatch):
    heard = []

    async def answer(reader, writer):
        heard.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", port := free_port()):
        text = f"AccountName=shop;AccountKey=a2V5MQ==;BlobEndpoint=http://127.0.0.1:{port}/shop;"
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", text)
        with pytest.raises(FilesUnavailable):
            await Bucket("az://files", "pool", 30).write("a", File("a", "a"))
    assert heard[0].startswith(b"PUT /shop/files/pool/a") and b"SharedKey shop:" in heard[0]


async def test_a_frozen_store_is_given_up_after_the_clients_patience(cloud):
    async with cloud.client(patience=0.1) as client:
        reference = (await (run := client.run("frozen")).call("export", {"size": 5})).output
        cloud.s3.process.freeze()
        uploads = (client.call("describe", {"file": File(bytes(size), "a")}) for size in (1, 1_000_000))
        errors = await asyncio.gather(client.read(reference), *uploads, return_exceptions=True)
        cloud.s3.process.kill()
        cloud.s3.start()
        assert all(isinstance(error, FilesUnavailable) and "silent for 3 s" in str(error) for error in errors), errors
        await run.close()
        await eventually(lambda: not cloud.s3.objects())


def test_isolated_tools_store_files_after_their_parent_has_used_the_store(cloud, tmp_path):
    (tmp_path / "apart.py").write_text(
        "import os\n"
        "from executor_pool import Registry\n"
        "from planner_client import File\n"
        "registry = Registry()\n"
        "registry.add(lambda: File('whole', 'a.txt'), name='make', isolation='process')\n"
        "registry.add(lambda: os._exit(1), name='die', isolation='process')\n"
    )
    settings = {"files_url": "s3://bucket/pool", "keep_succeeded_seconds": 1}
    with Pool(cloud.url, tmp_path, **settings) as pool, pool.sync_client() as client:
        worker = pool.worker("apart.py", "--processes", 1, cwd=tmp_path)
        for _ in range(2):
            assert client.call("make", timeout=60).output["size"] == 5
            wait_for(lambda: not cloud.s3.objects())
            assert client.call("die", timeout=60).status == "unknown"
        assert worker.stop() == 0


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
    async with cloud.operator() as operator:  # or it is kept, with its file
        await operator.resolve(handle.id, "failed")
    await eventually(lambda: not cloud.s3.objects())
    await eventually(lambda: not redis_server.client().keys(f"{cloud.namespace}:file:*"))
