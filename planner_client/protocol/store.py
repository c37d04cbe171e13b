"""The way to Redis: scripts and commands that ride out an outage, and fail in plain words."""

import asyncio
import math
import ssl
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from pydantic_core import to_json
from redis import exceptions as redis_errors
from redis.asyncio.connection import AbstractConnection
from tenacity import AsyncRetrying, retry_if_exception, stop_after_delay, wait_random_exponential

from .address import SOCKET_TIMEOUT, Address
from .errors import PoolError, PoolFull, RedisUnavailable
from .scripts import Script, read_reply

T = TypeVar("T")

FOREVER = math.inf
_MOST_CONNECTIONS = 8
_PASSING_REPLIES = ("BUSY ", "MISCONF ", "NOREPLICAS ", "UNBLOCKED ", "MASTERDOWN ", "READONLY ")


def will_pass(error: BaseException | None) -> bool:
    if isinstance(error, redis_errors.AuthenticationError):
        return False
    if isinstance(error, redis_errors.ReadOnlyError | redis_errors.MasterDownError):
        return True
    if isinstance(error, redis_errors.ResponseError):
        return str(error).startswith(_PASSING_REPLIES)
    return isinstance(error, redis_errors.ConnectionError | redis_errors.TimeoutError | OSError)


class Store:
    """Belongs to one event loop. Everything sent through it must be safe to send twice.

    `patience` is how long an outage is ridden out. It applies once Redis has answered, so that a
    wrong URL fails at once, unless it is `FOREVER`.
    """

    def __init__(self, address: Address, *, patience: float = 30, timeout: float = SOCKET_TIMEOUT) -> None:
        self.address = address
        self.redis = address.connect()
        self._prefix = address.prefix
        self._patience, self._timeout = patience, timeout
        self.has_answered = False
        self.breaks = 0
        """How often the way to Redis broke. Afterwards it may lead to another master, with other data."""
        self._room = asyncio.Semaphore(_MOST_CONNECTIONS)
        self._idle: list[tuple[AbstractConnection, int]] = []
        """Each with the number of breaks at which it was opened."""

    def key(self, name: str) -> str:
        return self._prefix + name

    async def run(self, script: Script, request: object, *, patience: float | None = None) -> Any:
        payload = to_json(request)

        async def send() -> Any:
            try:
                return await self._execute("EVALSHA", script.sha, 0, self._prefix, payload)
            except redis_errors.NoScriptError:
                return await self._execute("EVAL", script.source, 0, self._prefix, payload)

        return read_reply(await self._persist(send, patience))

    async def command(self, *words: Any, patience: float | None = None) -> Any:
        """One Redis command, with its reply as the wire gives it: bytes, numbers and lists."""
        return await self._persist(lambda: self._execute(*words), patience)

    async def hash(self, name: str) -> dict[str, bytes]:
        flat = await self.command("HGETALL", self.key(name))
        return {field.decode(): value for field, value in zip(flat[::2], flat[1::2], strict=True)}

    async def close(self) -> None:
        await self.redis.aclose(close_connection_pool=True)
        if manager := getattr(self.redis.connection_pool, "sentinel_manager", None):
            await asyncio.gather(*(sentinel.aclose() for sentinel in manager.sentinels))

    async def _execute(self, *words: Any) -> Any:
        async with self._room:
            connection, opened_at = self._idle.pop() if self._idle else (self._new_connection(), -1)
            try:
                # Connections break together, and finding that out one by one could outlast a lease.
                if opened_at == self.breaks and connection.is_connected:
                    try:
                        return await self._exchange(connection, words)
                    except (redis_errors.ConnectionError, redis_errors.ReadOnlyError):
                        # Closed while it lay idle, or led to a former master: a new one may do at once.
                        self.breaks = max(self.breaks, opened_at + 1)
                opened_at = self.breaks
                await self._reopen(connection)
                return await self._exchange(connection, words)
            except TimeoutError:
                self.breaks = max(self.breaks, opened_at + 1)
                raise redis_errors.TimeoutError(f"it did not answer within {self._timeout:g} s") from None
            finally:
                self._idle.append((connection, opened_at))

    def _new_connection(self) -> AbstractConnection:
        """Never released, so closing the pool closes it."""
        return self.redis.connection_pool.get_available_connection()  # type: ignore[no-untyped-call,no-any-return]

    async def _reopen(self, connection: AbstractConnection) -> None:
        await connection.disconnect(nowait=True)
        async with asyncio.timeout(self._timeout + self.address.seconds_to_find):
            await connection.connect()  # type: ignore[no-untyped-call]

    async def _exchange(self, connection: AbstractConnection, words: tuple[Any, ...]) -> Any:
        """If it is cut short, redis-py closes the connection, so no reply is left for the next command."""
        async with asyncio.timeout(self._timeout):
            await connection.send_command(*words)
            return await connection.read_response()

    async def _persist(self, send: Callable[[], Awaitable[T]], patience: float | None) -> T:
        try:
            try:
                reply = await send()
            except Exception as error:
                if patience is None:
                    patience = self._patience if self.has_answered or self._patience == FOREVER else 0
                if not (patience and will_pass(error)):
                    raise
                async for attempt in AsyncRetrying(
                    retry=retry_if_exception(will_pass),
                    wait=wait_random_exponential(multiplier=0.02, max=0.25),
                    stop=stop_after_delay(patience),
                    reraise=True,
                ):
                    with attempt:
                        reply = await send()
        except (redis_errors.RedisError, OSError) as error:
            raise self._explain(error) from error
        self.has_answered = True
        return reply

    def _explain(self, error: Exception) -> PoolError:
        where = self.address.shown
        if isinstance(error, redis_errors.AuthenticationError | redis_errors.NoPermissionError):
            return RedisUnavailable(f"Redis at {where} refused access: {error} Check the URL's user and password.")
        if isinstance(error.__context__, ssl.SSLCertVerificationError):
            return RedisUnavailable(
                f"The certificate of Redis at {where} is not trusted: {error.__context__.verify_message}. "
                "Use the host name that it bears, and name its authority with ?ssl_ca_certs=FILE in the URL."
            )
        if will_pass(error):
            return RedisUnavailable(
                f"Redis at {where} is out of reach: {str(error).rstrip('.')}. Start it, or set EXECUTOR_POOL_REDIS_URL."
            )
        if isinstance(error, redis_errors.OutOfMemoryError):
            return PoolFull(f"Redis at {where} is out of memory. Let the backlog drain, or raise its maxmemory.")
        if str(error).startswith("FORMAT "):
            return PoolError(f"At {where}, {str(error).removeprefix('FORMAT ')}. Run the same release everywhere.")
        return PoolError(f"Redis at {where} answered: {error}")
