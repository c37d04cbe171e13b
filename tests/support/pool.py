"""One namespace on a real Redis, with the real workers and commands that a test starts in it."""

import json
import os
import signal
import subprocess
import time
import uuid
from pathlib import Path
from tempfile import TemporaryFile

import redis

from executor_pool import Operator
from planner_client import Client, SyncClient
from planner_client.redis.address import Address

from .processes import CLI, ROOT, Process, launch

LONG_LEASE = 600
"""Seconds that no stall of a busy machine outlasts."""


def common_environment():
    """What the processes of all pools have."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("EXECUTOR_POOL_")}
    return {**inherited, "PYTHONPATH": str(ROOT), "COLUMNS": "200"}


class Pool:
    forks = None
    """Under pytest, a `Forks`. With None, as in benchmarks and with the fixture `no_forks`, Python starts anew."""

    def __init__(self, url, folder, namespace=None, **settings):
        self.url, self.folder = url, Path(folder)
        self.namespace = namespace or f"t{uuid.uuid4().hex[:10]}"
        self.processes = []
        self.env = {
            **common_environment(),
            "TEST_FOLDER": str(folder),
            "EXECUTOR_POOL_ALLOW_DATA_LOSS": "true",  # scratch servers keep nothing on disk
            **_variables({"redis_url": url, "namespace": self.namespace, **settings}),
        }

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        for process in self.processes:
            process.kill()
            print(process.log[-5000:])  # pytest shows it if the test failed

    def start(self, *command, env=None, cwd=ROOT, **settings):
        """Any long-running command. `settings` become EXECUTOR_POOL_* variables."""
        log = self.folder / f"{self.namespace}-{len(self.processes)}.log"
        process = Process(command, log, {**self.env, **_variables(settings), **(env or {})}, cwd, self.forks)
        self.processes.append(process)
        return process

    def worker(self, tools, *flags, wait=True, **options):
        """`executor-pool worker`, on a module such as "tests.tools.basic"."""
        process = self.start(*CLI, "worker", tools, *flags, **options)
        return process.wait_for_log(" ready.") if wait else process

    def workers(self, count, tools, *flags, **options):
        started = [self.worker(tools, *flags, wait=False, **options) for _ in range(count)]
        return [process.wait_for_log(" ready.") for process in started]

    def run(self, *command, check=True, input=None, cwd=ROOT):
        """Runs any command to its end, and returns what `subprocess.run` would."""
        with TemporaryFile("w+") as stdin, TemporaryFile("w+") as stdout, TemporaryFile("w+") as stderr:
            stdin.write(input or "")
            stdin.seek(0)
            process = launch(command, self.env, cwd, (stdin, stdout, stderr), self.forks)
            try:
                process.wait(100)
            finally:
                process.send_signal(signal.SIGKILL)
            stdout.seek(0)
            stderr.seek(0)
            done = subprocess.CompletedProcess(command, process.returncode, stdout.read(), stderr.read())
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done

    def cli(self, *arguments, **options):
        return self.run(*CLI, *arguments, **options)

    def client(self, planner="tester", **options):
        return Client(self.url, planner=planner, namespace=self.namespace, **options)

    def sync_client(self, planner="tester"):
        return SyncClient(self.url, planner=planner, namespace=self.namespace)

    def operator(self):
        return Operator(self.url, namespace=self.namespace, database_url=self.env.get("EXECUTOR_POOL_DATABASE_URL"))

    def end_long_leases(self):
        """As if the holders of a `LONG_LEASE` had been silent for all of it."""
        key = Address(self.url, self.namespace).prefix + "leases"
        with redis.Redis.from_url(self.url, protocol=2) as server:
            leases = server.zrangebyscore(key, 1000 * (time.time() + LONG_LEASE / 2), "+inf")
            server.zadd(key, dict.fromkeys(leases, 1), xx=True)

    def effects(self, name):
        """What tools wrote with `tests.support.effects.record(name, ...)`, oldest first."""
        path = self.folder / f"{name}.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def release(self, name):
        """Lets the tools go on that wait in `effects.hold(name)`."""
        (self.folder / f"{name}.go").touch()


def _variables(settings):
    return {f"EXECUTOR_POOL_{name.upper()}": str(value) for name, value in settings.items()}
