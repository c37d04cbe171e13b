"""One system's run: start everything, apply the faults, wait for calm, and gather the evidence."""

import asyncio
import json
import os
import shutil
import sys
import time
from collections import Counter
from dataclasses import astuple, dataclass
from pathlib import Path

from redis.asyncio import Redis

from executor_pool.servers import free_port

from . import checker, faults, guards, records, workload
from .link import Link
from .node import Node
from .systems import STANDING, SYSTEMS

_ROOT = Path(__file__).parents[2]
_START_SECONDS = 120


@dataclass(frozen=True)
class Setup:
    system: str
    seed: int
    actions: int
    seconds: float
    faults: int
    patience: float
    """After the faults, the run ends once nothing has happened for this many seconds."""
    without: str | None = None


@dataclass(frozen=True)
class Report:
    cases: dict[str, list[str]]
    statuses: Counter[str]
    """What the planners were told."""
    faults: Counter[str]
    replies_lost: int
    crashes: int
    seconds: float


class Trial:
    def __init__(self, setup: Setup, folder: Path) -> None:
        self._setup, self._folder, self._system = setup, folder, SYSTEMS[setup.system]
        self._calls = workload.plan(setup.seed, setup.actions, setup.seconds, shared_jobs=self._system.is_pool)
        self._faults = faults.schedule(setup.seed, setup.seconds, setup.faults)
        self._port = free_port()
        self._url = f"redis://127.0.0.1:{self._port}/0"
        self._nodes: dict[str, Node] = {}

    async def run(self) -> Report:
        began = time.monotonic()
        try:
            await self._start()
            records.Log(self._folder / "start.jsonl").add("start", at=time.time())
            await self._settle(asyncio.gather(*map(self._inflict, self._faults)))
            evidence = await self._gather()
        finally:
            for node in self._nodes.values():
                node.kill()
            await asyncio.gather(*(node.link.close() for node in self._nodes.values() if node.link))
        nodes = self._nodes.values()
        return Report(
            checker.check(evidence),
            Counter(line["status"] for line in evidence.planners if line["is"] == "result"),
            Counter(f"{fault.node.partition('-')[0]} {fault.kind}" for fault in self._faults),
            sum(node.link.replies_lost for node in nodes if node.link),
            sum(node.crashes for node in nodes),
            time.monotonic() - began,
        )

    async def _start(self) -> None:
        setup, folder = self._setup, self._folder
        folder.mkdir(parents=True)
        if setup.without:
            guards.copy_without(guards.GUARDS[setup.without], folder)
        env = {name: value for name, value in os.environ.items() if not name.startswith(("EXECUTOR_POOL_", "CELERY_"))}
        env |= {
            "PYTHONPATH": os.pathsep.join((str(folder), str(_ROOT))),
            "PYTHONUNBUFFERED": "1",
            records.FOLDER_VARIABLE: str(folder),
            "CHAOS_SYSTEM": setup.system,
            "EXECUTOR_POOL_NAMESPACE": "chaos",
            "EXECUTOR_POOL_LEASE_SECONDS": str(workload.LEASE_SECONDS),
            "EXECUTOR_POOL_GRACE_SECONDS": "1",
            "EXECUTOR_POOL_KEEP_CLOSED_RUN_SECONDS": "0.1",
        }
        server = [redis_program(), "--bind", "127.0.0.1", "--port", str(self._port), "--save", ""]
        self._nodes["redis"] = Node(
            "redis", [*server, "--appendonly", "yes", "--appendfsync", "always"], env, folder, None
        )
        await self._until_ready()
        for role in ("worker", "planner"):
            for number, name in enumerate(faults.NODES[role]):
                if role == "planner":
                    own = [astuple(call) for call in self._calls if call.planner == number]
                    (folder / f"calls-{number}.json").write_text(json.dumps(own))
                words = f"{self._system.worker} -n {name}" if role == "worker" else f"{__package__}.planner {number}"
                link = Link(self._port, f"{setup.seed}-{name}")
                linked = {**env, "EXECUTOR_POOL_REDIS_URL": await link.open()}
                self._nodes[name] = Node(name, [sys.executable, "-m", *words.split()], linked, folder, link)
        await self._until_ready()

    async def _until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while late := [node for node in self._nodes.values() if not (node.is_ready or node.is_done)]:
            for node in late:
                node.supervise()
                if node.crashes or time.monotonic() > deadline:
                    raise RuntimeError(f"{node.name} did not start:\n{node.log.read_text()[-3000:]}")
            await asyncio.sleep(0.05)

    async def _inflict(self, fault: faults.Fault) -> None:
        await asyncio.sleep(fault.at)
        await self._nodes[fault.node].suffer(fault.kind, fault.seconds)

    async def _settle(self, inflicting: asyncio.Future[list[None]]) -> None:
        """Returns once the faults are over, all nodes are up, and the planners are done or hear nothing more."""
        planners = [self._nodes[name] for name in faults.NODES["planner"]]
        written, quiet_since = 0, time.monotonic()
        while True:
            for node in self._nodes.values():
                node.supervise()
            before, written = written, sum(path.stat().st_size for path in self._folder.glob("*.jsonl"))
            calm = inflicting.done() and all(node.is_ready for node in self._nodes.values())
            if written != before or not inflicting.done():
                quiet_since = time.monotonic()
            patience = self._setup.patience if calm else _START_SECONDS
            if (calm and all(node.is_done for node in planners)) or time.monotonic() - quiet_since > patience:
                await inflicting
                return
            await asyncio.sleep(0.1)

    async def _gather(self) -> checker.Evidence:
        told = [line for name in faults.NODES["planner"] for line in records.read(self._folder / f"{name}.jsonl")]
        caller = self._system.caller(self._url, 0)
        try:
            ends = await caller.ended(list({line["id"] for line in told if line["is"] == "accepted"}))
        finally:
            await caller.close()
        leaked = await self._leaked_keys()
        provider = records.read(self._folder / "provider.jsonl")
        halts = [halt for node in self._nodes.values() for halt in node.halts]
        return checker.Evidence(self._calls, told, provider, ends, halts, leaked, self._system.is_pool)

    async def _leaked_keys(self) -> list[str]:
        """Keys without an expiry, once upkeep has had time to forget the closed run and reap the last leases."""
        async with Redis.from_url(self._url, protocol=2, decode_responses=True) as redis:
            keys = [key for key in await redis.keys() if not _may_stay(key)]
            deadline = time.monotonic() + self._setup.patience
            while True:
                lives = redis.pipeline(transaction=False)
                for key in keys:
                    lives.pttl(key)
                keys = [key for key, life in zip(keys, await lives.execute(), strict=True) if life == -1]
                if not keys or time.monotonic() > deadline:
                    return sorted(keys)
                await asyncio.sleep(0.25)


def _may_stay(key: str) -> bool:
    return key.startswith("_kombu.binding") or bool(STANDING.fullmatch(key.removeprefix("chaos:")))


def redis_program() -> str:
    if program := shutil.which("redis-server") or shutil.which("valkey-server"):
        return program
    raise SystemExit("The chaos run needs redis-server or valkey-server on PATH.")
