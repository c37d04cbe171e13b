"""`isolation="process"`: slots that are the children of Celery's prefork pool, one call in each.

The parent renews the leases, so a tool that never lets go of the GIL keeps its own.
"""

import faulthandler
import logging
import mmap
import os
import queue
import resource
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from celery import signals
from celery.utils.log import current_process_index

from planner_client.files import blobs

from ..internals.celery import allow_multiprocessing
from ..ledger.work import Membership, Upkeep
from ..tools.tool import KILL_MARGIN
from .attempt import Attempt
from .engine import Hooks
from .process_group import ProcessGroup
from .runtime import Runtime
from .slots import Slots

_log = logging.getLogger(__name__)

# How the parent asks a child to stop its call. Celery leaves both signals alone.
_STOP_SIGNALS = {"cancelled": signal.SIGUSR2, "shutdown": signal.SIGURG}
_UNACCEPTED_SECONDS = 10  # Celery drops such a task without a word when it reconnects
_MOST_CHILDREN, _LEASE_LENGTH = 4096, 16


class _MainThread(Executor):
    """Runs a child's sync tools on its main thread, the only one that may handle signals."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        running: Future[Any] = Future()
        self._jobs.put((running, partial(function, *args, **kwargs)))
        return running

    def serve_until(self, work: Future[Any]) -> None:
        work.add_done_callback(lambda _: self._jobs.put(None))
        while job := self._jobs.get():
            self._run(*job)
        work.result()

    @staticmethod
    def _run(running: Future[Any], call: Callable[[], Any]) -> None:
        # Celery's handler would raise SystemExit in the tool, and in any process that the tool forks.
        on_term, on_alarm = signal.signal(signal.SIGTERM, signal.SIG_DFL), signal.getsignal(signal.SIGALRM)
        try:
            try:
                value = call()
            finally:
                signal.alarm(0)  # or it would go off in another call
                signal.signal(signal.SIGALRM, on_alarm)
                signal.signal(signal.SIGTERM, on_term)
        except BaseException as error:
            running.set_exception(error)
        else:
            running.set_result(value)


class ProcessSlots(Slots):
    def __init__(self, member: Membership, count: int, hooks: Hooks) -> None:
        super().__init__(member, count, hooks)
        # Held around a signal, so that a child cannot be given its next call in between.
        self._lock = threading.Lock()
        self._kill_at: dict[str, float] = {}
        self._dead: set[str] = set()
        self._child: Runtime | None = None
        self._lifespan_failed = mmap.mmap(-1, 1)  # shared with the children
        self._writes = mmap.mmap(-1, _MOST_CHILDREN * _LEASE_LENGTH)
        """Each child leaves here the lease of its latest write."""

    def open(self) -> None:
        blobs.expect_forks()
        signals.worker_process_init.connect(self._open_child, weak=False)
        signals.worker_process_shutdown.connect(self._close_child, weak=False)

    def has_room(self) -> bool:
        return len(self.tasks) < self.count

    def running(self) -> int:
        return len(self.tasks)

    def accepted(self, request: Any) -> None:
        """It may have been given up while a child was still entering the lifespan, and now needs its lease."""
        with self._lock:
            self.tasks[request.id] = request

    def ended(self, lease: str, *, failed: bool) -> None:
        with self._lock:
            self._kill_at.pop(lease, None)
            if self.tasks.pop(lease, None) and failed:
                self._dead.add(lease)
        self._hooks.on_room()
        self._hooks.on_due(0)  # only the child heard when the next timer falls due

    def leases(self) -> tuple[list[str], list[str]]:
        for lease, request in list(self.tasks.items()):
            if time.monotonic() >= self._kill_at.get(lease, float("inf")):
                self._signal(lease, signal.SIGKILL)
            # Celery takes up to 15 s to notice a dead child.
            if not self._signal(lease, 0):
                self.ended(lease, failed=True)
            with self._lock:
                if not request.worker_pid and time.monotonic() - request.received_at > _UNACCEPTED_SECONDS:
                    self.tasks.pop(lease, None)
        return list(self.tasks), list(self._dead)

    def after_upkeep(self, upkeep: Upkeep, abandoned: list[str]) -> None:
        self._dead.difference_update(abandoned)
        if self._lifespan_failed[0]:
            self.break_down()
        for lease in upkeep.stops.values():
            self._stop(lease, "cancelled")

    def running_writes(self) -> int:
        """A child that outlasts its timeout is killed, so all count."""
        return sum(map(self._is_write, list(self.tasks)))

    def hand_back(self) -> None:
        for lease in list(self.tasks):
            if not self._is_write(lease):
                self._stop(lease, "shutdown")

    def abandon(self) -> None:
        for lease in list(self.tasks):
            self._stop(lease, "shutdown")

    def close(self) -> None:
        pass

    def _is_write(self, lease: str) -> bool:
        return self._writes.find(lease.encode(), 0) >= 0

    def _stop(self, lease: str, why: str) -> None:
        if lease in self.tasks and lease not in self._kill_at:
            self._kill_at[lease] = time.monotonic() + KILL_MARGIN
            self._signal(lease, _STOP_SIGNALS[why])

    def _signal(self, lease: str, number: int) -> bool:
        """False if the task's process is gone."""
        with self._lock:
            request = self.tasks.get(lease)
            try:
                if request and request.worker_pid:
                    os.kill(request.worker_pid, number)
            except ProcessLookupError:
                return False
        return True

    # What follows runs in a child.

    def _open_child(self, **_: object) -> None:
        hooks = Hooks(on_broken=self._tell_parent, prepare_thread=self._hooks.prepare_thread, guard=self._confine)
        allow_multiprocessing()
        self._main_thread = _MainThread()
        try:
            ProcessGroup()  # for what the lifespan starts, which lasts as long as this process
            self._child = Runtime(self._member, 1, hooks)
            self._calls_group = ProcessGroup()
        except Exception:
            _log.exception("The lifespan failed, so this worker cannot start.")
            self._tell_parent()

    def _tell_parent(self) -> None:
        self._lifespan_failed[0] = 1

    def work(self, lease: str) -> None:
        if (child := self._child) is None or self._lifespan_failed[0]:
            return
        for why, number in _STOP_SIGNALS.items():  # only now, since Celery resets signals after `_open_child`
            signal.signal(number, partial(_stop_call, child, why))
        self._hooks.prepare_thread()
        self._main_thread.serve_until(child.thread.start(child.engine.work(lease)))

    @contextmanager
    def _confine(self, attempt: Attempt) -> Iterator[None]:
        options, attempt.executor = attempt.tool.options, self._main_thread
        if attempt.is_write:
            place = current_process_index(base=0) * _LEASE_LENGTH
            self._writes[place : place + _LEASE_LENGTH] = attempt.claim.lease.encode()
        before = resource.getrlimit(resource.RLIMIT_DATA)
        # A watchdog in C: it needs no GIL, and logs where the tool was stuck.
        faulthandler.dump_traceback_later(options.timeout + KILL_MARGIN, exit=True, file=sys.__stderr__ or 2)
        try:
            if options.max_memory_mb and sys.platform == "linux":
                in_use = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
                resource.setrlimit(resource.RLIMIT_DATA, (in_use + options.max_memory_mb * 2**20, before[1]))
            with self._hooks.guard(attempt):
                yield
        finally:
            resource.setrlimit(resource.RLIMIT_DATA, before)
            faulthandler.cancel_dump_traceback_later()
            if attempt.ctx.should_stop:
                self._calls_group = self._calls_group.renew()

    def _close_child(self, **_: object) -> None:
        if self._child is not None:
            self._child.close()


def _stop_call(child: Runtime, why: str, *_: object) -> None:
    child.engine.loop.call_soon_threadsafe(child.engine.stop_all, why)
