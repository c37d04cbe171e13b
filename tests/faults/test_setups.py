"""The ways that a Redis is set up: passwords, ACL users, TLS, Valkey, and several namespaces."""

import asyncio
import re
import shutil
import ssl
import subprocess
import time

import pytest

from executor_pool.local.servers import free_port
from planner_client import Client, ConfigError, RedisUnavailable
from planner_client.redis.address import Address
from planner_client.redis.store import Store
from tests.support.pool import Pool
from tests.support.processes import ROOT, wait_for

from .conftest import TOOLS, begin, ending


def exercise(url, folder, namespace=None):
    with Pool(url, folder, namespace) as pool, pool.sync_client() as client:
        worker = pool.worker(TOOLS)
        assert client.call("append", {"name": "once"}, key="k", timeout=60).ok
        assert client.call("append", {"name": "once"}, key="k", timeout=60).duplicate
        cancelled = begin(pool, client, "read")
        cancelled.cancel()
        assert ending(cancelled) == ("cancelled", "cancelled", 1)
        assert worker.stop() == 0
        assert "Traceback" not in worker.log and "Could not" not in worker.log
        return worker.log


def refusal(url):
    async def ask():
        async with Client(url) as client:
            await client.catalog()

    with pytest.raises(RedisUnavailable) as caught:
        asyncio.run(ask())
    return str(caught.value)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(f"{request} {names}".split(), cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem", folder / "key.pem"


def tls(certificate, port):
    """A server's settings, and the options of a URL that leads to it. It wants a client certificate too."""
    cert, key = certificate
    settings = [f"tls-port {port}", f"tls-cert-file {cert}", f"tls-key-file {key}", f"tls-ca-cert-file {cert}"]
    return settings, f"ssl_ca_certs={cert}&ssl_certfile={cert}&ssl_keyfile={key}"


def test_tls_and_the_documented_acl_user(start_redis, certificate, tmp_path):
    port = free_port()
    settings, options = tls(certificate, port)
    server = start_redis(settings=settings)
    rule = re.search(r"ACL SETUSER[^`]*", (ROOT / "docs/redis.md").read_text())[0].replace("PASSWORD", "p@ss/1")
    server.client().execute_command(*rule.split())
    url = f"rediss://pool:p%40ss%2F1@127.0.0.1:{port}/0"

    log = exercise(f"{url}?{options}", tmp_path, "executor-pool")
    assert "p@ss" not in log and "p%40ss" not in log
    assert {entry["object"] for entry in server.client().acl_log()} <= {"config|get"}
    assert "is not trusted" in refusal(url)
    assert "refused access" in refusal(f"rediss://pool:wrong@127.0.0.1:{port}/0?{options}")


def test_sentinel_over_tls(start_redis, certificate, tmp_path):
    port, sentinel_port = free_port(), free_port()
    settings, options = tls(certificate, port)
    start_redis(settings=settings)
    start_redis(sentinel_of=port, settings=[*tls(certificate, sentinel_port)[0], "tls-replication yes"])
    exercise(f"sentinel+tls://127.0.0.1:{sentinel_port}/main?{options}", tmp_path)


async def test_a_first_request_finds_the_master_though_certificates_load_slowly(start_redis, certificate, monkeypatch):
    port, sentinel_port, load = free_port(), free_port(), ssl.create_default_context
    settings, options = tls(certificate, port)
    start_redis(settings=settings)
    watch = ["tls-replication yes", "sentinel down-after-milliseconds main 60000"]
    start_redis(sentinel_of=port, settings=[*tls(certificate, sentinel_port)[0], *watch])
    monkeypatch.setattr(ssl, "create_default_context", lambda: time.sleep(1.1) or load())
    store = Store(Address.resolve(f"sentinel+tls://127.0.0.1:{sentinel_port}/main?{options}"), timeout=60)
    assert await store.command("PING") == b"PONG"
    await store.close()


@pytest.mark.skipif(not shutil.which("valkey-server"), reason="valkey-server is not on PATH")
def test_valkey(start_redis, tmp_path):
    exercise(start_redis(program="valkey-server").url, tmp_path)


def test_two_namespaces_share_a_redis_without_meeting(start_redis, tmp_path):
    server = start_redis()
    with Pool(server.url, tmp_path, "shop") as one, Pool(server.url, tmp_path, "shop.eu") as two:
        workers = [pool.worker(TOOLS, "--name", "same", wait=False) for pool in (one, two)]
        with one.sync_client() as first, two.sync_client() as second:
            for client in (first, second):
                client.wait_ready(60)
            handles = [client.submit("one_at_a_time", {"name": "both"}, key="k") for client in (first, second)]
            wait_for(lambda: len(one.effects("both")) == 2)
            with pytest.raises(LookupError):
                second.handle(handles[0].id).cancel()
            one.release("both")
            assert [handle.result(60).output["pid"] for handle in handles] == [worker.pid for worker in workers]
    assert all(re.match(r"shop(\.eu)?:|_kombu\.binding", key) for key in server.client().scan_iter())


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("localhost:6379", "must start with redis://"),
        ("redis://:se/cret@127.0.0.1/0", "percent-encode"),
        ("redis://:12#cret@127.0.0.1/0", "percent-encode"),
        ("redis://:12?cret@127.0.0.1/0", "percent-encode"),
        ("redis://127.0.0.1:port/0", "Check its port"),
        ("redis://127.0.0.1/zero", "database number"),
        ("redis://127.0.0.1/0?ssl_cert_reqs=required", "redis:// URL has no option 'ssl_cert_reqs'"),
        ("rediss://127.0.0.1/0?ssl_ca_cert=ca.pem", "Did you mean 'ssl_ca_certs'"),
        ("rediss://127.0.0.1/0?ssl_ca_certs=missing.pem", "no such file"),
        ("rediss://127.0.0.1/0?ssl_cert_reqs=maybe", "required, none"),
        ("sentinel://127.0.0.1:26379/0", "has the form"),
    ],
)
def test_a_wrong_url_is_explained_without_its_password(url, said):
    with pytest.raises(ConfigError, match=said) as caught:
        Client(url)
    assert "cret" not in str(caught.value)
