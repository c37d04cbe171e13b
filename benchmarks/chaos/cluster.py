"""A run's Redis as a cluster of three shards. The pool's slot moves between two of them, which have a replica each."""

import asyncio
import random
import re
from pathlib import Path

from executor_pool.local.servers import free_port
from tests.support.cluster import ClusterAdmin, node_options, slot_of

from .faults import RECOVERY_SECONDS
from .link import Link
from .node import Node
from .servers import NEVER_MS, SOON_MS, Servers, ask, program, until

_SLOT, _HOUR = slot_of("chaos"), 3600
# The keys that a pool gets back in full from its actions' records, so that it must keep every promise without them.
_GIVEN_BACK = re.compile(r"key:|remembered|index:|lanes?:|tenants:|turns:|ready|arrivals|parked|line:|leases|followers")


class ClusterServers(Servers):
    """Nodes 0 and 1 are one shard, and 2 and 3 another. Node 4 only votes."""

    prefix = "{chaos}:"

    def __init__(self, folder: Path, env: dict[str, str]) -> None:
        super().__init__(folder, env)
        self._ports += [free_port() for _ in range(3)]
        self._admin, self._dice = ClusterAdmin(self._ports), random.Random(0)
        self._restored_with = (*node_options(free_port()), "--cluster-require-full-coverage", "no")

    async def start(self) -> None:
        self._known_as = [await self._link.open(port) for port in self._ports]
        for number, (port, known_as) in enumerate(zip(self._ports, self._known_as, strict=True)):
            (self._folder / f"redis-{number}").mkdir()
            words = f"--bind 127.0.0.1 --port {port} --cluster-announce-port {known_as} --dir redis-{number}"
            words += f" --cluster-announce-bus-port {(bus_port := free_port())} --appendonly yes --appendfsync always"
            command = [program(), *words.split(), *node_options(bus_port), "--save", ""]
            self.nodes.append(Node(f"redis-{number}", command, self._env, self._folder, None))
            await until("Redis started", lambda: ask(self._ports[len(self.nodes) - 1], "PING"))
        first, its_replica, second, other_replica, voter = self._ports
        masters = [second, voter]
        masters.insert(_SLOT * 3 // 16384, first)
        await asyncio.to_thread(self._admin.form, masters, {its_replica: first, other_replica: second})
        await self._calm_down()

    async def url_through(self, link: Link) -> str:
        """Any node's, master or replica."""
        renamed: dict[int, int] = {}
        for known, port in zip(self._known_as, self._ports, strict=True):
            renamed[known] = await link.open(port, renamed)
        return f"redis://127.0.0.1:{self._dice.choice(list(renamed.values()))}"

    async def suffer(self, fault: str, seconds: float) -> None:
        async with self._one_fault:
            if fault == "failover":
                await self._fail_over(seconds)
            elif fault == "planned failover":
                await _give_up_after(SOON_MS, self._ports)  # a node votes on one master only once in two timeouts
                await asyncio.to_thread(self._admin.promote, self._ports[self._master ^ 1])
                await _give_up_after(NEVER_MS, self._ports)
                self._master ^= 1
            elif fault.endswith("move"):
                await self._move(fault, seconds)
            else:
                await self.nodes[self._master].suffer(fault, seconds)
            await self._calm_down()
            await asyncio.sleep(RECOVERY_SECONDS)

    async def _move(self, kind: str, seconds: float) -> None:
        """In a broken move the old master is killed halfway, and its replica knows nothing of the move.

        In a torn move the new master is, and its replica lacks the keys that were moved.
        """
        admin, other_shard = self._admin, self._ports[2:4] if self._master < 2 else self._ports[:2]
        (target,) = filter(admin.is_master, other_shard)
        if kind == "atomic move":
            await asyncio.to_thread(admin.move_atomically, _SLOT, self.master_port, target)
        else:
            await asyncio.to_thread(admin.begin_move, _SLOT, self.master_port, target)
            keys = await asyncio.to_thread(admin.keys, _SLOT, self.master_port)
            if kind == "torn move":
                keys, self._link.lag = [key for key in keys if _GIVEN_BACK.match(key, len(self.prefix))], _HOUR
            await asyncio.to_thread(admin.move_keys, self._dice.sample(keys, len(keys) // 2), self.master_port, target)
            if kind == "broken move":
                await self._fail_over(0)
            elif kind == "torn move":
                target = self._ports[await self._replace(self._ports.index(target))]
            await asyncio.sleep(seconds)
            await asyncio.to_thread(admin.begin_move, _SLOT, self.master_port, target)
            await until("all nodes are up", self._is_replicated)
            await asyncio.to_thread(admin.end_move, _SLOT, self.master_port, target)
        self._master = self._ports.index(target)

    async def _promote(self, replica: int) -> None:
        others = [port for port in self._ports if port != self._ports[replica ^ 1]]
        await _give_up_after(SOON_MS, others)
        await until("the replica was elected", lambda: asyncio.to_thread(self._admin.is_master, self._ports[replica]))
        await _give_up_after(NEVER_MS, others)

    async def _calm_down(self) -> None:
        await until("the replicas caught up", self._is_replicated)
        await asyncio.to_thread(self._admin.wait_until_agreed)

    async def _is_replicated(self) -> bool:
        states = [await ask(port, "INFO") for port in self._ports]
        online = sum(state.get("slave0", {}).get("state") == "online" for state in states)
        linked = sum(state.get("master_link_status") == "up" for state in states)
        is_rewriting = any(state["aof_rewrite_in_progress"] or state["aof_rewrite_scheduled"] for state in states)
        return online == linked == 2 and not is_rewriting


async def _give_up_after(ms: int, ports: list[int]) -> None:
    for port in ports:
        await ask(port, "CONFIG", "SET", "cluster-node-timeout", ms)
