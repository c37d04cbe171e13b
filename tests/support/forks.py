"""Real Python processes without the second or two of imports: forks of a parent that has done them."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from executor_pool import cli

_COMMANDS = [f"executor_pool.cli.{name}" for name in cli._MODULES]

# Workers have a parent of their own, so that they hold no library that a worker in production lacks.
_FOR_WORKERS = """
    executor_pool.worker.app executor_pool.worker.node jsonschema_rs uvloop
    celery.apps.worker celery.app.amqp celery.app.control celery.app.events celery.app.log celery.backends.base
    celery.concurrency.thread celery.events.state celery.worker.autoscale celery.worker.components
    celery.worker.consumer celery.worker.consumer.delayed_delivery celery.worker.strategy
    billiard.pool kombu.transport.redis
"""
_FOR_SERVERS = """
    executor_pool.api.app executor_pool.mcp_server.transports executor_pool.monitor.server
    executor_pool.audit.reader executor_pool.audit.writer executor_pool.operations.recorder
    alembic.command jsonschema_rs kombu.transport.redis psycopg sqlalchemy.dialects.sqlite uvicorn uvloop
"""
_SERVERS = ("api", "flower", "mcp", "recorder", "uvicorn", "_server")
_PATCHING = {"celery", "gunicorn"}  # they may patch the standard library, which must come before other imports
_READ_AT_START = ("PYTHON", "PYDANTIC_", "LANG", "LC_", "TZ", "COLUMNS", "CELERY_", "FLOWER_", "OTEL_")


class Forks:
    """Starts its parents when they are first needed."""

    def __init__(self, env):
        self._env, self._parents, self._lock = env, {}, threading.Lock()

    def can_run(self, command, env):
        """A variable that Python or a library reads at its start would come too late for a fork."""
        is_python = command[0] == sys.executable and command[1] in ("-m", "-c") and command[2] not in _PATCHING
        changed = {name for name, _ in self._env.items() ^ env.items()}
        return is_python and not any(name.startswith(_READ_AT_START) for name in changed)

    def start(self, command, env, cwd, streams):
        """`streams` are the files for its standard input, output and error. It has a session of its own."""
        ours, theirs = socket.socketpair()
        with theirs, self._lock:
            is_server = any(word.endswith(_SERVERS) for word in command[2:4])
            _, requests = self._parent(_FOR_SERVERS if is_server else _FOR_WORKERS)
            socket.send_fds(requests, [b"."], [file.fileno() for file in (theirs, *streams)])
        ours.sendall(json.dumps([command[1:], env, str(cwd)]).encode() + b"\n")
        return Fork(command, ours)

    def close(self):
        for parent, requests in self._parents.values():
            requests.close()
            parent.wait()

    def _parent(self, modules):
        if modules not in self._parents:
            ours, theirs = socket.socketpair()
            command = [sys.executable, "-P", Path(__file__).with_name("fork_server.py"), *_COMMANDS, *modules.split()]
            with theirs:
                streams = {"stdin": theirs, "stdout": subprocess.DEVNULL}
                parent = subprocess.Popen(command, env=self._env, start_new_session=True, **streams)
            self._parents[modules] = parent, ours
        return self._parents[modules]


class Fork:
    """As much of `subprocess.Popen` as tests use."""

    def __init__(self, command, line):
        self.args, self.returncode = command, None
        self._stops, self._ended = threading.Semaphore(0), threading.Event()
        with line:
            news = line.makefile("rb")
        pid = news.readline()
        assert pid, "The fork server has ended: see its standard error."
        self.pid = int(pid)
        threading.Thread(target=self._follow, args=[news], daemon=True).start()

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        if not self._ended.wait(timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def wait_until_stopped(self):
        self._stops.acquire()

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def _follow(self, news):
        with news:
            while os.WIFSTOPPED(status := int(news.readline())):
                self._stops.release()
        self.returncode = os.waitstatus_to_exitcode(status)
        self._ended.set()
