"""The end of an MCP connection, which the SDK tells only to calls in flight."""

from collections.abc import Callable
from typing import Any, Self


class Watched:
    """A transport's read stream that calls `on_end` when the peer has gone, before the SDK learns of it."""

    def __init__(self, stream: Any, on_end: Callable[[], object]) -> None:
        self._stream, self._on_end = stream, on_end

    @property
    def last_context(self) -> Any:
        return getattr(self._stream, "last_context", None)

    async def receive(self) -> Any:
        return await self._stream.receive()

    async def aclose(self) -> None:
        await self._stream.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        try:
            return await anext(self._stream)
        except Exception:
            self._on_end()
            raise

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()
