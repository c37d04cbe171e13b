"""Run as a script: leads a command's process group, and ends it when the command or the worker ends.

Arguments: a socket's descriptor, the memory limit in bytes, the program and its arguments. The
socket is told the exit code, or "!" and why the program did not start.

A process of its own, because a worker has threads and so may run no code between fork and exec,
and because a killed worker could not clean up.
"""

import _thread
import os
import resource
import signal
import sys


def _become(worker: int, memory: int, command: list[str]) -> None:
    try:
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        # Not RLIMIT_AS: Node.js, Go and Java reserve far more address space than they use.
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
        os.execv(command[0], command)
    except (OSError, ValueError) as error:
        os.write(worker, f"!{getattr(error, 'strerror', error)}\n".encode())
    finally:
        os._exit(127)


def _follow(worker: int) -> None:
    try:
        os.read(worker, 1)
    finally:
        os.killpg(0, signal.SIGKILL)


def _main() -> None:
    worker = int(sys.argv[1])
    os.set_inheritable(worker, False)
    if not (child := os.fork()):
        _become(worker, int(sys.argv[2]), sys.argv[3:])
    try:
        for sent_to_the_group in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(sent_to_the_group, signal.SIG_IGN)
        _thread.start_new_thread(_follow, (worker,))
        os.write(worker, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    finally:
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _main()
