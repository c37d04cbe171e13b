"""A Redis of one's own on a loopback port, for `dev`, `demo` and tests."""

import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from planner_client.core.errors import PoolError


def free_port() -> int:
    """Leaves the port in TIME_WAIT, so that the system gives it to nobody else before a server asks for it."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return int(listener.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _answers(port: int) -> bool:
    """Redis listens while it still loads its files, and refuses commands until it has."""
    try:
        with socket.create_connection(("127.0.0.1", port), timeout=5) as probe:
            probe.sendall(b"*1\r\n$4\r\nPING\r\n")
            return probe.recv(64).startswith(b"+PONG")
    except OSError:
        return False


def stop(process: "subprocess.Popen[bytes]", patience: float = 10) -> None:
    process.terminate()
    try:
        process.wait(patience)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


@contextmanager
def local_redis(port: int, folder: Path) -> Iterator[str]:
    """Runs redis-server or valkey-server from PATH, else fakeredis. Yields which, in words."""
    if program := shutil.which("redis-server") or shutil.which("valkey-server"):
        which = program
        command = [program, "--port", str(port), "--bind", "127.0.0.1", "--dir", str(folder), "--appendonly", "yes"]
    else:
        which = "fakeredis (slower; install redis-server for the real thing)"
        command = [sys.executable, "-m", "executor_pool.local.fake_redis", str(port), str(folder)]
    log = folder / "redis.log"
    with log.open("wb") as output:  # in a session of its own, so that Ctrl-C reaches the workers first
        process = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
    try:
        deadline = time.monotonic() + 30
        while not _answers(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise PoolError(f"Redis did not start on port {port}:\n{log.read_text(errors='replace')[-2000:]}")
            time.sleep(0.02)
        yield which
    finally:
        stop(process)
