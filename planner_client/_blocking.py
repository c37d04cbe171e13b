"""Blocking faces for async objects. They hold no logic: each call runs the async method on a portal."""

import functools
import os
import threading
import weakref
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from concurrent.futures import Future
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, cast

from .core.errors import PoolError
from .core.loop_thread import LoopThread

P = ParamSpec("P")
T = TypeVar("T")
Inner = TypeVar("Inner")


class Portal:
    """A loop thread that starts at its first use, so a client may be made before a server forks.

    It ends when the portal is closed, or when nothing refers to the portal any more.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._thread: LoopThread | None = None
        self._pid = 0
        self.closed = False
        self.close_inner: Callable[[], Coroutine[Any, Any, None]] | None = None

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        return self._thread_for(work).run(work)

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return self._thread_for(work).start(work)

    def close(self) -> None:
        with self._lock:
            self.closed = True
        if self._thread is not None:
            self._thread.stop()

    def _thread_for(self, work: Coroutine[Any, Any, Any]) -> LoopThread:
        try:
            return self._usable_thread()
        except PoolError:
            work.close()
            raise

    def _usable_thread(self) -> LoopThread:
        with self._lock:
            if self.closed:
                raise PoolError("The client is closed.")
            if self._thread is None:
                self._thread, self._pid = LoopThread("planner-client"), os.getpid()
                weakref.finalize(self, _wind_down, self._thread, self._pid, self.close_inner).atexit = False
        if self._pid != os.getpid():
            raise PoolError("This client was used before the process forked. Make a new one in the child.")
        if threading.current_thread() is self._thread.thread:
            raise PoolError("A callback cannot make blocking calls on the client that called it.")
        return self._thread


def _wind_down(thread: LoopThread, pid: int, close_inner: Callable[[], Coroutine[Any, Any, None]] | None) -> None:
    """The garbage collector calls this on any thread, so it waits for nothing."""

    async def close() -> None:
        try:
            if close_inner:
                await close_inner()
        finally:
            thread.loop.stop()

    if pid == os.getpid() and not thread.loop.is_closed():
        thread.start(close())


class Blocking(Generic[Inner]):
    def __init__(self, inner: Inner, portal: Portal) -> None:
        self._inner, self._portal = inner, portal
        if isinstance(self, Closing):
            portal.close_inner = cast(Any, inner).close


def inner_and_portal(source: object) -> tuple[object, Portal | None]:
    """The async object behind a blocking face, and the portal that runs it. Anything else has no portal."""
    return (source._inner, source._portal) if isinstance(source, Blocking) else (source, None)


class Closing:
    """For the face that owns the portal, which closes with it."""

    _inner: Any
    _portal: Portal

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connections, and ends the thread that served them. Actions already submitted go on."""
        if not self._portal.closed:
            self._portal.run(self._inner.close())
            self._portal.close()


def blocking(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method)
    def call(self: Blocking[Any], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._portal.run(method(self._inner, *args, **kwargs))

    return call


def iterating(method: Callable[Concatenate[Any, P], AsyncGenerator[T]]) -> Callable[Concatenate[Any, P], Generator[T]]:
    @functools.wraps(method)
    def iterate(self: Blocking[Any], /, *args: P.args, **kwargs: P.kwargs) -> Generator[T]:
        items = method(self._inner, *args, **kwargs)

        async def step() -> list[T]:
            async for item in items:
                return [item]
            return []

        async def close() -> None:
            await items.aclose()

        try:
            while found := self._portal.run(step()):
                yield found[0]
        except GeneratorExit:
            if not self._portal.closed:
                self._portal.run(close())
            raise

    return iterate
