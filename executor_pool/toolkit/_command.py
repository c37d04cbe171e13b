"""Listed programs, run without a shell."""

import os
import selectors
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Unpack

from planner_client.core.errors import ConfigError

from ..tools.context import Context
from ..tools.options import ToolOptions
from ..tools.registry import Registry
from ..tools.signals import OutcomeUnknown, ToolError
from ._common import check_positive, listed, register
from ._root import TENANTS, Folders
from ._sandbox import Paths, sandbox_if
from ._secrets import PAST_THE_CUT, GivenSecrets, secrets_among

_LAUNCHER = [sys.executable, "-I", "-S", str(Path(__file__).with_name("_launcher.py"))]
_PATH = "/usr/local/bin:/usr/bin:/bin"
_OF_ATTRIBUTES = {"chown", "chgrp", "setfacl", "setfattr"}
_WHEN_CONFINED = {"GIT_CONFIG_NOSYSTEM": "1"}  # git stops at an /etc/gitconfig that it may not read
_POLL_SECONDS = 0.1
_CLEAN_UP_SECONDS = 5
_PIPE_BYTES = 1 << 20


def run_command(
    registry: Registry,
    programs: str | Iterable[str],
    *,
    cwd: str | Path,
    env: Mapping[str, str] | None = None,
    memory_mb: int = 1024,
    max_bytes: int = 50_000,
    read: Paths = (),
    network: bool | None = None,
    sandbox: bool = True,
    **options: Unpack[ToolOptions],
) -> None:
    """Adds a `write` tool that runs one of `programs` in `cwd`, or in its tenant's folder there.

    The program reads the system's programs and `read`, reads and writes `cwd`, and has a network only with
    `network=True`. With `sandbox=False` it can reach all that the worker can.
    """
    check_positive(memory_mb=memory_mb, max_bytes=max_bytes)
    allowed, folders = _find(listed("programs", programs, "git")), Folders(cwd, options)
    environment = {"PATH": _PATH, "LANG": "C.UTF-8", **(_WHEN_CONFINED if sandbox else {}), **(env or {})}
    if unset := [name for name, value in environment.items() if not isinstance(value, str)]:
        raise ConfigError(f"env gives {unset[0]} no text. Is the variable that it comes from set?")
    secrets = GivenSecrets(secrets_among(environment))
    confinement = sandbox_if(sandbox, allowed.values(), read, network)
    if confinement and (futile := sorted(allowed.keys() & _OF_ATTRIBUTES)):
        raise ConfigError(f"{futile[0]} would change nothing in the sandbox. Give it a tool with sandbox=False.")

    def run(ctx: Context, arguments: dict[str, Any]) -> dict[str, Any]:
        command = [allowed[arguments["program"]], *arguments.get("args", ())]
        root, (ours, theirs) = folders.of(ctx), socket.socketpair()
        # The home is not `cwd`, where a file that a model wrote could pass for a program's settings.
        home = tempfile.TemporaryDirectory(prefix="executor-pool-", ignore_cleanup_errors=True)
        rules = confinement.rules(".", home.name, barred=TENANTS) if confinement else ""
        with home, tempfile.TemporaryFile(dir=home.name) as stdin, ours:
            stdin.write(arguments.get("stdin", "").encode())
            stdin.seek(0)
            with theirs, ExitStack() as until_started:
                try:
                    folder = until_started.enter_context(root.made())
                    process = subprocess.Popen(
                        [*_LAUNCHER, str(theirs.fileno()), str(memory_mb << 20), rules, *command],
                        stdin=stdin,
                        stdout=subprocess.PIPE,
                        stderr=subprocess.PIPE,
                        # Not by its name, for which another program could put a link that widens the sandbox.
                        cwd=f"/proc/self/fd/{folder}" if confinement else root.path,
                        env={"HOME": home.name, "TMPDIR": home.name, **environment},
                        pass_fds=[theirs.fileno()],
                        start_new_session=True,
                    )
                except (OSError, ValueError) as error:
                    raise _not_started(getattr(error, "strerror", error)) from None
            with process:
                try:
                    return _watch(ctx, process, ours, max_bytes, secrets)
                finally:
                    _dismiss(ours)
                    with suppress(ProcessLookupError, PermissionError):  # not yet reaped, so the id is still its own
                        os.killpg(process.pid, signal.SIGKILL)

    properties = {
        "program": {"type": "string", "enum": list(allowed)},
        "args": {"type": "array", "items": {"type": "string"}, "description": "Passed as they are, one for each word."},
        "stdin": {"type": "string"},
    }
    schema = {"type": "object", "properties": properties, "required": ["program"], "additionalProperties": False}
    about = "Run a program, and get its exit code and output. There is no shell: no pipes, wildcards or variables."
    defaults: ToolOptions = {"name": "run_command", "description": about, "effect": "write", "timeout": 60}
    register(registry, run, options, defaults, schema)


def _find(programs: list[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for program in programs:
        if not (path := shutil.which(program)):
            raise ConfigError(f"There is no program {program!r}. Give its name on PATH or its path, without arguments.")
        path = os.path.abspath(path)
        if found.setdefault(Path(program).name, path) != path:
            raise ConfigError(f"Two of the programs are called {Path(program).name!r}. Give each a tool of its own.")
    return found


def _not_started(why: object) -> ToolError:
    return ToolError(f"The program did not start: {why}.", code="start_failed")


def _dismiss(launcher: socket.socket) -> None:
    """Lets the launcher end the processes that left the group, which only it can find."""
    with suppress(OSError):
        launcher.shutdown(socket.SHUT_WR)
        launcher.settimeout(_CLEAN_UP_SECONDS)
        while launcher.recv(100):
            pass


def _watch(
    ctx: Context, process: "subprocess.Popen[bytes]", launcher: socket.socket, most: int, secrets: GivenSecrets
) -> dict[str, Any]:
    """Collects the program's output until it ends.

    What is past the limit is read and dropped, so that it can finish.
    """
    assert process.stdout and process.stderr
    stdout, stderr, verdict = bytearray(), bytearray(), bytearray()
    with selectors.DefaultSelector() as selector:
        for source, kept in ((process.stdout, stdout), (process.stderr, stderr), (launcher, verdict)):
            selector.register(source, selectors.EVENT_READ, kept)
        ended = False
        while not ended:
            if ctx.should_stop:
                raise OutcomeUnknown("The program was stopped before it ended.")
            # One more round after the launcher has gone takes what the pipes still hold. Their end
            # is not waited for, since a process that could not be killed may keep them open.
            ended = launcher not in selector.get_map()
            for key, _ in selector.select(0 if ended else _POLL_SECONDS):
                if chunk := os.read(key.fd, _PIPE_BYTES):
                    key.data.extend(chunk if key.data is verdict else chunk[: most + PAST_THE_CUT - len(key.data)])
                else:
                    selector.unregister(key.fileobj)
    said = verdict.decode().partition("\n")[0]
    if said.startswith("!"):
        raise _not_started(said[1:])
    if not said:
        raise OutcomeUnknown("The program's process group was killed.")

    def shown(data: bytearray) -> str:
        masked = secrets.mask(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        return masked[:most].decode(errors="replace")

    return {
        "exit_code": int(said),
        "stdout": shown(stdout),
        "stderr": shown(stderr),
        "truncated": max(len(stdout), len(stderr)) > most,
    }
