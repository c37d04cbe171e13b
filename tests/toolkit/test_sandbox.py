"""Every file, socket and process that a command is aimed at here is the test's own."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from executor_pool import Registry, toolkit
from executor_pool.testing import LocalPool
from executor_pool.toolkit import _sandbox
from planner_client import ConfigError

SERVER = """
import json, sys
for line in sys.stdin:
    asked = json.loads(line)
    reply = {"error": {"code": -32601, "message": "no such method"}}
    if asked["method"] == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "peek", "version": "1"}}
        reply = {"result": {"protocolVersion": asked["params"]["protocolVersion"], **about}}
    elif asked["method"] == "tools/list":
        reply = {"result": {"tools": [{"name": "read", "inputSchema": {"type": "object"}}]}}
    elif asked["method"] == "tools/call":
        try:
            text = open(asked["params"]["arguments"]["path"]).read()
        except OSError as error:
            text = type(error).__name__
        reply = {"result": {"content": [{"type": "text", "text": text}]}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **reply}), flush=True)
"""


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    top = tmp_path_factory.mktemp("sandbox")
    for name in ("work", "shelf", "private"):
        (top / name).mkdir()
        (top / name / "file").write_text(name)
    with ExitStack() as stack:

        def listening(family, kind, address):
            server = stack.enter_context(socket.socket(family, kind))
            server.bind(address)
            if kind == socket.SOCK_STREAM:
                server.listen()
            return server.getsockname()

        bystander = stack.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"TOKEN": "made-up"}))
        yield SimpleNamespace(
            top=top,
            private=str(top / "private" / "file"),
            shelf=str(top / "shelf" / "file"),
            tcp=listening(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            udp=listening(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            unix=listening(socket.AF_UNIX, socket.SOCK_STREAM, str(top / "s")),
            unix_datagrams=listening(socket.AF_UNIX, socket.SOCK_DGRAM, str(top / "d")),
            abstract=listening(socket.AF_UNIX, socket.SOCK_STREAM, f"\0sandbox-test-{os.getpid()}"),
            pid=bystander.pid,
        )


@pytest.fixture(scope="module")
def local(world):
    registry, work, shelf = Registry(), world.top / "work", world.top / "shelf"
    toolkit.run_command(registry, [sys.executable, "sh"], cwd=work, name="confined")
    toolkit.run_command(registry, sys.executable, cwd=work, name="wider", read=shelf, network=True)
    toolkit.run_command(registry, sys.executable, cwd=work, name="open", sandbox=False)
    command = [sys.executable, "-S", "-c", SERVER]
    toolkit.mount_mcp(registry, "peek", command=command, cwd=work, sandbox=True, read=[shelf])
    with LocalPool(registry) as pool:
        yield pool


def tries(world):
    """By name, a statement and the tools under which it works."""
    everywhere, wider, unconfined = {"confined", "wider", "open"}, {"wider", "open"}, {"open"}
    return {
        "read cwd": ("open('file').read()", everywhere),
        "write cwd": (
            "os.makedirs('a', exist_ok=True); open('a/new', 'w').close(); os.rename('a/new', 'b')",
            everywhere,
        ),
        "write home": ("open(os.environ['HOME'] + '/new', 'w').close()", everywhere),
        "pipes between its own processes": ("socketpair()", everywhere),
        "read the shelf": (f"open({world.shelf!r}).read()", wider),
        "write the shelf": (f"open({world.shelf!r}, 'a').close()", unconfined),
        "read elsewhere": (f"open({world.private!r}).read()", unconfined),
        "list elsewhere": (f"os.listdir({str(world.top)!r})", unconfined),
        "truncate elsewhere": (f"os.truncate({world.private!r}, 7)", unconfined),
        "read through a link": (f"os.symlink({world.private!r}, new := str(os.getpid())); open(new)", unconfined),
        "make a hard link": (f"os.link({world.private!r}, f'hard{{os.getpid()}}')", unconfined),
        "tcp": (f"socket().connect({world.tcp!r})", wider),
        "udp": (f"socket(type=SOCK_DGRAM).sendto(b'x', {world.udp!r})", wider),
        "unix": (f"socket(AF_UNIX).connect({world.unix!r})", unconfined),
        "abstract": (f"socket(AF_UNIX).connect({world.abstract!r})", unconfined),
        "unix datagrams": (f"socketpair(type=SOCK_DGRAM)[0].sendto(b'x', {world.unix_datagrams!r})", unconfined),
        "another's environment": (f"open('/proc/{world.pid}/environ').read()", unconfined),
        "another's command line": (f"open('/proc/{world.pid}/cmdline').read()", unconfined),
        "a signal to another": (f"os.kill({world.pid}, signal.SIGCONT)", unconfined),
        "another's limits": (f"resource.prlimit({world.pid}, resource.RLIMIT_CORE, (0, 0))", unconfined),
    }


def script_of(statements):
    """It prints the names of the statements that work."""
    lines = ["import os, resource, signal", "from socket import *"]
    for name, statement in statements.items():
        lines += ["try:", f"    {statement}; print({name!r})", "except OSError: pass"]
    return "\n".join(lines)


@pytest.mark.parametrize("tool", ["confined", "wider", "open"])
def test_a_command_reaches_what_it_was_given_and_nothing_else(local, world, tool):
    script = script_of({name: statement for name, (statement, _) in tries(world).items()})
    output = local.call(tool, {"program": Path(sys.executable).name, "args": ["-S", "-c", script]}).unwrap()
    assert output["stderr"] == ""
    assert output["stdout"].splitlines() == [name for name, (_, tools) in tries(world).items() if tool in tools]


def test_seccomp_guards_what_an_older_landlock_does_not(world):
    statements = {
        "truncate": f"os.truncate({world.private!r}, 0)",
        "truncate by opening": f"os.open({world.private!r}, os.O_RDONLY | os.O_TRUNC)",
        "signal another": f"os.kill({world.pid}, signal.SIGCONT)",
        "signal itself": "os.kill(os.getpid(), signal.SIGCONT)",
        "write": f"open({str(world.top / 'work' / 'new')!r}, 'w')",
    }
    confine = f"import runpy, ctypes; runpy.run_path({_sandbox.CONFINE[-1]!r})"
    confine += "['_restrict_system_calls'](ctypes.CDLL('libseccomp.so.2'), 1, False)\n"
    printed = subprocess.check_output([sys.executable, "-S", "-c", confine + script_of(statements)], text=True)
    assert printed.splitlines() == ["signal itself", "write"]


def test_what_a_command_starts_is_confined_too_and_changes_no_mode(local, world):
    before = os.stat(world.private).st_mode
    script = f"chmod 0 {world.private}; cat /dev/stdin file {world.private} | sort"
    output = local.call("confined", {"program": "sh", "args": ["-c", script], "stdin": "given\n"}).unwrap()
    assert output["stdout"] == "given\nwork\n" and "Permission denied" in output["stderr"]
    assert os.stat(world.private).st_mode == before


def test_a_command_changes_modes_in_its_own_folder_only(local, world):
    before = os.stat(world.private).st_mode
    script = f"""mkdir modes && cd modes && echo 'echo ran' > run && chmod 4750 run && ./run
    cp -p run copy && tar cf all.tar copy && rm copy && tar xpf all.tar && stat -c %a run copy
    ln -s {world.private} link; chmod 0 link || echo refused; chmod 0 missing || echo missing; rm -r ../modes"""
    output = local.call("confined", {"program": "sh", "args": ["-c", script]}).unwrap()
    assert output["stdout"].split() == ["ran", "750", "750", "refused", "missing"], output
    assert os.stat(world.private).st_mode == before


def test_a_stdio_server_is_confined_on_request(local, world):
    said = [local.call("peek_read", {"path": path}).unwrap() for path in ("file", world.shelf, world.private)]
    assert said == ["work", "shelf", "PermissionError"]


def test_a_machine_that_cannot_confine_refuses_the_tool_and_names_the_way_out(tmp_path, monkeypatch):
    monkeypatch.setattr(_sandbox, "CONFINE", ["sh", "-c", "echo Function not implemented >&2; exit 1"])
    monkeypatch.setattr(_sandbox, "_obstacle", _sandbox._obstacle.__wrapped__)
    with pytest.raises(ConfigError, match=r"Function not implemented.*sandbox=False"):
        toolkit.run_command(Registry(), "sh", cwd=tmp_path)
    toolkit.run_command(Registry(), "sh", cwd=tmp_path, sandbox=False)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"read": "no/such/folder"}, "does not exist"),
        ({"network": ["example.test"]}, "True or False"),
        ({"sandbox": "false"}, "True or False"),
        ({"sandbox": False, "network": False}, "need sandbox=True"),
    ],
)
def test_options_that_would_not_do_what_they_say_are_refused(tmp_path, options, said):
    with pytest.raises(ConfigError, match=said):
        toolkit.run_command(Registry(), "sh", cwd=tmp_path, **options)


def test_a_program_that_the_sandbox_would_make_futile_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="chown would change nothing"):
        toolkit.run_command(Registry(), ["ls", "chown"], cwd=tmp_path)


def test_a_server_that_cannot_be_confined_is_refused():
    with pytest.raises(ConfigError, match="needs a command"):
        toolkit.mount_mcp(Registry(), "far", url="http://unused.test/mcp", sandbox=True)
    with pytest.raises(ConfigError, match="No such file"):
        toolkit.mount_mcp(Registry(), "gone", command=["no-such-server"], sandbox=True)
