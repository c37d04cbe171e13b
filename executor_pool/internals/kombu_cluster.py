"""Has kombu's Redis transport follow a pool's slot, if its Redis turns out to be a cluster.

It works as kombu's Sentinel transport does. Each connection asks where the master is, and a node that does not serve
the slot counts as a broken connection, from which Celery recovers. All of kombu's keys get the pool's hash tag.
"""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import kombu
from kombu.connection import ConnectionPool
from kombu.transport import redis as transport
from redis.backoff import NoBackoff
from redis.exceptions import ResponseError
from redis.retry import Retry

from planner_client.core.errors import PoolError
from planner_client.redis import cluster
from planner_client.redis.address import Address
from planner_client.redis.store import Store

from .check import require

T = TypeVar("T")

PARTS = {
    "kombu.connection:ConnectionPool": "new",
    "kombu.transport.redis:Channel": "_connparams _in_listen _in_poll _q_for_pri maybe_refresh_binding_expiry",
    "kombu.transport.redis:Transport": "_deliver _callbacks",
    "redis.connection:Connection": "_connect",
}

_single_servers: set[Address] = set()


def check() -> None:
    require("kombu", PARTS)


def connection_class(address: Address) -> Any:
    """A `kombu.Connection` for the pool at this address. As a transport option, Celery would show the password."""
    if address.sentinels():
        return kombu.Connection

    class Pool(ConnectionPool):  # type: ignore[misc]
        def new(self) -> Any:
            """kombu makes these of a class of its own."""
            connection = super().new()
            connection.create_transport = partial(_Transport, address, client=connection)
            return connection

    class Connection(kombu.Connection):  # type: ignore[misc]
        def create_transport(self) -> Any:
            return _Transport(address, client=self)

        def Pool(self, limit: int | None = None, **options: Any) -> Any:
            return Pool(self, limit, **options)

    return Connection


class _Transport(transport.Transport):  # type: ignore[misc]
    def __init__(self, address: Address, **options: Any) -> None:
        super().__init__(**options)
        self.address = address

    def Channel(self, connection: Any) -> Any:
        return (_ClusterChannel if _is_cluster(self.address) else transport.Channel)(connection)

    def _deliver(self, message: Any, queue: str) -> None:
        """Puts back the namespace that `_ClusterChannel._q_for_pri` took off."""
        whole = f"{self.address.namespace}:{queue}"
        super()._deliver(message, whole if whole in self._callbacks else queue)


class _ClusterChannel(transport.Channel):  # type: ignore[misc]
    def __init__(self, connection: _Transport) -> None:
        self._address = connection.address.on_cluster()
        self.global_keyprefix = self._address.prefix
        super().__init__(connection)

    def _q_for_pri(self, queue: str, pri: int) -> Any:
        """A queue's name starts with the namespace, which is in the hash tag already."""
        return super()._q_for_pri(queue.removeprefix(f"{self._address.namespace}:"), pri)

    def _connparams(self, asynchronous: bool = False) -> dict[str, Any]:
        options: dict[str, Any] = super()._connparams(asynchronous)
        bases = (_FollowsSlot, options["connection_class"])
        options["connection_class"] = type("Connection", bases, {"address": self._address})
        if not asynchronous:  # one that lay idle while the slot moved tries the new master at once
            options["retry"] = Retry(NoBackoff(), 1)
        return options

    def maybe_refresh_binding_expiry(self) -> None:
        """kombu calls it before it polls. A subscription is never redirected, so here it follows the slot."""
        for connection in (self._in_listen, None if self._in_poll else self.client.connection):
            if connection and connection.is_left_behind():
                connection.disconnect()
        super().maybe_refresh_binding_expiry()


class _FollowsSlot:
    """Mixed into a class of redis-py's connections."""

    address: Address
    disconnect: Any

    def is_left_behind(self) -> bool:
        return (self.host, self.port) != cluster.last_master(self.address)

    def _connect(self) -> Any:
        self.host: str
        self.port: int
        self.host, self.port = _finish(cluster.find_master(self.address))
        return super()._connect()  # type: ignore[misc]

    def send_command(self, *words: Any, **options: Any) -> None:
        """PUBLISH is never redirected either, and it counts only the listeners on its own node."""
        if words[0] == "PUBLISH" and self.is_left_behind():
            self.disconnect()
        super().send_command(*words, **options)  # type: ignore[misc]

    def read_response(self, *args: Any, **options: Any) -> Any:
        try:
            return super().read_response(*args, **options)  # type: ignore[misc]
        except ResponseError as error:
            if not (cluster.refusal(error) or str(error).startswith("UNBLOCKED ")):
                raise
            self.disconnect()
            raise cluster.Unserved(f"The master of the pool's slot is changing: {error}") from None


def _is_cluster(address: Address) -> bool:
    async def ask() -> bool:
        store = Store(address, patience=0)
        try:
            await store.command("PING")
        except PoolError as error:
            raise ConnectionError(str(error)) from None
        finally:
            await store.close()
        return store.address.is_cluster

    if address not in _single_servers and not cluster.last_master(address) and not _finish(ask()):
        _single_servers.add(address)
    return address not in _single_servers


def _finish(work: Coroutine[Any, Any, T]) -> T:
    with ThreadPoolExecutor(1) as thread:  # this thread may be running a loop
        return thread.submit(asyncio.run, work).result()
