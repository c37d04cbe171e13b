"""Run as a script: starts a command, and ends all that it started when the command or the worker ends.

Arguments: a socket's descriptor, the memory limit in bytes, the sandbox's rules or empty text, the
program and its arguments. The socket is told the exit code, or "!" and why the program did not start.

A process of its own, because a worker has threads and so may run no code between fork and exec,
and because a killed worker could not clean up.
"""

import _thread
import importlib
import json
import os
import resource
import signal
import socket
import sys
import time
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36
_CLEAN_UP_SECONDS = 5


def _narrowed(rules: str) -> str:
    """Landlock cannot leave out a part of a folder. So one that has the barred entry gives way to its other entries."""
    given = json.loads(rules)
    if os.path.lexists(given["barred"]):
        given["write"].remove(".")
        given["write"] += set(os.listdir()) - {given["barred"]}
    return json.dumps(given)


def _become(worker: int, memory: int, rules: str, command: list[str], launcher: socket.socket) -> None:
    try:
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        if rules and (handed := importlib.import_module("_confine").confine(rules, hands_over_modes=True)):
            socket.send_fds(launcher, [json.dumps(list(handed[1].items())).encode()], [handed[0]])
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        # Not RLIMIT_AS: Node.js, Go and Java reserve far more address space than they use.
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
        os.execv(command[0], command)
    except (OSError, ValueError) as error:
        os.write(worker, f"!{getattr(error, 'strerror', error)}\n".encode())
    finally:
        os._exit(127)


def _change_modes(child: socket.socket, rules: str) -> None:
    names, listeners, _, _ = socket.recv_fds(child, 1000, 1)
    for listener in listeners:
        try:
            importlib.import_module("_modes").serve(listener, dict(json.loads(names)), json.loads(rules)["write"])
        finally:
            os.close(listener)  # or the program would wait for an answer


def _adopt_orphans() -> None:
    """On Linux, a descendant whose parent ends then becomes our child, even if it has left the process group."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def _kill_children() -> list[int]:
    killed = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        try:
            with open(f"/proc/{pid}/stat", "rb") as facts:
                if int(facts.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    os.kill(pid, signal.SIGKILL)
                    killed.append(pid)
        except (OSError, IndexError):  # it has gone, or has become another user's
            continue
    return killed


def _end_orphans() -> None:
    """Each round's deaths hand us the next generation."""
    os.waitpid(-1, os.WNOHANG)  # raises if there is none, which spares most commands the search
    while killed := _kill_children():
        for pid in killed:
            os.waitpid(pid, 0)


def _follow(worker: int, child: int) -> None:
    with suppress(OSError):
        os.read(worker, 1)
    with suppress(OSError):  # it has just ended by itself
        os.kill(child, signal.SIGKILL)
    time.sleep(_CLEAN_UP_SECONDS)
    os.killpg(0, signal.SIGKILL)


def _main() -> None:
    worker = int(sys.argv[1])
    os.set_inheritable(worker, False)
    _adopt_orphans()
    sys.path.append(os.path.dirname(__file__))
    rules, (ours, theirs) = sys.argv[3] and _narrowed(sys.argv[3]), socket.socketpair()
    if not (child := os.fork()):
        _become(worker, int(sys.argv[2]), rules, sys.argv[4:], theirs)
    try:
        theirs.close()
        _thread.start_new_thread(_change_modes, (ours, rules))
        for sent_to_the_group in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(sent_to_the_group, signal.SIG_IGN)
        _thread.start_new_thread(_follow, (worker, child))
        while (ended := os.wait())[0] != child:
            pass
        with suppress(OSError):  # the worker has died
            os.write(worker, b"%d\n" % os.waitstatus_to_exitcode(ended[1]))
        _end_orphans()
    finally:
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _main()
