"""The process that `executor-pool worker` starts beside itself, for the tools with `isolation="process"`.

The two nodes end together, and whatever started the worker restarts both. The first holds the second's standard input
open, so the second hears of its end however that comes.
"""

import os
import signal
import subprocess
import sys
import threading
from typing import IO, Self

from celery import signals

from .departure import Departure


class SecondNode:
    """`arguments` are those of the `worker` command that runs it. It takes no lock, since a signal may end it."""

    def __init__(self, arguments: list[str], departure: Departure) -> None:
        self._command, self._departure = [sys.executable, "-m", "executor_pool", "worker", *arguments], departure
        self._lifeline: IO[bytes] | None = None
        self._is_leaving = False

    def __enter__(self) -> Self:
        signals.worker_shutting_down.connect(self._leave, weak=False)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._leave()
        if process := self._departure.second_node:
            process.wait()

    @property
    def has_failed(self) -> bool:
        process = self._departure.second_node
        return process is not None and process.returncode not in (0, -signal.SIGTERM)

    def renew(self) -> None:
        """Starts the node. If one runs, that finishes its calls first, and the new one reads the registry again."""
        if self._lifeline:
            self._lifeline.close()
        else:
            self._start()

    def _start(self) -> None:
        process = subprocess.Popen(self._command, stdin=subprocess.PIPE, start_new_session=True, bufsize=0)
        self._departure.second_node, self._lifeline = process, process.stdin
        if self._is_leaving:
            self._leave()
        threading.Thread(target=self._follow, args=(process,), daemon=True).start()

    def _follow(self, process: "subprocess.Popen[bytes]") -> None:
        process.wait()
        if self._lifeline and not self._lifeline.closed:  # it has ended unasked
            os.kill(os.getpid(), signal.SIGTERM)
        elif not self._is_leaving:
            self._start()

    def _leave(self, **_: object) -> None:
        self._is_leaving = True
        if self._lifeline:
            self._lifeline.close()


def follow_first_node() -> None:
    """Has this process, which is a second node, shut down when its standard input is closed."""

    def follow() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=follow, daemon=True).start()
