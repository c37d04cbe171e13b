"""`executor-pool flower` without a login, a recorder or, at times, Redis."""

import json
import os
import socket
from types import SimpleNamespace

import httpx
import pytest
from flower.options import options

from executor_pool import SyncOperator
from executor_pool.monitor.config import load_options
from executor_pool.monitor.rights import Right, Rights
from planner_client import ConfigError
from tests.support.pool import Pool
from tests.support.processes import RedisServer, wait_for

from .support import TOOLS, address_of, scrape, start_flower

TOKEN = {"Cookie": "_xsrf=ab", "X-XSRFToken": "ab"}


@pytest.fixture
def environment(monkeypatch, tmp_path):
    """Flower keeps its options, and Tornado its logging, in the process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {})
    before = options.as_dict()
    options.logging = "none"
    yield os.environ
    for name in ("logging", "basic_auth", "address", "port", "url_prefix", "max_tasks"):
        setattr(options, name, before[name])


@pytest.mark.parametrize(
    ("host", "variables", "words"),
    [
        ("0.0.0.0", {}, "only with a login"),
        ("::", {"FLOWER_BASIC_AUTH": " "}, "only with a login"),
        (None, {"FLOWER_ADDRESS": "0.0.0.0", "FLOWER_BASIC_AUTH": ","}, "only with a login"),
        (None, {"FLOWER_BASIC_AUTH": "admin:"}, "needs a user and a password"),
        (None, {"FLOWER_BASIC_AUTH": "admin:sécret"}, "only ASCII"),
        (None, {"FLOWER_BASICAUTH": "admin:secret"}, "Did you mean FLOWER_BASIC_AUTH"),
        (None, {"FLOWER_READONLY": "true"}, "Did you mean FLOWER_READ_ONLY"),
        (None, {"FLOWER_OPERATORS": "admin"}, "Did you mean EXECUTOR_POOL_FLOWER_OPERATORS"),
        (None, {"FLOWER_PORT": "http"}, "FLOWER_. variable"),
    ],
)
def test_unsafe_or_wrong_options_are_refused(environment, host, variables, words):
    environment.update(variables)
    with pytest.raises(ConfigError, match=words):
        load_options(host, None, None)


def test_it_listens_on_loopback_unless_told_otherwise(environment, tmp_path):
    environment.update(FLOWER_PORT="tcp://flower:5555", FLOWER_MAX_TASKS="", FLOWER_PASSWORD="for Compose")
    assert (load_options(None, None, None).address, options.port) == ("127.0.0.1", 5555)
    (tmp_path / "flowerconfig.py").write_bytes(b"\r\nbasic_auth = ['admin:secret']\r\n")
    assert load_options("0.0.0.0", 80, None).basic_auth == ["admin:secret"]
    (tmp_path / "flowerconfig.py").write_text("readonly = True")
    with pytest.raises(ConfigError, match="Did you mean 'read_only'"):
        load_options(None, None, None)
    (tmp_path / "flowerconfig.py").write_text("port = 80", encoding="utf-8-sig")  # Tornado cannot read this
    with pytest.raises(ConfigError, match=r"configuration file is wrong.*U\+FEFF"):
        load_options(None, None, None)


def test_naming_any_login_leaves_the_others_to_look(environment):
    with pytest.raises(ConfigError, match="there are none"):
        Rights.load(load_options(None, None, None), None, "finance")
    environment["FLOWER_BASIC_AUTH"] = "admin:a,finance:b,guest:c"
    given = load_options(None, None, None)
    with pytest.raises(ConfigError, match="Did you mean 'admin'"):
        Rights.load(given, "admn", None)
    rights = Rights.load(given, " admin, ", "fin*")
    assert [rights.of(login) for login in ("guest", "finance", "admin")] == list(Right)
    assert Rights.load(given, "*", None).of("guest") == Right.OPERATE


def test_only_a_sole_login_may_act_without_being_named(environment):
    environment["FLOWER_BASIC_AUTH"] = "admin:old,admin:new"
    assert Rights.load(load_options(None, None, None), None, None).of("admin") == Right.OPERATE
    environment["FLOWER_BASIC_AUTH"] = "admin:a,guest:b"
    for logins in (load_options(None, None, None), SimpleNamespace(auth=".*", basic_auth=[], read_only=False)):
        with pytest.raises(ConfigError, match="--operators"):
            Rights.load(logins, " ", None)


def test_a_port_in_use_is_explained(pool):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = pool.cli("flower", "--port", taken.getsockname()[1], check=False)
    assert done.returncode == 1
    assert "Choose another --host or --port" in done.stderr


def test_read_only_mode_changes_nothing(pool):
    url = address_of(start_flower(pool, env={"FLOWER_READ_ONLY": "true"}))
    assert "No worker has published a tool yet" in httpx.get(f"{url}/pool/tools").text
    assert httpx.get(f"{url}/pool/demand").json()["demand"] == 1
    for path in ("/pool/tools/echo/pause", "/pool/many/replay", "/api/task/revoke/x", "/api/worker/shutdown/x"):
        assert httpx.post(url + path, headers=TOKEN).json() == {"error": "Flower is in read-only mode."}


def test_from_a_shutdown_through_an_outage(tmp_path):
    redis = RedisServer(tmp_path, "--appendonly", "yes", "--requirepass", "redis-secret")
    url = redis.url.replace("//", "//:redis-secret@")
    try:
        with Pool(url, tmp_path, database_url=f"sqlite:///{tmp_path}/audit.db") as pool:
            flower, worker = start_flower(pool, log_format="json"), pool.worker(TOOLS, "--name", "one@test")
            with httpx.Client(base_url=(site := address_of(flower)), timeout=60) as http:
                _works_without_an_audit(pool, http)
                _shuts_a_worker_down_on_record(pool, http, worker)
                _asks_for_workers_only_for_what_can_start(pool, http)
                redis.stop()
                wait_for(lambda: scrape(site) == {"redis_up": 0})
                assert http.get("/healthcheck").text == "OK"
                assert http.get("/pool/demand").status_code == 503
                assert "out of reach" in http.get("/pool/failed").text
                redis.start()
                wait_for(lambda: scrape(site).get("demand_slots default") == 7)
            assert flower.stop() == 0
            assert "redis-secret" not in flower.log
            assert all(json.loads(line)["message"] for line in flower.log.splitlines())
    finally:
        redis.kill()


def _works_without_an_audit(pool, http):
    with pool.sync_client() as client:
        retried, failed = client.call("flaky", {"text": "x"}), client.call("picky", {"text": "no"})
    assert "Attempts 1 to 3" in http.get(f"/pool/actions/{retried.id}").text
    assert "Not no" in http.get("/pool/failed").text
    assert http.get("/pool/tools", headers={"Host": "elsewhere.test"}).status_code == 403
    foreign = {**TOKEN, "Sec-Fetch-Site": "cross-site"}
    for path in (f"/pool/actions/{failed.id}/replay", "/api/worker/shutdown/one@test"):
        assert http.post(path, headers=foreign).status_code == 403
    assert http.post(f"/pool/actions/{failed.id}/replay", headers=TOKEN).json()["message"] == "This is the replay."
    with pool.sync_client() as client:
        group = {"id": client.call("picky", {"text": "one"}).id}
    assert http.post("/pool/many/replay", headers=TOKEN, data=group).json()["message"] == "Replayed 1 action."
    assert "data" in http.get("/?json=1").json()


def _shuts_a_worker_down_on_record(pool, http, worker):
    for path in ("/worker/one@test", "/broker"):
        assert "redis-secret" not in http.get(path).raise_for_status().text
    http.post("/api/worker/shutdown/one@test").raise_for_status()
    wait_for(lambda: not worker.alive)
    pool.cli("recorder", "--once")
    database = pool.env["EXECUTOR_POOL_DATABASE_URL"]
    with SyncOperator(pool.url, namespace=pool.namespace, database_url=database) as operator:
        (command,) = operator.commands()
    assert (command.data["command"], command.data["details"]) == ("shutdown", {"name": "one@test"})


def _asks_for_workers_only_for_what_can_start(pool, http):
    with pool.sync_client() as client:
        for tool, count in (("echo", 5), ("scarce", 20)):
            for _ in range(count):
                client.submit(tool)
    wait_for(lambda: http.get("/pool/demand?queue=default").json() == {"demand": 7, "running": 0, "startable": 7})
