"""Real servers and workers for tests, on free loopback ports and stopped by process id."""

import asyncio
import inspect
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import redis

from executor_pool.local.servers import free_port, is_listening
from planner_client.redis.address import Address

from .forks import Fork

ROOT = Path(__file__).parents[2]
CLI = [sys.executable, "-m", "executor_pool"]


def _pause(condition, began, timeout):
    """It grows, so that a long wait leaves the CPU to what it waits for."""
    waited = time.monotonic() - began
    assert waited < timeout, f"never came true: {inspect.getsource(condition).strip()}"
    return min(0.01 + waited / 10, 0.2)


def wait_for(condition, timeout=60):
    """Polls until `condition()` is truthy, and returns that value."""
    began = time.monotonic()
    while not (value := condition()):
        time.sleep(_pause(condition, began, timeout))
    return value


async def eventually(condition, timeout=60):
    """`wait_for` for async tests; `condition` may be async."""
    began = time.monotonic()
    while True:
        value = condition()
        if value := (await value if inspect.isawaitable(value) else value):
            return value
        await asyncio.sleep(_pause(condition, began, timeout))


def launch(command, env, cwd, streams, forks):
    """Returns a `Popen` or its like. `streams` are the files for its standard input, output and error."""
    command = [str(word) for word in command]
    if forks and forks.can_run(command, env):
        return forks.start(command, env, cwd, streams)
    stdin, stdout, stderr = streams
    return subprocess.Popen(
        command, env=env, cwd=cwd, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True
    )


class Process:
    """A process in a group of its own, with its output in a file. `forks` starts it if it can."""

    def __init__(self, command, log, env=None, cwd=ROOT, forks=None):
        self._log = Path(log)
        with open(os.devnull) as nothing, self._log.open("ab") as output:
            self.popen = launch(command, env, cwd, (nothing, output, output), forks)
        self.pid = self.popen.pid

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    @property
    def alive(self):
        return self.popen.poll() is None

    def wait_for_log(self, text):
        wait_for(lambda: text in self.log or not self.alive)
        assert text in self.log, self.log
        return self

    def signal(self, number):
        os.kill(self.pid, number)

    def freeze(self):
        """Returns once every thread has stopped, which is some time after the signal is sent."""
        self.signal(signal.SIGSTOP)
        if isinstance(self.popen, Fork):
            self.popen.wait_until_stopped()
        else:
            os.waitpid(self.pid, os.WUNTRACED)

    def stop(self, timeout=60):
        """SIGTERM; returns the exit code."""
        self.popen.terminate()
        return self.popen.wait(timeout)

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.popen.wait()


class RedisServer:
    """`start` again after `kill` or `stop` brings it back on the same port and files."""

    def __init__(self, folder, *options, program="redis-server"):
        self.port, self.folder = free_port(), Path(folder)
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self._command = [program, "--port", self.port, "--bind", "127.0.0.1", "--dir", folder, "--save", "", *options]
        self.start()

    def start(self):
        self.process = Process(self._command, self.folder / f"redis-{self.port}.log")
        wait_for(lambda: is_listening(self.port) or not self.process.alive)
        assert self.process.alive, self.process.log

    def client(self, **options):
        return redis.Redis(port=self.port, protocol=2, decode_responses=True, **options)

    def drop(self, namespace):
        """Its keys would slow every later scan, and its functions Lua's garbage collector."""
        with self.client() as client, suppress(redis.ResponseError):  # it may have no functions
            if keys := client.keys(f"{namespace}:*"):
                client.unlink(*keys)
            client.function_delete(Address(self.url, namespace).function)

    def stop(self):
        self.process.stop()

    def kill(self):
        self.process.kill()
