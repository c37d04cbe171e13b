"""One open connection to Redis, which carries one command at a time.

redis-py opens it: the address, TLS, the login and Sentinel are its work. Its own way to send and read would take close
to half of a planner's CPU, so from then on hiredis talks to the socket directly.
"""

import asyncio
from typing import Any

import hiredis
from redis import exceptions as redis_errors
from redis.asyncio.connection import AbstractConnection, DefaultParser

_CLOSED = "Connection closed by server."
_INCOMPLETE = False  # what hiredis gives until it has a whole reply; no reply in RESP2 is a boolean


class Line(asyncio.Protocol):
    """Takes over a connection that has just been opened. Each reply is due within `timeout` seconds."""

    def __init__(self, connection: AbstractConnection, timeout: float) -> None:
        assert connection._writer  # redis-py has no public way to its transport
        self._transport, self._loop = connection._writer.transport, asyncio.get_running_loop()
        if self._transport.is_closing():
            raise redis_errors.ConnectionError(_CLOSED)
        self._opener = self._transport.get_protocol()
        self._transport.set_protocol(self)
        self._parser = hiredis.Reader(redis_errors.InvalidResponse, DefaultParser.parse_error)
        self._reply: asyncio.Future[Any] | None = None
        self._timeout, self._deadline = timeout, 0.0
        self._timer: asyncio.TimerHandle | None = None
        self.is_cut = False
        """It was closed from this side, which says nothing about Redis."""

    async def ask(self, words: tuple[Any, ...], extra: float = 0) -> Any:
        """Raises an error reply as redis-py's exception for it, and `TimeoutError` if there is no reply in time.

        `extra` seconds are added to the timeout. If it is cut short, the line closes, so no reply is left for the next
        command, and no blocking command takes what nobody would read.
        """
        if self._transport.is_closing():
            raise redis_errors.ConnectionError(_CLOSED)
        self._transport.write(hiredis.pack_command(words))
        self._reply, self._deadline = self._loop.create_future(), self._loop.time() + self._timeout + extra
        if self._timer is None:
            self._timer = self._loop.call_later(self._timeout, self._check_deadline)
        try:
            reply = await self._reply
        except BaseException:
            self._cut()
            raise
        finally:
            self._reply = None
        if isinstance(reply, redis_errors.RedisError):
            raise reply
        return reply

    def data_received(self, data: bytes) -> None:
        self._parser.feed(data)
        try:
            reply = self._parser.gets()
        except redis_errors.InvalidResponse as error:
            return self._break(error)
        if reply is _INCOMPLETE:
            return
        if self._reply is None or self._reply.done():  # nobody asked, so later replies could not be matched
            self._cut()
        else:
            self._reply.set_result(reply)

    def connection_lost(self, error: Exception | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._break(redis_errors.ConnectionError(str(error or _CLOSED)))
        self._opener.connection_lost(None)  # redis-py's `disconnect` waits for that

    def _check_deadline(self) -> None:
        """One timer serves all the commands, since one for each would cost more than packing and parsing do."""
        self._timer, left = None, self._deadline - self._loop.time()
        if left <= 0:
            self._break(TimeoutError())
        elif self._reply:
            self._timer = self._loop.call_later(min(left, self._timeout), self._check_deadline)

    def _break(self, error: Exception) -> None:
        """Ends the command under way, if there is one, which then closes the line."""
        if self._reply and not self._reply.done():
            self._reply.set_exception(error)

    def _cut(self) -> None:
        self.is_cut = True
        if not self._transport.is_closing():
            self._transport.abort()
