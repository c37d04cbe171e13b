"""The compose file's services, run from the image. `make image` runs these tests, which follow on from each other.

This machine's Redis and PostgreSQL stand in for their images. All that a command is aimed at is the check's own.
"""

import asyncio
import itertools
import json
import signal
import subprocess
import tomllib
from collections import Counter
from pathlib import Path

import httpx
import psycopg
import pytest

from planner_client import Client
from tests.deploy.stack import compose_services, make_database, make_passwords
from tests.support.postgres import PostgresServer
from tests.support.processes import ROOT, Process, eventually, wait_for

from .containers import Project

pytestmark = pytest.mark.timeout(600)
IN_FLIGHT = 220  # more than three workers have slots for
WORKERS = ["worker-1", "worker-2", "worker-3", "worker-4"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("project")


@pytest.fixture(scope="module")
def services(folder):
    return compose_services(make_passwords(folder), "-f", ROOT / "docker-compose.yml", "--project-directory", folder)


@pytest.fixture(scope="module")
def servers(services, folder):
    redis = Process([*services["redis"]["command"], "--bind", "127.0.0.1"], folder / "redis.log", cwd=folder)
    with PostgresServer(port=5432) as postgres:
        make_database(postgres, services["postgres"]["environment"])
        with psycopg.connect(postgres.url, autocommit=True) as database:  # from here on it wants the password
            Path(*database.execute("SHOW hba_file").fetchone()).write_text("host all all 127.0.0.1/32 scram-sha-256")
            database.execute("SELECT pg_reload_conf()")
        redis.wait_for_log("Ready to accept")
        yield
    redis.stop()


@pytest.fixture(scope="module")
def project(services, servers, folder):
    with Project(services, folder) as project:
        project.up("worker-1", "recorder", "flower", "api")
        yield project


@pytest.fixture(scope="module")
def api(project, folder):
    token = tomllib.loads((folder / ".secrets/api/tokens.toml").read_text())["tokens"]["support"]
    with httpx.Client(base_url="http://127.0.0.1:8000", headers={"Authorization": f"Bearer {token}"}) as api:
        api.timeout = 60
        yield api


@pytest.fixture(scope="module")
def call(project, api):
    """Calls a tool of tools.py through the API, and returns its output."""
    mount = {"type": "bind", "source": Path(__file__).with_name("tools.py"), "target": "/mnt/more.py"}
    volumes = [*project.services["worker"]["volumes"], mount | {"read_only": True}]
    project.up("worker-more", command=["executor-pool", "worker", "/mnt/more.py"], volumes=volumes)

    def call(tool, **arguments):
        answer = api.post("/v1/calls", json={"tool": tool, "arguments": arguments}).json()
        assert answer.get("status") == "succeeded", answer
        return answer["output"]

    return call


def command(project, *words):
    """Runs `executor-pool` where the manual does, and returns what it printed."""
    done = project["flower"].exec("executor-pool", *words)
    assert done.returncode == 0, done
    return done.stdout


def logged(container):
    """Its log's records, without the plain lines that a command prints as it starts and stops."""
    return [json.loads(line) for line in container.process.log.split("\n")[:-1] if line.startswith("{")]


def test_each_service_is_healthy_without_privileges_on_a_read_only_root(project):
    for container in project.containers.values():
        status = dict(line.split(":", 1) for line in Path(f"/proc/{container.pid}/status").read_text().splitlines())
        assert status["Uid"].split() == ["10001"] * 4
        assert [int(status[field], 16) for field in ("CapEff", "CapBnd", "NoNewPrivs", "Seccomp")] == [0, 0, 1, 2]
        assert "Read-only file system" in container.exec("touch", "/app/new").stderr
    findings = json.loads(command(project, "doctor", "--json"))
    assert [finding["check"] for finding in findings if finding["level"] != "ok"] == ["policy"], findings


def test_a_health_check_compiles_nothing(project):
    """It could not save the bytecode, so it would pay for that every time."""
    done = project["worker-1"].exec("env", "PYTHONVERBOSE=1", "executor-pool", "health")
    assert done.returncode == 0
    assert [line for line in done.stderr.splitlines() if line.startswith("# could not create")] == []


def test_one_worker_answers_the_sample_planners(project):
    project.up("planners")
    for planner in ("support", "returns"):
        project["planners"].process.wait_for_log(f"{planner} ticket-")
    assert "dropped" not in project["planners"].process.log


def test_flower_serves_its_pages_to_the_admin(project):
    login = tuple(project["flower"].environment["FLOWER_BASIC_AUTH"].split(":"))
    with httpx.Client(base_url="http://127.0.0.1:5555", timeout=60, follow_redirects=True) as flower:
        assert flower.get("/pool/tools").status_code == 401
        assert "track_parcel" in flower.get("/pool/tools", auth=login).text
        assert "ticket-" in flower.get("/pool/runs", auth=login).text
        for path in ("/", "/pool/", "/pool/static/pool.css", "/pool/static/pool.js", "/metrics"):
            assert flower.get(path, auth=login).status_code == 200, path


def test_the_api_serves_the_token_that_the_manual_makes(api):
    lookup = {"tool": "find_order", "arguments": {"order": 2}}
    assert api.post("/v1/calls", json=lookup, headers={"Authorization": ""}).status_code == 401
    assert api.post("/v1/calls", json=lookup).json()["output"] == {"order": 2, "total": 12}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "check", "version": "1"}}
    request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
    assert (
        "serverInfo" in api.post("/mcp", json=request, headers={"Accept": "application/json, text/event-stream"}).text
    )


