"""The engine of one process, on its own loop thread."""

import asyncio
import logging
import sys
import threading
import time
from concurrent.futures import Future

from planner_client.core.loop_thread import LoopThread
from planner_client.redis.store import FOREVER

from ..ledger.connection import connect
from ..ledger.work import Membership, WorkLedger
from .engine import Engine, Hooks
from .threads import HelperThreads

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop

_log = logging.getLogger(__name__)

_BLOCKED_SECONDS = 1.0
_CLOSE_SECONDS = 3.0
_SPARE_THREADS = 32  # beyond one for each slot


class Runtime:
    """Making one enters the registry's lifespan, and raises what that raises."""

    def __init__(self, member: Membership, slots: int, hooks: Hooks) -> None:
        self.thread = LoopThread("tools", new_event_loop)
        self._closing = asyncio.Event()
        self._pinged_at: float | None = None
        self._named = False
        opened: Future[Engine] = Future()
        self._serving = self.thread.start(self._serve(member, slots, hooks, opened))
        self.engine = opened.result()

    async def _serve(self, member: Membership, slots: int, hooks: Hooks, opened: "Future[Engine]") -> None:
        """One task enters and leaves the lifespan, as task groups inside it require."""
        hooks.prepare_thread()
        self.thread.loop.set_default_executor(HelperThreads(slots + _SPARE_THREADS, "helper", hooks.prepare_thread))
        store = connect(member.settings.address, patience=FOREVER)
        engine = Engine(WorkLedger(store, member), member, slots, hooks)
        try:
            async with engine.open():
                opened.set_result(engine)
                await self._closing.wait()
        except BaseException as error:  # also `sys.exit`, and the cancel by which a task group ends its host
            if opened.done():
                _log.exception("The lifespan failed.")
            else:
                opened.set_exception(error if isinstance(error, Exception) else RuntimeError(repr(error)))
        finally:
            if not (self._closing.is_set() or opened.exception()):
                _log.critical("The lifespan has ended, so this worker can run no more tools and leaves.")
                hooks.on_broken()
            await store.close()

    def check_pulse(self) -> None:
        """Names an async tool that keeps the loop from running anything else."""
        if self._pinged_at is None and self.engine.attempts:
            self._pinged_at = time.monotonic()
            self.thread.loop.call_soon_threadsafe(self._pong)
        elif self._pinged_at and time.monotonic() - self._pinged_at > _BLOCKED_SECONDS and not self._named:
            task, self._named = asyncio.current_task(self.thread.loop), True
            _log.warning(
                "%s blocks the event loop, and with it every other call on this worker. Leases are safe. "
                "Make the tool a plain `def`, or give it isolation='process'.",
                task.get_name() if task else "A callback",
            )

    def _pong(self) -> None:
        self._pinged_at, self._named = None, False

    def close(self) -> None:
        self.thread.loop.call_soon_threadsafe(self._closing.set)
        closed = threading.Event()
        self._serving.add_done_callback(lambda _: closed.set())
        if not closed.wait(_CLOSE_SECONDS):
            _log.warning("The lifespan did not end within %g s.", _CLOSE_SECONDS)
