"""The way to Redis: operations and commands that ride out an outage, and fail in plain words."""

import asyncio
import logging
import math
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

from pydantic_core import to_json
from redis import exceptions as redis_errors
from redis.asyncio.connection import AbstractConnection

from ..core import PROTOCOL
from ..core.errors import ConfigError, PoolError, PoolFull, RedisUnavailable
from ..core.wire import read_reply
from . import cluster
from .address import SOCKET_TIMEOUT, Address
from .line import Line
from .retrying import retry_for

T = TypeVar("T")

FOREVER = math.inf
_MOST_CONNECTIONS = 8
_PROTOCOL = b"%d" % PROTOCOL
_PASSING_REPLIES = ("BUSY ", "MISCONF ", "NOREPLICAS ", "UNBLOCKED ", "MASTERDOWN ", "READONLY ", "OLDFORMAT ")
_SHORTEST_WAIT, _LONGEST_WAIT = 1.0, 16.0  # for replicas
_TRUSTED_IDLE = 4.0  # any longer, and all the time in which a replaced master turns callers away could be missed

_log = logging.getLogger("planner_client")


class NoLedger(RedisUnavailable):
    """No pool has started in this namespace."""


class OlderLedger(RedisUnavailable):
    """The ledger's functions are those of a release that does not know this one's requests."""


class Key(str):
    """A key or a pattern of keys, by its name on a single Redis. A `Store` renames it if it finds a cluster."""

    __slots__ = ()


