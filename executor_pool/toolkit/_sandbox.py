"""What a confined program may reach. `_confine.py` enforces it."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from glob import glob
from pathlib import Path

from planner_client.core.errors import ConfigError

Paths = str | Path | Iterable[str | Path]

CONFINE = [sys.executable, "-I", "-S", str(Path(__file__).with_name("_confine.py"))]

# Not all of /usr, /etc or /proc, which hold applications, their settings and the worker's command line.
_PROGRAMS = [f"{top}/{name}" for top in ("", "/usr", "/usr/local") for name in ("bin", "sbin", "lib*")]
_THEIR_DATA = [f"{top}/{name}" for top in ("/usr", "/usr/local") for name in ("share", "include")]
_SETTINGS = "ld.so.* localtime timezone locale.alias passwd group nsswitch.conf mime.types magic fonts terminfo "
_SETTINGS += "os-release python3* perl java* ImageMagick* ssl/openssl.cnf crypto-policies"
_NETWORK_SETTINGS = "resolv.conf hosts host.conf gai.conf services protocols ssl/certs ssl/cert.pem pki/ca-trust"
_MACHINE = ["/dev/random", "/dev/urandom", "/proc/cpuinfo", "/proc/meminfo", "/sys/devices/system/cpu"]
_SINKS = ["/dev/null", "/dev/zero", "/dev/full"]


class Sandbox:
    """Lets `programs` run, with the system's own. Raises `ConfigError` if this machine cannot confine them."""

    def __init__(self, programs: Iterable[str], read: Paths, network: bool) -> None:
        if not isinstance(network, bool):
            raise ConfigError(
                f"network must be True or False, not {network!r}. It cannot be given for some hosts only."
            )
        given = [
            os.path.abspath(os.path.expanduser(path)) for path in ([read] if isinstance(read, str | Path) else read)
        ]
        if missing := [path for path in given if not os.path.exists(path)]:
            raise ConfigError(f"read names {missing[0]!r}, which does not exist.")
        if obstacle := _obstacle():
            raise ConfigError(
                f"Programs cannot be confined on this machine: {obstacle}. That needs Linux 5.13 or later, with "
                "Landlock and libseccomp. To let them reach all that the worker can, pass sandbox=False."
            )
        settings = [f"/etc/{name}" for name in f"{_SETTINGS} {_NETWORK_SETTINGS * network}".split()]
        system = [path for pattern in (*_PROGRAMS, *_THEIR_DATA, *settings, *_MACHINE) for path in glob(pattern)]
        own = [str(path) for program in programs for path in _installation(Path(program))]
        self._read, self._network = list(dict.fromkeys([*system, "/proc/self", *own, *given])), network

    def rules(self, *writable: str | Path, barred: str = "") -> str:
        """`barred` names an entry of the working folder that the launcher is to keep out of reach."""
        write = [*_SINKS, *map(str, writable)]
        return json.dumps({"read": self._read, "write": write, "barred": barred, "network": self._network})


def sandbox_if(sandbox: bool, programs: Iterable[str], read: Paths, network: bool | None) -> Sandbox | None:
    """The sandbox that a tool's options ask for."""
    if not isinstance(sandbox, bool):
        raise ConfigError(f"sandbox must be True or False, not {sandbox!r}.")
    if not sandbox and (read or network is not None):
        raise ConfigError("read and network say what a sandbox allows, so they need sandbox=True.")
    return Sandbox(programs, read, False if network is None else network) if sandbox else None


@cache
def _obstacle() -> str | None:
    """Why a process cannot confine itself here, found by trying."""
    if sys.platform != "linux":
        return "it does not run Linux"
    rules = json.dumps({"read": ["/"], "write": [], "network": False})
    tried = subprocess.run([*CONFINE, rules], capture_output=True, text=True, check=False)
    return (tried.stderr.strip() or f"a trial ended with code {tried.returncode}") if tried.returncode else None


def _installation(program: Path, is_interpreter: bool = False) -> Iterator[Path]:
    """The program, and its interpreter or else the libraries beside its `bin`, as in a virtual environment."""
    yield program
    if not os.access(program, os.R_OK):
        return
    with program.open("rb") as file:
        first_line = file.readline(256)
    if not first_line.startswith(b"#!"):
        for folder in (program.parent, program.resolve().parent):
            if folder.name == "bin":
                yield from (folder.with_name(name) for name in ("lib", "lib64", "libexec", "pyvenv.cfg"))
    elif not is_interpreter:
        for interpreter in filter(None, map(shutil.which, os.fsdecode(first_line[2:]).split()[:2])):
            yield from _installation(Path(interpreter), is_interpreter=True)
