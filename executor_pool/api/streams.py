"""A response of server-sent events. It ends in time, when the server leaves, or when its token is revoked.

It is not sse-starlette's, which can neither end a stream at a deadline while a send is stalled nor check the token
before each write, so that it would replace only the keep-alive and the watch for a disconnect.
"""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from typing import Any, TypeVar

import anyio
from fastapi import Request, Response
from fastapi.sse import KEEPALIVE_COMMENT, format_sse_event
from starlette.types import Receive, Scope, Send

from planner_client import PoolError
from planner_client.core.codec import dumps

from .callers import access_of
from .gate import IS_STILL_VALID
from .problems import problem_of

T = TypeVar("T")

_QUIET_SECONDS = 15  # proxies close a connection on which nothing is sent for longer
_FAREWELL_SECONDS = 5
_HEADERS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-store"), (b"x-accel-buffering", b"no")]


class EventStream(Response):
    """`parts` gives an item's event name, id and data. Those `at_hand` are sent however short `seconds` is."""

    media_type = "text/event-stream"

    def __init__(
        self,
        request: Request,
        at_hand: Sequence[T],
        later: AsyncGenerator[T],
        parts: Callable[[T], tuple[str, str, object]],
        seconds: float,
        status_code: int = 200,  # FastAPI reads the default for the description
    ) -> None:
        super().__init__(status_code=status_code)
        self._waits, self._later, self._parts, self._seconds = access_of(request).waits, later, parts, seconds
        self._opening = format_sse_event(retry=1000) + b"".join(map(self._written, at_hand))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(data: bytes, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": data, "more_body": more})

        async def write_if_allowed(data: bytes) -> None:
            if scope[IS_STILL_VALID]():
                await write(data)
            else:
                stream.cancel()

        async def keep_alive() -> None:
            while True:
                await anyio.sleep(_QUIET_SECONDS)
                await write_if_allowed(KEEPALIVE_COMMENT)

        async def watch_caller() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            stream.cancel()

        last = b""
        async with aclosing(self._later):
            await send({"type": "http.response.start", "status": self.status_code, "headers": _HEADERS})
            await write(self._opening)
            self._opening = b""  # a long chat's is large, and the stream may now be idle for minutes
            with self._waits.open(self._seconds) as stream:
                async with anyio.create_task_group() as beside:
                    beside.start_soon(keep_alive)
                    beside.start_soon(watch_caller)
                    try:
                        async for item in self._later:
                            await write_if_allowed(self._written(item))
                    except PoolError as error:
                        last = format_sse_event(event="problem", data_str=bytes(problem_of(error).body).decode())
                    stream.cancel()
        with anyio.move_on_after(_FAREWELL_SECONDS):  # a caller that reads nothing must not hold its place
            await write(last, more=False)

    def _written(self, item: Any) -> bytes:
        name, cursor, data = self._parts(item)
        return format_sse_event(event=name, id=cursor, data_str=dumps(data))
