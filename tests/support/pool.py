"""One namespace on a real Redis, with the real workers and commands that a test starts in it."""

import json
import os
import subprocess
import uuid
from pathlib import Path

from executor_pool import Operator
from planner_client import Client, SyncClient

from .processes import CLI, ROOT, Process


class Pool:
    def __init__(self, url, folder, namespace=None, **settings):
        self.url, self.folder = url, Path(folder)
        self.namespace = namespace or f"t{uuid.uuid4().hex[:10]}"
        self.processes = []
        self.env = {
            **{name: value for name, value in os.environ.items() if not name.startswith("EXECUTOR_POOL_")},
            "PYTHONPATH": str(ROOT),
            "COLUMNS": "200",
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
        process = Process(command, log, {**self.env, **_variables(settings), **(env or {})}, cwd)
        self.processes.append(process)
        return process

    def worker(self, tools, *flags, wait=True, **options):
        """`executor-pool worker`, on a module such as "tests.tools.basic"."""
        process = self.start(*CLI, "worker", tools, *flags, **options)
        return process.wait_for_log(" ready.") if wait else process

    def workers(self, count, tools, *flags, **options):
        started = [self.worker(tools, *flags, wait=False, **options) for _ in range(count)]
        return [process.wait_for_log(" ready.") for process in started]

    def cli(self, *arguments, check=True, input=None, cwd=ROOT):
        command = [*CLI, *map(str, arguments)]
        done = subprocess.run(command, env=self.env, cwd=cwd, input=input, capture_output=True, text=True, timeout=100)
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done

    def client(self, planner="tester", **options):
        return Client(self.url, planner=planner, namespace=self.namespace, **options)

    def sync_client(self, planner="tester"):
        return SyncClient(self.url, planner=planner, namespace=self.namespace)

    def operator(self):
        return Operator(self.url, namespace=self.namespace, database_url=self.env.get("EXECUTOR_POOL_DATABASE_URL"))

    def effects(self, name):
        """What tools wrote with `tests.support.effects.record(name, ...)`, oldest first."""
        path = self.folder / f"{name}.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def release(self, name):
        """Lets the tools go on that wait in `effects.hold(name)`."""
        (self.folder / f"{name}.go").touch()


def _variables(settings):
    return {f"EXECUTOR_POOL_{name.upper()}": str(value) for name, value in settings.items()}
