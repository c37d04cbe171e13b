"""A real PostgreSQL for tests, on a free loopback port and stopped by process id."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

from executor_pool.local.servers import free_port

from .processes import wait_for

_SETTINGS = ("listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off", "shared_buffers=32MB")


def _programs():
    """The folder that holds initdb and postgres: Debian's newest, which is not on PATH, or PATH's."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = debian[-1] if debian else shutil.which("initdb")
    assert initdb, "These tests need a PostgreSQL server: install one, or put its initdb on PATH."
    return Path(initdb).resolve().parent


class PostgresServer:
    """`with PostgresServer() as server:`. `start` after `stop` or `kill` brings it back on the same port and files.

    `url` names the database `postgres`, as the superuser `postgres`, who needs no password.
    """

    def __init__(self, port=None, settings=()):
        self._settings = (*_SETTINGS, *settings)
        self.port, self._programs, self._popen = port or free_port(), _programs(), None
        self.url = self._url("postgres")
        # PostgreSQL refuses to run as root, and no other user can enter root's pytest folders.
        self._folder = Path(tempfile.mkdtemp(prefix="test-postgres-"))
        self._options = {"cwd": self._folder, "stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
        if os.geteuid() == 0:
            user = pwd.getpwnam("nobody")
            os.chown(self._folder, user.pw_uid, user.pw_gid)
            self._options.update(user=user.pw_uid, group=user.pw_gid, extra_groups=[])
        try:
            flags = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
            made = subprocess.run([self._programs / "initdb", *flags, "data"], stdout=subprocess.PIPE, **self._options)
            assert made.returncode == 0, made.stdout.decode()
            self.start()
        except BaseException:
            self.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()

    @property
    def log(self):
        return (self._folder / "log").read_text(errors="replace")

    @property
    def pid(self):
        return self._popen.pid

    @property
    def alive(self):
        return self._popen is not None and self._popen.poll() is None

    def start(self):
        settings = [f"--{setting}" for setting in (*self._settings, f"port={self.port}")]
        with (self._folder / "log").open("ab") as log:
            command = [self._programs / "postgres", "-D", "data", *settings]
            self._popen = subprocess.Popen(command, stdout=log, **self._options)
        wait_for(lambda: not self.alive or self._answers())
        assert self.alive, self.log

    def stop(self):
        """A fast shutdown: open connections are cut, and the files are left clean."""
        self._end(signal.SIGINT)

    def kill(self):
        """An immediate shutdown: the next start recovers as after a crash."""
        self._end(signal.SIGQUIT)

    def close(self):
        self.kill()
        shutil.rmtree(self._folder)

    def database(self):
        """Makes an empty database, and returns its postgresql:// URL."""
        name = f"t{uuid.uuid4().hex[:10]}"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, database):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def _answers(self):
        try:
            psycopg.connect(self.url, connect_timeout=5).close()
        except psycopg.OperationalError:
            return False
        return True

    def _end(self, number):
        if self.alive:
            self._popen.send_signal(number)
            self._popen.wait(60)
