"""Batching without a timer: what arrives while one request is in flight goes in the next."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from pydantic_core import PydanticSerializationError

from .errors import ConfigError, PoolError, RedisUnavailable

Item = TypeVar("Item")
Reply = TypeVar("Reply")

# Together these keep any one operation to a few milliseconds.
MOST_ITEMS = 64
_MOST_BYTES = 1 << 20


class Batcher(Generic[Item, Reply]):
    """Sends items in order. `send` returns one reply for each item."""

    def __init__(self, send: Callable[[list[Item]], Awaitable[Sequence[Reply]]]) -> None:
        self._send = send
        self._queue: deque[tuple[Item, int, asyncio.Future[Reply]]] = deque()
        self._sender: asyncio.Task[None] | None = None

    def add(self, item: Item, size: int = 0) -> asyncio.Future[Reply]:
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Reply] = loop.create_future()
        self._queue.append((item, size, future))
        if self._sender is None:
            self._sender = loop.create_task(self._drain())
        return future

    async def close(self) -> None:
        if self._sender is not None:
            self._sender.cancel()
            await asyncio.wait([self._sender])
        self._fail(len(self._queue), PoolError("The client was closed."))

    async def _drain(self) -> None:
        singly = 0
        try:
            while self._queue:
                items, singly = self._next_batch(1 if singly else MOST_ITEMS), max(0, singly - 1)
                try:
                    replies = await self._send(items)
                except RedisUnavailable as error:  # those behind have waited just as long
                    self._fail(len(self._queue), error)
                except PydanticSerializationError as error:  # one item is not JSON, and nothing has been sent
                    if len(items) > 1:
                        singly = len(items)
                    else:
                        self._fail(1, ConfigError(f"The request cannot be written as JSON: {error}"))
                except Exception as error:
                    self._fail(len(items), error)
                else:
                    for reply in replies:
                        future = self._queue.popleft()[2]
                        if not future.done():
                            future.set_result(reply)
        finally:
            self._sender = None

    def _next_batch(self, most: int) -> list[Item]:
        items, total = [], 0
        for item, size, _ in self._queue:
            items.append(item)
            total += size
            if len(items) == most or total >= _MOST_BYTES:
                break
        return items

    def _fail(self, count: int, error: Exception) -> None:
        for _ in range(count):
            future = self._queue.popleft()[2]
            if not future.done():
                future.set_exception(error)
