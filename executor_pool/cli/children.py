"""The commands that `dev` and `demo` run as processes of their own."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from planner_client.core.errors import PoolError

from ..local.servers import free_port, is_listening

_START_SECONDS = 120
_STOP_SECONDS = 40
_FLOWER_PORT = 5555


class Children:
    """Processes that run our commands. Their output goes to files in `logs`, or without it to ours."""

    def __init__(self, env: dict[str, str], logs: Path | None = None) -> None:
        self.env, self._logs = env, logs
        self.running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, *arguments: str) -> None:
        with (self._logs / f"{name}.log").open("ab") if self._logs else nullcontext() as log:
            self.running[name] = subprocess.Popen(
                [sys.executable, "-m", "executor_pool", *arguments],
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C reaches only us, and we stop them in order
            )

    def start_flower(self, port: int | None) -> int:
        """Returns its port: the given one, else Flower's usual one, else any that is free."""
        port = port or (free_port() if is_listening(_FLOWER_PORT) else _FLOWER_PORT)
        self.start("flower", "flower", "--host", "127.0.0.1", "--port", str(port))
        return port

    def wait_until(self, ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not ready():
            for name in self.ended():
                log = (self._logs / f"{name}.log").read_text(errors="replace")[-3000:] if self._logs else ""
                raise PoolError(f"The {name} did not start. {log or 'Its own words are above.'}")
            if time.monotonic() > deadline:
                raise PoolError(f"The pool did not start within {_START_SECONDS} s.")
            time.sleep(0.05)

    def ended(self) -> list[str]:
        """Those that have ended since the last look."""
        names = [name for name, process in self.running.items() if process.poll() is not None]
        for name in names:
            del self.running[name]
        return names

    def stop(self, *names: str) -> None:
        """Lets them finish what they run, unless Ctrl-C is pressed meanwhile."""
        stopped = {name: self.running.pop(name) for name in names if name in self.running}
        processes = stopped.values()
        try:
            for process in processes:
                process.terminate()
            for name, process in stopped.items():
                with suppress(subprocess.TimeoutExpired):  # a worker bounds its own end, by its writes' timeouts
                    process.wait(None if name.startswith("worker") else _STOP_SECONDS)
        finally:
            for process in processes:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()


@contextmanager
def children(env: dict[str, str], logs: Path | None = None) -> Iterator[Children]:
    started = Children(env, logs)
    try:
        yield started
    finally:
        try:
            started.stop(*(name for name in started.running if name != "recorder"))
        finally:
            started.stop("recorder")  # last, so that it takes the workers' last events along


@contextmanager
def interruptible() -> Iterator[None]:
    """Makes SIGTERM and a closed terminal unwind as Ctrl-C does, so that no child is left behind."""
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    before = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
