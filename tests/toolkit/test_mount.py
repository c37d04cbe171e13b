import base64
import json
import os
import shlex
import signal
import sys

import pytest

from executor_pool import Registry, SyncOperator, toolkit
from executor_pool.local.servers import free_port
from executor_pool.testing import LocalPool
from planner_client import ConfigError
from planner_client.core.codec import MASK

from ..support.docs import examples
from ..support.processes import ROOT, wait_for
from .helpers import is_running, outcome

SERVER = [sys.executable, "-m", "tests.toolkit.notes_server"]
SECRET = 'open"sesame'
TOOLS = """
from executor_pool import Registry, toolkit

registry = Registry()
toolkit.mount_mcp_file(
    registry, "mcp.json", trust_hints=True, concurrency=2, max_bytes=100, overrides={"add note": {"approval": True}}
)
"""


@pytest.fixture(scope="module")
def worker(module_pool):
    env = {"GIVEN": "${NOT_SET:-yes}", "TEST_FOLDER": "${TEST_FOLDER}", "NOTES_TOKEN": SECRET}
    notes = {"command": SERVER[0], "args": SERVER[1:], "cwd": str(ROOT), "env": env}
    (module_pool.folder / "mcp.json").write_text(json.dumps({"mcpServers": {"notes": notes}}))
    (module_pool.folder / "mounted.py").write_text(TOOLS)
    return module_pool.worker("mounted.py", cwd=module_pool.folder)


@pytest.fixture
def client(module_pool, worker):
    with module_pool.sync_client() as client:
        yield client


def test_its_tools_are_in_the_catalog_and_checked_by_their_schemas(client):
    effects = {spec.name.removeprefix("notes_"): spec.effect for spec in client.catalog()}
    assert effects == dict.fromkeys(["echo", "look", "picture"], "read") | dict.fromkeys(
        ["add_note", "save", "fail"], "write"
    )
    assert outcome(client.call("notes_echo", {})) == "rejected: invalid_arguments"


def test_output_is_passed_on_within_its_bound(client):
    assert client.call("notes_echo", {"text": "hé"}).unwrap() == "hé"
    assert client.call("notes_echo", {"text": "é" * 51}).unwrap() == {"truncated": True, "text": "é" * 50}
    (block,) = client.call("notes_picture", {"text": "AAAA" * 100}).unwrap()
    assert client.read(block.pop("file")) == bytes(300)
    assert block == {"type": "image", "mimeType": "image/png"}


def test_a_secret_variable_that_the_server_echoes_is_masked(client):
    assert client.call("notes_echo", {"text": f"It is {SECRET}."}).output == f"It is {MASK}."
    (block,) = client.call("notes_picture", {"text": base64.b64encode(SECRET.encode()).decode()}).output
    assert (block["truncated"], "file" in block) == (True, False)
    assert client.call("notes_fail", {"text": SECRET}).error.message.startswith(MASK)


def test_a_writes_error_does_not_vouch_that_nothing_happened(client):
    result = client.call("notes_fail", {"text": "disk full"})
    assert result.status == "unknown" and "disk full" in result.error.message


async def test_approvals_apply_and_the_server_sees_only_its_own_variables(module_pool, worker):
    async with module_pool.client() as client, module_pool.operator() as operator:
        handle = await client.submit("notes_add_note", {"text": "x"})
        assert (await handle.state()).status == "awaiting_approval"
        await operator.approve(handle.id, by="on-call")
        assert (await handle.result(60)).unwrap() == {
            "given": "yes",
            "redis": None,
            "mcp_content": [{"type": "text", "text": "x"}],
        }


def test_progress_and_cancellation_pass_through(module_pool, client):
    handle = client.submit("notes_look", {"text": "slow"})
    progress = wait_for(lambda: handle.state().progress)
    assert (progress.done, progress.total, progress.message) == (1, 2, "half")
    handle.cancel()
    assert handle.result(60).status == "cancelled"
    wait_for(lambda: module_pool.effects("slow-cancelled"))


def test_a_server_that_dies_is_restarted_and_only_reads_are_repeated(module_pool, client):
    read, write = (client.submit(tool, {"text": "held"}) for tool in ("notes_look", "notes_save"))
    wait_for(lambda: len(module_pool.effects("held")) == 2)
    third = client.submit("notes_echo", {"text": "x"})
    wait_for(lambda: "concurrency limit mcp.notes" in third.state().waiting)
    os.kill(module_pool.effects("held")[0]["pid"], signal.SIGKILL)
    assert write.result(60).status == "unknown"
    module_pool.release("held")
    assert read.result(60).ok and third.result(60).ok
    calls = module_pool.effects("held")
    first, again = (call for call in calls if call["tool"] == "look")
    assert len(calls) == 3 and first["key"] == again["key"] and first["pid"] != again["pid"]


def test_a_death_while_idle_costs_no_write_and_the_server_ends_with_the_worker(module_pool, worker, client):
    module_pool.release("idle")
    client.call("notes_save", {"text": "idle"}).unwrap()
    losses = worker.log.count("the connection was lost")
    os.kill(module_pool.effects("idle")[0]["pid"], signal.SIGKILL)
    wait_for(lambda: worker.log.count("the connection was lost") > losses)
    assert client.call("notes_save", {"text": "idle"}).ok
    assert worker.stop() == 0
    assert not is_running(module_pool.effects("idle")[1]["pid"])


