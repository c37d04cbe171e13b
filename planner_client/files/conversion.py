"""Has `converter.py` read a picture or a document, within a bound of time and memory."""

import atexit
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from ..core.files import File
from . import converter

MOST_SECONDS = 10.0
"""Of the processor's time, for one file."""
MOST_MEMORY = 1 << 30

_MOST_IDLE = 2
_SMALL_JOB_SECONDS = 1  # a process that has worked for longer may hold much memory, and is not kept


class NotConverted(Exception):
    """The message completes "It is not shown, because ..."."""


class ConversionCutShort(NotConverted):
    """The file is not to blame, so another try may succeed."""


class _Process:
    def __init__(self) -> None:
        self._parent = os.getpid()
        self._child = subprocess.Popen(
            [sys.executable, "-P", converter.__file__, str(MOST_MEMORY)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,  # Ctrl-C is for the parent, whose end also ends this
        )

    def is_usable(self) -> bool:
        return self._parent == os.getpid() and self._child.poll() is None

    def ask(self, request: dict[str, Any], file: File) -> tuple[dict[str, Any], list[bytes]]:
        requests, replies = self._child.stdin, self._child.stdout
        assert requests and replies
        with suppress(BrokenPipeError), file.open() as source:
            requests.write(json.dumps({**request, "size": file.size}).encode() + b"\n")
            while piece := source.read(1 << 20):
                requests.write(piece)
            requests.flush()
        if (line := replies.readline()).endswith(b"\n"):
            reply = json.loads(line)
            parts = [replies.read(size) for size in reply.get("sizes", [])]
            if list(map(len, parts)) == reply.get("sizes", []):
                return reply, parts
        raise self._why_it_ended()

    def _why_it_ended(self) -> NotConverted:
        code = self._child.wait()
        if -code == getattr(signal, "SIGPROF", None):
            return NotConverted(f"reading it takes more than {MOST_SECONDS:g} s")
        if -code in (signal.SIGABRT, signal.SIGSEGV):
            return NotConverted(f"reading it takes more than {MOST_MEMORY >> 20:,} MiB of memory, or it is damaged")
        return ConversionCutShort("the process that was reading it was stopped")

    def end(self) -> None:
        if self._parent == os.getpid():
            with suppress(BrokenPipeError), self._child:
                self._child.kill()


_idle: list[_Process] = []
_idle_lock = threading.Lock()


def convert(job: str, file: File, **options: Any) -> converter.Made:
    """Runs the function `job` of `converter.py`. It blocks, and raises `NotConverted`."""
    process, began = _idle_or_new(), time.monotonic()
    try:
        reply, parts = process.ask({"job": job, "options": options, "seconds": MOST_SECONDS}, file)
    except BaseException:
        process.end()
        raise
    with _idle_lock:
        if is_kept := len(_idle) < _MOST_IDLE and time.monotonic() - began < _SMALL_JOB_SECONDS:
            _idle.append(process)
    if not is_kept:
        process.end()
    if "refused" in reply:
        raise NotConverted(reply["refused"])
    return reply["facts"], parts


def _idle_or_new() -> _Process:
    with _idle_lock:
        while _idle:
            if (process := _idle.pop()).is_usable():
                return process
            process.end()
    try:
        return _Process()
    except OSError as error:
        raise ConversionCutShort(f"no process could be started to read it: {error.strerror}") from None


@atexit.register
def _end_idle() -> None:
    while _idle:
        _idle.pop().end()
