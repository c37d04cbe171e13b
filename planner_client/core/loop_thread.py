"""An event loop in a thread of its own, for callers that are not async."""

import asyncio
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

T = TypeVar("T")


class LoopThread:
    def __init__(self, name: str, new_loop: Callable[[], asyncio.AbstractEventLoop] = asyncio.new_event_loop) -> None:
        self.loop = new_loop()
        self.thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self.thread.start()

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self.loop)

    def run(self, work: Coroutine[Any, Any, T], timeout: float | None = None) -> T:
        future = self.start(work)
        try:
            return future.result(timeout)
        finally:
            future.cancel()  # the caller was interrupted

    def stop(self, timeout: float | None = None) -> None:
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join(timeout)

    def freeze(self, timeout: float) -> None:
        """Holds the loop between two callbacks for good. A thread that is inside OpenSSL at exit can crash Python."""
        is_frozen = threading.Event()

        def hold() -> None:
            is_frozen.set()
            threading.Event().wait()

        if self.thread.is_alive():  # it is not in a forked child
            self.loop.call_soon_threadsafe(hold)
            is_frozen.wait(timeout)

    def _serve(self) -> None:
        with _own_loop(self.loop), asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.get_loop()  # so that the runner closes it
            while True:
                # asyncio lets these out of the loop from any task or callback. Whoever awaits the task gets them too.
                with suppress(SystemExit, KeyboardInterrupt):
                    return self.loop.run_forever()


@contextmanager
def _own_loop(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Makes `loop` this thread's alone.

    Under gevent a thread is a greenlet, and asyncio would show its loop to all the others. Django, for one, then
    takes the whole app for async code and refuses its queries.
    """
    greenlet: Any = sys.modules.get("greenlet")
    if greenlet is None or greenlet.getcurrent().parent is None:
        asyncio.set_event_loop(loop)
        yield
        return
    tracer = greenlet.gettrace()
    if not isinstance(tracer, _LoopSwitcher):
        greenlet.settrace(tracer := _LoopSwitcher(tracer))
    tracer.loops[greenlet.getcurrent()] = None
    try:
        yield
    finally:
        del tracer.loops[greenlet.getcurrent()]


class _LoopSwitcher:
    """Puts a greenlet's running loop away while any other greenlet runs."""

    def __init__(self, previous: Callable[[str, Any], object] | None) -> None:
        self._previous = previous
        self.loops: dict[object, asyncio.AbstractEventLoop | None] = {}
        self._of_the_app: asyncio.AbstractEventLoop | None = None

    def __call__(self, event: str, greenlets: tuple[object, object]) -> None:
        origin, target = greenlets
        if origin in self.loops:
            self.loops[origin] = asyncio._get_running_loop()
            asyncio._set_running_loop(self._of_the_app)
        if target in self.loops:
            self._of_the_app = asyncio._get_running_loop()
            asyncio._set_running_loop(self.loops[target])
        if self._previous:
            self._previous(event, greenlets)
