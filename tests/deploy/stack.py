"""Runs what `docker compose config` prints as local processes.

Each service gets its own command, environment and health check. Only the mounted folders and addresses are changed,
the latter to free loopback ports, and each process is given a host name as its container would be.
The images are not used: tests/image does that.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import psycopg

from executor_pool.local.servers import free_port
from tests.support.docs import examples
from tests.support.processes import ROOT, Process, wait_for

APP = ROOT / "deploy" / "app"
_OWN_HOST_NAME = "import os, socket\nsocket.gethostname = lambda: os.environ['HOSTNAME']\n"


def make_passwords(folder):
    """With the manual's own command."""
    subprocess.run(["sh", "-ec", examples("docs/deploy.md", "sh")[0]], cwd=folder, check=True)
    return folder / ".env"


def compose_config(env_file, *flags):
    program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    command = [*program, "--env-file", env_file, *flags, "config", "--format", "json"]
    env = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)


def compose_services(env_file, *flags):
    done = compose_config(env_file, *flags)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def make_database(postgres, wanted):
    """Makes the user and the database that PostgreSQL's image would, given the environment `wanted`."""
    with psycopg.connect(postgres.url, autocommit=True) as database:
        database.execute(f"CREATE USER {wanted['POSTGRES_USER']} PASSWORD '{wanted['POSTGRES_PASSWORD']}'")
        database.execute(f"CREATE DATABASE {wanted['POSTGRES_DB']} OWNER {wanted['POSTGRES_USER']}")


class Stack:
    def __init__(self, services, folder, postgres, env_file):
        """`postgres` is a server that stands in for its image."""
        self.services, self._folder, self.containers = services, folder, {}
        self._ports = {"6379": free_port(), "5555": free_port(), "8000": free_port(), "5432": postgres.port}
        files, mount = services["api"]["volumes"]
        self.tokens_folder = env_file.parent / Path(mount["source"]).relative_to(ROOT)
        self._tokens_mount = mount["target"]
        self._files_mount = files["target"]
        (folder / "sitecustomize.py").write_text(_OWN_HOST_NAME)
        make_database(postgres, services["postgres"]["environment"])

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        for name, process in self.containers.items():
            process.kill()
            print(name, process.log[-2000:])  # pytest shows it if the test failed

    def local(self, text):
        text = re.sub(r"(?<=@)(redis|postgres)(?=:)|^0\.0\.0\.0$", "127.0.0.1", text)
        text = text.replace(self._tokens_mount, str(self.tokens_folder))
        text = text.replace(self._files_mount, str(self._folder / "files"))
        return re.sub(r"\b(6379|5555|8000|5432)\b", lambda port: str(self._ports[port[0]]), text)

    def environment(self, name):
        """`name` is a container's, such as worker-2."""
        own = self._service(name)["environment"]
        return {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": f"{self._folder}{os.pathsep}{ROOT}",
            "HOSTNAME": name,
            **{variable: self.local(value) for variable, value in own.items() if value is not None},
        }

    def start(self, *names):
        for name in names:
            command = [self.local(word) for word in self._service(name)["command"]]
            if name == "redis":
                command += ["--bind", "127.0.0.1", "--port", self._ports["6379"], "--dir", self._folder]
            self.containers[name] = Process(command, self._folder / f"{name}.log", self.environment(name), APP)

    def exec(self, name, *command):
        """As `docker compose exec`."""
        words = [self.local(word) for word in command]
        return subprocess.run(words, env=self.environment(name), cwd=APP, capture_output=True, text=True, timeout=60)

    def is_healthy(self, name):
        kind, *command = self._service(name)["healthcheck"]["test"]
        assert kind == "CMD"
        return self.exec(name, *command).returncode == 0

    def wait_healthy(self, *names):
        for name in names:
            wait_for(lambda name=name: self.is_healthy(name))

    def _service(self, name):
        return self.services[name.partition("-")[0]]
