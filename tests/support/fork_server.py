"""Imports the modules that its arguments name, and then forks a Python for each request: see `forks.py`.

A request is one byte on standard input, a Unix socket, with four descriptors: a line to the asker, and the standard
streams. The asker sends its arguments, environment and folder over the line as JSON. It gets back the process id,
and then each status that `waitpid` gives.
"""

import gc
import json
import os
import runpy
import socket
import sys
import threading
from contextlib import suppress
from importlib import import_module
from types import ModuleType


def serve():
    """Returns only in a new process, with that process's arguments."""
    with socket.socket(fileno=os.dup(0)) as requests:
        while descriptors := socket.recv_fds(requests, 1, 4)[1]:
            if not os.fork():
                break
            for descriptor in descriptors:
                os.close(descriptor)
            _reap()
        else:
            _reap()
            os._exit(0)
    return _fork_and_watch(*descriptors)


def _reap():
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _fork_and_watch(line, *streams):
    if not (pid := os.fork()):
        return _settle(line, streams)
    try:
        for stream in streams:
            os.close(stream)
        while True:
            _, status = os.waitpid(pid, os.WUNTRACED)
            os.write(line, b"%d\n" % status)
            if not os.WIFSTOPPED(status):
                break
    finally:
        os._exit(0)


def _settle(line, streams):
    os.setsid()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.write(line, b"%d\n" % os.getpid())
    with open(line, "rb") as file:
        arguments, env, cwd = json.loads(file.readline())
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    return arguments


def run(flag, program, *arguments):
    """Does what `python -m` or `python -c` does."""
    sys.argv = [flag, *arguments]
    sys.path.insert(0, os.getcwd() if flag == "-m" else "")
    if flag == "-m":
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        sys.modules["__main__"] = main = ModuleType("__main__")
        exec(program, vars(main))


if __name__ == "__main__":
    gc.disable()
    for name in sys.argv[1:]:
        import_module(name)
    assert threading.active_count() == 1, "A module started a thread, which a fork would lack."
    gc.freeze()
    gc.enable()
    run(*serve())
