"""The masters of a cluster that do not hold the pool now. Its slot may have been on any of them, or may come to it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from redis.asyncio.connection import AbstractConnection

from planner_client.core.errors import PoolError
from planner_client.redis import cluster
from planner_client.redis.address import Address
from planner_client.redis.store import Store

T = TypeVar("T")


class _OtherMaster(Store):
    """Takes only commands without keys."""

    def __init__(self, address: Address, node: cluster.Node) -> None:
        super().__init__(address, patience=0)
        self._node = node

    async def _find_node(self) -> cluster.Node:
        return self._node

    def _send(self, connection: AbstractConnection, words: tuple[Any, ...]) -> Awaitable[Any]:
        return self._exchange(connection, words)


async def on_other_masters(store: Store, work: Callable[[Store], Awaitable[T]]) -> dict[cluster.Node, T | PoolError]:
    """What `work` returns or raises on each of them; nothing on a single Redis. The store must have reached Redis."""

    async def on(node: cluster.Node) -> T | PoolError:
        other = _OtherMaster(store.address, node)
        try:
            return await work(other)
        except PoolError as error:
            return error
        finally:
            await other.close()

    if not store.address.is_cluster:
        return {}
    nodes, _ = await cluster.list_others(store.address, store.command)
    return dict(zip(nodes, await asyncio.gather(*map(on, nodes)), strict=True))