def will_pass(error: BaseException | None) -> bool:
    if isinstance(error, redis_errors.AuthenticationError | PoolError):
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
        self._pool = address.connect().connection_pool
        self._prefix = f"{address.namespace}:"
        self.patience, self._timeout = patience, timeout
        self.has_answered = False
        self.expects_ledger = False
        """A ledger was seen here. If it is gone, Redis has lost its data, and the workers will put it back."""
        self.wait_is_refused = False
        self._function, self._replica_wait, self._is_checked = address.function, _SHORTEST_WAIT, False
        self._has_sentinels, self._called_at = bool(address.sentinels()), 0.0
        self.breaks = 0
        """How often the way to Redis broke. Afterwards it may lead to another master, with other data."""
        self._precautions, self._server = 0, ""
        """The breaks that only came of lying idle, and the server that was last connected to."""
        self._room = asyncio.Semaphore(_MOST_CONNECTIONS)
        self._connections: list[AbstractConnection] = []
        self._lines: dict[AbstractConnection, Line] = {}
        self._idle: list[tuple[AbstractConnection, int]] = []
        """Each with the number of breaks at which it was opened."""

    def key(self, name: str) -> str:
        """It must reach `command` as it is, and not as part of a longer text."""
        return Key(self._prefix + name)

    def name_of(self, key: bytes) -> str:
        """The opposite of `key`, for a key in a reply."""
        return key.decode().removeprefix(self.address.prefix)

    async def run(self, operation: str, request: object, *texts: str, patience: float | None = None) -> Any:
        """Calls one of the ledger's operations. `texts` go beside the request's JSON: see entry.lua."""
        words = (b"0", operation.encode(), _PROTOCOL, to_json(request), *texts)
        return read_reply(await self._persist(lambda: self._call(words), patience))

    async def _call(self, words: tuple[Any, ...]) -> Any:
        before, self._called_at = self._called_at, time.monotonic()
        if self._has_sentinels and before and self._called_at - before > _TRUSTED_IDLE:
            self.breaks, self._precautions = self.breaks + 1, self._precautions + 1
        try:
            try:
                reply = await self._execute("FCALL", self._function, *words)
            except redis_errors.OutOfMemoryError:  # what was accepted must still be able to end
                reply = await self._execute("FCALL", f"{self._function}_full", *words)
        except redis_errors.ResponseError as error:
            if not str(error).startswith("Function not found"):
                raise
            await self._find_ledger()
            return await self._execute("FCALL", self._function, *words)
        self.expects_ledger = True
        return reply

    async def _find_ledger(self) -> None:
        """Called when the ledger's functions are missing. A planner can only wait for them."""
        self.has_answered = True
        if await self._execute("EXISTS", self.key("meta")):
            raise redis_errors.ResponseError("OLDFORMAT the ledger is of an earlier release, or has lost its functions")
        if self.expects_ledger:
            raise redis_errors.BusyLoadingError("it has lost its data, and no worker has started since")
        raise NoLedger(f"No worker has started in the namespace {self.address.namespace} yet. Start one first.")

    async def command(self, *words: Any, patience: float | None = None) -> Any:
        """One Redis command, with its reply as the wire gives it: bytes, numbers and lists."""
        return await self._persist(lambda: self._execute(*words), patience)

    async def hash(self, name: str) -> dict[str, bytes]:
        flat = await self.command("HGETALL", self.key(name))
        return {field.decode(): value for field, value in zip(flat[::2], flat[1::2], strict=True)}

    async def scan(self, command: str, *words: Any, count: int, match: str = "*") -> AsyncIterator[list[bytes]]:
        """The pages of SCAN, or of HSCAN, SSCAN or ZSCAN with their key. An item may come twice.

        Each Redis process has an order of its own, so the walk begins again if it may have come to another.
        """
        cursor, walked_on = b"", None
        while cursor != b"0":
            is_first = not cursor
            cursor, page = await self.command(command, *words, cursor or 0, "MATCH", match, "COUNT", count)
            before, walked_on = walked_on, (self._server, self.breaks - self._precautions)
            if not is_first and before != walked_on:
                cursor = b""
            elif page:
                yield page

    async def close(self) -> None:
        await asyncio.gather(*(connection.disconnect() for connection in self._connections))
        if manager := getattr(self._pool, "sentinel_manager", None):
            await asyncio.gather(*(sentinel.connection_pool.disconnect() for sentinel in manager.sentinels))

    async def _execute(self, *words: Any) -> Any:
        async with self._room:
            connection, opened_at = self._idle.pop() if self._idle else (self._new_connection(), -1)
            try:
                # Connections break together, and finding that out one by one could outlast a lease.
                if opened_at == self.breaks and self._is_ready(connection):
                    try:
                        return await self._send(connection, words)
                    except (redis_errors.ConnectionError, redis_errors.ReadOnlyError):
                        # Closed while it lay idle, or led to a former master: a new one may do at once.
                        self.breaks = max(self.breaks, opened_at + 1)
                opened_at = self.breaks
                await self._reopen(connection)
                return await self._send(connection, words)
            except TimeoutError:
                self.breaks = max(self.breaks, opened_at + 1)
                raise redis_errors.TimeoutError(f"it did not answer within {self._timeout:g} s") from None
            finally:
                self._idle.append((connection, opened_at))

    def _is_ready(self, connection: AbstractConnection) -> bool:
        line = self._lines.get(connection)
        return bool(self._is_checked and connection.is_connected and line and not line.is_cut)

    def _new_connection(self) -> AbstractConnection:
        """The pool only makes it. Its ways of lending one differ from redis-py 5.0 on."""
        self._connections.append(self._pool.make_connection())  # type: ignore[no-untyped-call]
        return self._connections[-1]

    async def _reopen(self, connection: AbstractConnection) -> None:
        if cluster.last_master(self.address):  # the URL's own node may be gone
            self.address = self.address.on_cluster()
        if not self.address.is_cluster:
            await self._connect(connection)
            await self._check_server(connection)
        if self.address.is_cluster:
            await connection.disconnect(nowait=True)
            try:
                connection.host, connection.port = await self._find_node()  # type: ignore[attr-defined]
            except cluster.Moving:
                self.has_answered = True  # the URL is right, so even a first request waits
                raise
            await self._connect(connection)
        self._is_checked, self._server = True, f"{connection.host}:{connection.port}"  # type: ignore[attr-defined]

    async def _find_node(self) -> cluster.Node:
        return await cluster.find_master(self.address)

    async def _connect(self, connection: AbstractConnection) -> None:
        self._lines.pop(connection, None)
        await connection.disconnect(nowait=True)
        async with asyncio.timeout(self._timeout + self.address.seconds_to_find):
            try:
                await connection.connect()  # type: ignore[no-untyped-call]
            except redis_errors.ResponseError as error:
                if "cluster mode" in str(error):  # it has refused SELECT
                    cluster.check_database(self.address)
                raise
        self._lines[connection] = Line(connection, self._timeout)

    async def _check_server(self, connection: AbstractConnection) -> None:
        """Goes by what the server can do, since Redis, Valkey and hosted services number their versions differently."""
        if self._is_checked:
            return
        try:
            await self._exchange(connection, ("FCALL", "executor_pool_probe", 0))
        except redis_errors.ResponseError as error:
            if "unknown command" in str(error).lower():
                raise ConfigError(
                    f"Redis at {self.address.shown} has no functions. The pool needs Redis 7 or later, or Valkey."
                ) from None
        if b"cluster" in await self._exchange(connection, ("HELLO", 2)):
            cluster.check_database(self.address)
            self.address = self.address.on_cluster()

    def _send(self, connection: AbstractConnection, words: tuple[Any, ...]) -> Awaitable[Any]:
        return (self._exchange_in_slot if self.address.is_cluster else self._exchange)(connection, words)

    async def _exchange_in_slot(self, connection: AbstractConnection, words: tuple[Any, ...]) -> Any:
        """Succeeds only on the master that has the pool's whole slot, or the very keys that the command names."""
        prefix, start = self.address.prefix, len(self._prefix)
        absent, has_keys = f"{prefix}absent", words[0] not in ("SCAN", "KEYS") and Key in map(type, words)
        try:
            if words[0] == "FCALL":
                return await self._exchange(connection, (*words[:2], 1, absent, *words[3:]))
            words = tuple(prefix + word[start:] if type(word) is Key else word for word in words)
            if has_keys:
                return await self._exchange(connection, words)
            await self._exchange(connection, ("EXISTS", absent))  # any node would answer, and of its own affairs
            reply = await self._exchange(connection, words)
            await self._exchange(connection, ("EXISTS", absent))
            return reply
        except redis_errors.ResponseError as error:
            if not cluster.refusal(error):
                raise
            await connection.disconnect(nowait=True)
            raise cluster.Unserved(f"the master of the pool's slot is changing ({error})") from None

    async def _exchange(self, connection: AbstractConnection, words: tuple[Any, ...], extra: float = 0) -> Any:
        reply = await self._lines[connection].ask(words, extra)
        if words[0] == "FCALL" and isinstance(reply, list) and isinstance(reply[0], int):
            await self._wait_for_replicas(connection, reply[0])
            return reply[1]
        return reply

    async def _wait_for_replicas(self, connection: AbstractConnection, needed: int) -> None:
        """WAIT covers the writes of its own connection. If it runs out, the operation is sent again, and
        the ledger says anew how many replicas there are to wait for.
        """
        seconds, began = self._replica_wait, time.monotonic()
        try:
            reached = await self._exchange(connection, ("WAIT", needed, round(seconds * 1000)), seconds)
        except redis_errors.ResponseError as error:
            if will_pass(error):
                raise
            if not self.wait_is_refused:
                _log.warning("Redis refuses WAIT, so a failover may lose calls or repeat writes: %s", error)
            self.wait_is_refused = True
            return
        self.wait_is_refused = False
        self._replica_wait = min(_LONGEST_WAIT, max(_SHORTEST_WAIT, 2 * (time.monotonic() - began)))
        if reached < needed:
            raise redis_errors.ResponseError(f"NOREPLICAS {reached} of {needed} replicas confirmed the change in time")

    async def _persist(self, send: Callable[[], Awaitable[T]], patience: float | None) -> T:
        try:
            try:
                reply = await send()
            except Exception as error:
                if patience is None:
                    patience = self.patience if self.has_answered or self.patience == FOREVER else 0
                if not (patience and will_pass(error)):
                    raise
                reply = await retry_for(patience, send, will_pass, longest_pause=0.25)
        except PoolError:
            raise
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
        kind, _, said = str(error).partition(" ")
        if kind == "OLDFORMAT":
            return RedisUnavailable(
                f"At {where}, {said}. Stop the old workers, then start a new one or run `executor-pool migrate`."
            )
        if kind == "NOREPLICAS":
            return RedisUnavailable(f"Redis at {where} lacks replicas: {said.rstrip('.')}. Check the replication.")
        if kind == "BUSY" and said.endswith("the audit"):
            return RedisUnavailable(
                f"At {where}, {said}. Start `executor-pool recorder`, or see `executor-pool doctor`."
            )
        if isinstance(error, cluster.Unserved):
            return RedisUnavailable(f"At {where}, {error}.")
        if isinstance(error, redis_errors.ReadOnlyError):
            return RedisUnavailable(f"Redis at {where} takes no writes for now: {str(error).rstrip('.')}.")
        if will_pass(error):
            return RedisUnavailable(
                f"Redis at {where} is out of reach: {str(error).rstrip('.')}. Start it, or set EXECUTOR_POOL_REDIS_URL."
            )
        if isinstance(error, redis_errors.OutOfMemoryError):
            return PoolFull(f"Redis at {where} is out of memory. Let the backlog drain, or raise its maxmemory.")
        if kind == "FORMAT":
            return PoolError(f"At {where}, {said}. Run a release that knows this format.")
        if kind == "RELEASE":
            return OlderLedger(f"At {where}, {said}. With no worker up, run `executor-pool migrate`.")
        return PoolError(f"Redis at {where} answered: {error}")
