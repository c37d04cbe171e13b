"""Runs the compose file's services from the built image, with bubblewrap in the place of a Docker engine.

Commands, environments and addresses are used as `docker compose config` prints them. All services share the network
that `.ci/image` makes, which has only loopback, and each service's name leads there.
"""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

from tests.support.processes import Process, wait_for

from .seccomp import write_filter


class Image:
    """The files and settings of the image that `.ci/image` has built and mounted."""

    def __init__(self):
        self.root = Path(os.environ["IMAGE_ROOT"])
        described = subprocess.check_output(["buildah", "inspect", os.environ["IMAGE_CONTAINER"]])
        config = json.loads(described)["OCIv1"]["config"]
        self.user, self.group = config["User"].split(":")
        self.folder = config["WorkingDir"]
        self.environment = dict(setting.split("=", 1) for setting in config["Env"])


class Project:
    """What a compose project's containers share: the image, the volumes and the host names."""

    def __init__(self, services, folder):
        self.services, self.folder, self.image, self.containers = services, folder, Image(), {}
        self.hosts, self.filter = folder / "hosts", folder / "filter"
        self.hosts.write_text(f"127.0.0.1 localhost {' '.join(services)}\n")
        with self.filter.open("wb") as file:
            write_filter(file)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        for name, container in self.containers.items():
            container.process.kill()
            print(name, container.process.log[-2000:])  # pytest shows it if the check failed

    def __getitem__(self, name):
        return self.containers[name]

    def up(self, *names, **changes):
        """Starts containers, such as worker-2, and waits until they are healthy. `changes` replace their service's."""
        for name in names:
            self.containers[name] = Container(self, name, self.services[name.partition("-")[0]] | changes)
        for name in names:
            self[name].wait_healthy()

    def source_of(self, volume):
        """The folder to mount. As in Docker, a new volume starts as a copy of the image's folder, with its owner."""
        if volume["type"] == "bind":
            return volume["source"]
        folder = self.folder / f"volume-{volume['source']}"
        if not folder.exists():
            subprocess.run(["cp", "-a", f"{self.image.root}{volume['target']}", folder], check=True)
        return folder


class Container:
    def __init__(self, project, name, service):
        self._project, self._name, self._service = project, name, service
        given = {variable: value for variable, value in service["environment"].items() if value is not None}
        self.environment = {**project.image.environment, "HOSTNAME": name, "HOME": self._home(), **given}
        init = ["/sbin/docker-init", "--"] if service.get("init") else []
        command = [*self._bubblewrap(), *self._as_user(), *init, *service["command"]]
        with_filter = ["sh", "-c", 'exec "$@" 3<"$0"', project.filter]
        self.process = Process([*with_filter, *command], project.folder / f"{name}.log")
        children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children")
        self.pid = int(wait_for(children.read_text))  # of the container's first process
        wait_for(lambda: Path(f"/proc/{self.pid}").stat().st_gid == int(project.image.group))

    def exec(self, *command, timeout=60):
        """As `docker compose exec`."""
        enter = ["nsenter", f"--target={self.pid}", "--mount", "--uts", "--ipc", "--pid", "--root", "--wd"]
        return subprocess.run([*enter, *self._as_user(), *command], capture_output=True, text=True, timeout=timeout)

    def wait_healthy(self):
        if check := self._service.get("healthcheck"):
            wait_for(lambda: not self.process.alive or self.exec(*check["test"][1:]).returncode == 0, timeout=180)
        assert self.process.alive, self.process.log

    def stop(self):
        """As `docker compose stop`. Returns the exit code."""
        os.kill(self.pid, signal.SIGTERM)
        return self.process.popen.wait(60)

    def _home(self):
        users = [line.split(":") for line in (self._project.image.root / "etc/passwd").read_text().splitlines()]
        return next(user[5] for user in users if user[2] == self._project.image.user)

    def _bubblewrap(self):
        project, service = self._project, self._service
        words = ["bwrap", "--unshare-pid", "--as-pid-1", "--unshare-ipc", "--unshare-uts", "--hostname", self._name]
        words += ["--bind", project.image.root, "/", "--proc", "/proc", "--dev", "/dev"]
        words += ["--perms", "1777", "--tmpfs", "/dev/shm", "--ro-bind", project.hosts, "/etc/hosts"]
        words += ["--ro-bind", shutil.which("tini-static"), "/usr/sbin/docker-init"]
        for target in service.get("tmpfs", ()):
            words += ["--bind", self._new_tmpfs(target), target]
        for volume in service.get("volumes", ()):
            words += ["--ro-bind" if volume.get("read_only") else "--bind", project.source_of(volume), volume["target"]]
        if service.get("read_only"):
            words += ["--remount-ro", "/"]
        return [*words, "--chdir", project.image.folder, "--seccomp", "3", "--"]

    def _new_tmpfs(self, target):
        """With Docker's options, under which no program in it can run."""
        folder = self._project.folder / f"{self._name}{target.replace('/', '-')}"
        subprocess.run(["mount", "--mkdir", "-t", "tmpfs", "-o", "noexec,nosuid,nodev", "tmpfs", folder], check=True)
        return folder

    def _as_user(self):
        """The start of a command that goes on as the image's user, with the container's environment alone."""
        image = self._project.image
        words = ["/usr/bin/setpriv", f"--reuid={image.user}", f"--regid={image.group}", "--clear-groups"]
        if "ALL" in self._service.get("cap_drop", ()):
            words += ["--bounding-set=-all", "--inh-caps=-all"]
        if "no-new-privileges:true" in self._service.get("security_opt", ()):
            words += ["--no-new-privs"]
        return [*words, "/usr/bin/env", "-i", *(f"{name}={value}" for name, value in self.environment.items())]