async def test_four_workers_share_the_work_three_stop_gracefully_and_the_audit_has_it_all(project):
    orders, results, loading = itertools.count(10**9), [], True

    async def load(client):
        while loading:
            results.append(await client.call("refund", {"order": next(orders), "amount": 5}))

    def refunds(name):
        """What the tool itself logged, which the ledger has no part in."""
        lines = [line for line in logged(project[name]) if line["logger"] == "shop"]
        return [line["action"] for line in lines if line["planner"] == "load"]

    def audited():
        rows = map(json.loads, command(project, "audit", "export", "--planner", "load").splitlines())
        return Counter(row["id"] for row in rows if row["status"] == "succeeded")

    project.up(*WORKERS[1:])
    url = project["planners"].environment["EXECUTOR_POOL_REDIS_URL"].replace("@redis:", "@127.0.0.1:")
    async with Client(url, planner="load") as client, asyncio.TaskGroup() as group:
        for _ in range(IN_FLIGHT):
            group.create_task(load(client))
        await eventually(lambda: all(map(refunds, WORKERS)))
        assert await asyncio.gather(*(asyncio.to_thread(project[name].stop) for name in WORKERS[1:])) == [0, 0, 0]
        ended = len(results)
        await eventually(lambda: len(results) > ended + 64)
        loading = False

    assert any("running calls have 25 s to finish" in project[name].process.log for name in WORKERS[1:])
    assert {(result.status, result.attempts) for result in results} == {("succeeded", 1)}
    ids = Counter(result.id for result in results)
    assert Counter(action for name in WORKERS for action in refunds(name)) == ids
    wait_for(lambda: audited() == ids)


@pytest.mark.parametrize(
    "statement",
    [
        "open('/app/tools.py')",
        "open('/proc/1/environ')",
        "open('/tmp/outside', 'w')",
        "os.listdir('/var/lib/pool-files')",
        "socket.create_connection(('127.0.0.1', 6379))",
        "os.kill(1, 0)",
    ],
)
def test_a_command_cannot_reach_what_its_worker_can(call, statement):
    args = ["-c", f"import os, socket; {statement}"]
    assert call("run_unconfined", program="python", args=args)["exit_code"] == 0
    assert "PermissionError" in call("run_command", program="python", args=args)["stderr"]


def test_a_confined_command_works_in_its_folder_as_the_images_user(call):
    script = "id -u && echo 'echo ran' > script && chmod 750 script && stat -c %a script && sh script"
    assert call("run_command", program="sh", args=["-c", script])["stdout"].split() == ["10001", "750", "ran"]


def test_the_sandbox_has_no_namespaces_to_lean_on(call):
    assert "unshare failed" in call("run_unconfined", program="sh", args=["-c", "unshare --user true"])["stderr"]


def test_a_program_runs_and_a_large_file_passes_through_the_volume(call, api, folder):
    assert call("run_code", code="(await find_order(order=2))['total'] * 2")["value"] == 24
    file = call("repeat", text="0123456789", times=10**6)
    assert api.get(f"/v1/files/{file['file_id']}").content == b"0123456789" * 10**6
    assert subprocess.check_output(["find", folder / "volume-files", "-size", "+9M"])


def test_every_service_stops_cleanly_and_none_has_logged_an_error(project):
    running = [name for name, container in project.containers.items() if container.process.alive]
    assert {"worker-1", "recorder", "flower", "api", "planners"} <= set(running)
    codes = dict.fromkeys(running, 0) | {"api": 128 + signal.SIGTERM}  # uvicorn raises it again once it has shut down
    assert {name: project[name].stop() for name in reversed(running)} == codes
    for container in project.containers.values():
        assert "Traceback" not in container.process.log
        assert [line for line in logged(container) if line["level"] in ("error", "critical")] == []