@pytest.mark.parametrize("era", ["NEW", "OLD"])
def test_a_server_over_http(pool, era, caplog):
    caplog.set_level("INFO", "httpx2")
    port, registry = free_port(), Registry()
    url, headers = f"http://127.0.0.1:{port}/mcp?apiKey=url-secret", {"Authorization": "Bearer notes-token"}

    def start():
        return pool.start(*SERVER, port, env={era: "1"}).wait_for_log("Uvicorn running")

    server = start()
    with pytest.raises(ConfigError, match="HTTP 401"):
        toolkit.mount_mcp(registry, "notes", url=url)
    with pytest.raises(ConfigError, match="Did you mean 'echo'"):
        toolkit.mount_mcp(registry, "notes", url=url, headers=headers, only=["eco"])
    toolkit.mount_mcp(registry, "notes", url=url, headers=headers, prefix="", trust_errors=True, max_attempts=3)
    with LocalPool(registry) as local:
        assert {spec.effect for spec in local.sync_client().catalog()} == {"write"}
        assert local.call("echo", {"text": "notes-token"}).unwrap() == "**********"
        failed = local.call("fail", {"text": "no"})
        assert outcome(failed) == "failed: mcp_error"
        on_record = str(local.operator.show(failed.id))
        assert "apiKey=" in on_record and "url-secret" not in on_record
        throttled = local.call("picture", {"text": "AAAA"})
        assert throttled.ok and throttled.attempts == (2 if era == "NEW" else 1)

        held = local.submit("save", {"text": "held"})
        wait_for(lambda: pool.effects("held"))
        server.kill()
        assert held.result(60).status == "unknown"
        waiting = local.submit("echo", {"text": "back"})
        start()
        assert waiting.result(60).unwrap() == "back"
    assert "apiKey=" in caplog.text and "url-secret" not in caplog.text


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"command": ["no-such-program-here"]}, "No such file"),
        ({"command": "uvx server"}, "list of words"),
        ({"command": ["true"], "trust_hint": True}, "Did you mean 'trust_hints'"),
        ({}, "either a command or a url"),
    ],
)
def test_a_server_that_cannot_be_listed_stops_the_import(options, said):
    with pytest.raises(ConfigError, match=said):
        toolkit.mount_mcp(Registry(), "notes", **options)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"command": ["true"]}, "its process ended"),
        ({"command": ["sh", "-c", "cat > /dev/null"], "start_timeout": 0.1}, "did not answer within"),
    ],
)
def test_a_server_that_has_never_answered_stops_a_local_pool(options, said):
    toolkit.mount_mcp(registry := Registry(), "notes", **options)
    with pytest.raises(ConfigError, match=said):
        LocalPool(registry)


def ping_server(pool, only_if):
    """The command of a server with one tool, which starts only if the shell's `test` passes."""
    (pool.folder / "pages").write_text(json.dumps({"first": {"tools": [{"name": "ping", "inputSchema": {}}]}}))
    serve = shlex.join([sys.executable, str(ROOT / "tests/toolkit/odd_server.py"), "pages"])
    return ["sh", "-c", f"test {only_if} && exec {serve}"]


def test_isolated_tools_of_a_server_that_answers_late_join_those_that_are_served(pool):
    command = ping_server(pool, only_if="-e up")
    (pool.folder / "mounted.py").write_text(
        "from executor_pool import Registry, toolkit\n"
        "registry = Registry()\n"
        "registry.add(lambda: 'up', name='own', isolation='process')\n"
        f"toolkit.mount_mcp(registry, 'odd', command={command}, isolation='process')\n"
    )
    worker = pool.worker("mounted.py", "--processes", "1", cwd=pool.folder)
    with pool.sync_client() as client:
        assert client.call("own", timeout=60).unwrap() == "up"
        (pool.folder / "up").touch()
        worker.wait_for_log("slots: own, odd_ping")
        assert client.call("odd_ping", {}, timeout=60).unwrap() == "ping"
    assert worker.stop() == 0


def test_a_worker_starts_while_a_server_is_down_and_only_its_calls_wait(pool):
    command = ping_server(pool, only_if="! -e down")
    (pool.folder / "mounted.py").write_text(
        "from executor_pool import Registry, toolkit\n"
        "registry = Registry()\n"
        "registry.add(lambda: 'up', name='own')\n"
        f"toolkit.mount_mcp(registry, 'odd', command={command}, max_attempts=1)\n"
    )
    (down := pool.folder / "down").touch()
    first = pool.worker("mounted.py", cwd=pool.folder)
    with pool.sync_client() as client:
        assert client.call("own").unwrap() == "up"
        assert outcome(client.call("odd_ping", {})) == "rejected: unknown_tool"
        down.unlink()
        first.wait_for_log("Also serving: odd_ping")
        assert client.call("odd_ping", {}, timeout=60).unwrap() == "ping"
        assert first.stop() == 0

        down.touch()
        second = pool.worker("mounted.py", "-c", "1", cwd=pool.folder)
        waiting = client.submit("odd_ping", {})
        with SyncOperator(pool.url, namespace=pool.namespace) as operator:
            wait_for(lambda: "is down" in str(operator.show(waiting.id).error))
        assert (client.call("own").unwrap(), waiting.state().status.ended) == ("up", False)
        down.unlink()
        assert (waiting.result(60).unwrap(), waiting.result().attempts) == ("ping", 1)
    assert "as it listed them last" in second.log


def test_the_mounts_on_the_page_work(tmp_path, monkeypatch):
    (tmp_path / "notes-server").write_text(f"#!/bin/sh\ncd {shlex.quote(str(ROOT))} && exec {shlex.join(SERVER)}\n")
    (tmp_path / "notes-server").chmod(0o755)
    (tmp_path / "mcp.json").write_text(examples("docs/mcp.md", "json")[0])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("NOTES_TOKEN", SECRET)
    exec(examples("docs/mcp.md")[0], scope := {})
    with LocalPool(scope["registry"]) as local:
        assert local.call("notes_echo", {"text": "hi"}).output == "hi"
        assert local.submit("notes_save", {"text": "hi"}).state().status == "awaiting_approval"
