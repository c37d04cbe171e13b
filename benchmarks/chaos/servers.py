"""A run's Redis: a master, its replica, and a Sentinel that watches them."""

import asyncio
import shutil
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import RedisError

from executor_pool.local.servers import free_port

from .faults import RECOVERY_SECONDS
from .link import Link
from .node import Node

MASTER = "main"

_PATIENCE_SECONDS = 120
# Sentinel gives the master up only in a failover. A master that was replaced while merely frozen would go on
# taking writes beside its successor, which is for `min-replicas-to-write` to prevent and not for the pool.
NEVER_MS, SOON_MS = 3_600_000, 1000


class Servers:
    """The servers know each other by the ports of one link, which can make the replica lag."""

    prefix = "chaos:"
    _restored_with: tuple[str, ...] = ()

    def __init__(self, folder: Path, env: dict[str, str]) -> None:
        self._folder, self._env, self._link = folder, env, Link("servers")
        self._ports, self._sentinel_port = [free_port(), free_port()], free_port()
        self._master, self._one_fault = 0, asyncio.Lock()
        self.nodes: list[Node] = []
        self.lags: list[tuple[float, float]] = []
        """For each failover, from when till when the master's changes may have been lost."""

    @property
    def master_port(self) -> int:
        return self._ports[self._master]

    async def start(self) -> None:
        self._known_as = [await self._link.open(port) for port in self._ports]
        for number in (0, 1):
            (self._folder / f"redis-{number}").mkdir()
            self.nodes.append(Node(f"redis-{number}", self._command(number), self._env, self._folder, None))
            await until("Redis started", lambda: ask(self._ports[len(self.nodes) - 1], "PING"))
        await until("the replica caught up", self._is_replicated)
        settings = self._folder / "sentinel.conf"
        settings.write_text(
            f"bind 127.0.0.1\nport {self._sentinel_port}\n"
            f"sentinel monitor {MASTER} 127.0.0.1 {self._known_as[0]} 1\n"
            f"sentinel down-after-milliseconds {MASTER} {NEVER_MS}\n"
            f"sentinel failover-timeout {MASTER} 3000\n"
        )
        self.nodes.append(Node("sentinel", [program(), str(settings), "--sentinel"], self._env, self._folder, None))
        await until("Sentinel found the replica", self._is_watched)

    async def close(self) -> None:
        for node in self.nodes:
            node.kill()
        await self._link.close()

    async def url_through(self, link: Link) -> str:
        """Sentinel, as one process sees it: it names the servers by that link's ports."""
        renamed = {known: await link.open(port) for known, port in zip(self._known_as, self._ports, strict=True)}
        return f"sentinel://127.0.0.1:{await link.open(self._sentinel_port, renamed)}/{MASTER}"

    async def copy(self) -> bytes:
        """A snapshot of the master, as a backup would take it."""
        async with self._one_fault:
            await ask(self.master_port, "SAVE")
            return (self._folder / f"redis-{self._master}" / "dump.rdb").read_bytes()

    async def replace_with(self, copy: bytes) -> str:
        """All the servers are lost, and a new one starts from the copy. Returns its URL."""
        for node in self.nodes:
            node.kill()
        (self._folder / "restored").mkdir()
        (self._folder / "restored" / "dump.rdb").write_bytes(copy)
        port = free_port()
        command = [program(), "--bind", "127.0.0.1", "--port", str(port), "--dir", "restored", "--save", ""]
        self.nodes.append(Node("restored", [*command, *self._restored_with], self._env, self._folder, None))
        await until("Redis loaded the copy", lambda: ask(port, "DBSIZE"))
        await ask(port, "CONFIG", "SET", "appendonly", "yes")
        return f"redis://127.0.0.1:{port}/0"

    async def suffer(self, fault: str, seconds: float) -> None:
        """A master without its replica is unprotected, so the next fault waits until the replica is back."""
        async with self._one_fault:
            await (self._fail_over(seconds) if fault == "failover" else self.nodes[self._master].suffer(fault, seconds))
            await until("the replica caught up", self._is_replicated)
            await until("Sentinel found the replica", self._is_watched)
            await asyncio.sleep(RECOVERY_SECONDS)

    async def _fail_over(self, lag: float) -> None:
        since = time.time()
        self._link.lag = lag
        await asyncio.sleep(1.5 * lag)
        self._master = await self._replace(self._master)
        self.lags.append((since, time.time()))

    async def _replace(self, old: int) -> int:
        """Kills this master with what is on its way to its replica, and returns the replica once it is promoted."""
        async with self.nodes[old].down():
            self._link.set("cut")
            self._link.set(None)
            self._link.lag = 0
            await self._promote(old ^ 1)
        return old ^ 1

    async def _promote(self, replica: int) -> None:
        self._master = replica
        await self._give_up_after(SOON_MS)
        await until("Sentinel promoted the replica", self._is_promoted)
        await self._give_up_after(NEVER_MS)
        for number in (0, 1):
            self.nodes[number].command = self._command(number)

    def _command(self, number: int) -> list[str]:
        words = f"--bind 127.0.0.1 --port {self._ports[number]} --replica-announce-port {self._known_as[number]}"
        words += f" --dir redis-{number} --appendonly yes --appendfsync always --repl-diskless-sync-delay 0"
        if number != self._master:
            words += f" --replicaof 127.0.0.1 {self._known_as[self._master]}"
        return [program(), *words.split(), "--save", ""]

    async def _give_up_after(self, ms: int) -> None:
        await ask(self._sentinel_port, "SENTINEL", "SET", MASTER, "down-after-milliseconds", ms)

    async def _is_replicated(self) -> bool:
        """A replica that has just been sent all the data has no file of its own until it has rewritten it."""
        master, replica = [await ask(self._ports[number], "INFO") for number in (self._master, 1 - self._master)]
        is_online = master.get("slave0", {}).get("state") == "online" and replica.get("master_link_status") == "up"
        return is_online and not (replica["aof_rewrite_in_progress"] or replica["aof_rewrite_scheduled"])

    async def _is_watched(self) -> bool:
        replicas = await ask(self._sentinel_port, "SENTINEL SLAVES", MASTER)
        return any(replica["flags"] == "slave" for replica in replicas)

    async def _is_promoted(self) -> bool:
        master = await ask(self._sentinel_port, "SENTINEL MASTER", MASTER)
        return bool(master["port"] == self._known_as[self._master])


async def ask(port: int, *words: Any) -> Any:
    async with Redis(host="127.0.0.1", port=port, protocol=2, decode_responses=True, retry=None) as redis:
        return await redis.execute_command(*words)


async def until(what: str, condition: Callable[[], Awaitable[Any]]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(RedisError):
            if await condition():
                return
        await asyncio.sleep(0.05)
    raise RuntimeError(f"It never came true that {what}.")


def program() -> str:
    if found := shutil.which("redis-server") or shutil.which("valkey-server"):
        return found
    raise SystemExit("The chaos run needs redis-server or valkey-server on PATH.")
