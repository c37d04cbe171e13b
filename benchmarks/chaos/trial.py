"""One system's run: start everything, apply the faults, wait for calm, and gather the evidence."""

import asyncio
import json
import os
import sys
import time
from collections import Counter
from dataclasses import astuple, dataclass
from pathlib import Path

from executor_pool import Filter, Operator
from planner_client import Client

from . import checker, faults, guards, leaks, records, releases, restore, workload
from .cluster import ClusterServers
from .link import Link
from .node import Node
from .servers import Servers
from .systems import SYSTEMS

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
    deploys: int = 0
    failovers: int = 0
    restores: bool = False
    """At the end, Redis goes back to a copy from the middle of the run."""
    moves: int = 0


@dataclass(frozen=True)
class Report:
    cases: dict[str, list[str]]
    statuses: Counter[str]
    """What the planners were told."""
    loops: Counter[str]
    """Why they stopped."""
    faults: Counter[str]
    replies_lost: int
    crashes: int
    seconds: float


class Trial:
    def __init__(self, setup: Setup, folder: Path) -> None:
        self._setup, self._folder, self._system = setup, folder, SYSTEMS[setup.system]
        self._calls = workload.plan(setup.seed, setup.actions, setup.seconds, is_pool=self._system.is_pool)
        moves = setup.moves if self._system.on_cluster else 0
        self._faults = faults.schedule(setup.seed, setup.seconds, setup.faults, setup.deploys, setup.failovers, moves)
        self._servers = (ClusterServers if self._system.on_cluster else Servers)(folder, dict(os.environ))
        self._calm_link = Link("checker")
        self._nodes: dict[str, Node] = {}

    async def run(self) -> Report:
        began = time.monotonic()
        try:
            await self._start()
            records.Log(self._folder / "start.jsonl").add("start", at=time.time())
            copying = asyncio.create_task(self._copy_midway())
            await self._settle(asyncio.gather(*map(self._inflict, self._faults)))
            evidence = await self._gather()
            cases = checker.check(evidence)
            if copy := await copying:
                for count, found in (await self._restore(copy, evidence)).items():
                    cases[count] += found
        finally:
            for node in self._nodes.values():
                node.kill()
            await self._servers.close()
            await self._calm_link.close()
            await asyncio.gather(*(node.link.close() for node in self._nodes.values() if node.link))
        nodes = [*self._nodes.values(), *self._servers.nodes]
        return Report(
            cases,
            Counter({line["call"]: line["status"] for line in evidence.planners if line["is"] == "result"}.values()),
            Counter(line["stop"] for line in evidence.planners if line["is"] == "loop"),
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
        await self._servers.start()
        commands = {name: f"{self._system.worker} -n {name}" for name in faults.NODES["worker"]}
        for number, name in enumerate(faults.NODES["planner"]):
            own = [astuple(call) for call in self._calls if call.planner == number]
            (folder / f"calls-{number}.json").write_text(json.dumps(own))
            commands[name] = f"{__package__}.planner {number}"
        if self._system.is_pool:
            commands |= {name: f"{__package__}.{name}" for name in ("approver", "completer")}
            commands["recorder"] = "executor_pool recorder"
        self._env, self._commands = env, commands
        for name, words in commands.items():
            link = Link(f"{setup.seed}-{name}")
            linked = {**env, "EXECUTOR_POOL_REDIS_URL": await self._servers.url_through(link)}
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

    async def _copy_midway(self) -> bytes | None:
        if not (self._system.is_pool and self._setup.restores):
            return None
        await asyncio.sleep(self._setup.seconds / 2)
        return await self._servers.copy()

    async def _restore(self, copy: bytes, evidence: checker.Evidence) -> dict[str, list[str]]:
        """Loses Redis and every process, and starts a worker and the recorder on the old copy."""
        async with self._operator(await self._servers.url_through(self._calm_link)) as operator:
            while (await operator.audit_status()).behind_seconds:
                await asyncio.sleep(0.1)
        for node in self._nodes.values():
            node.kill()
        url, restored_at = await self._servers.replace_with(copy), time.time()
        env, earlier, self._nodes = {**self._env, "EXECUTOR_POOL_REDIS_URL": url}, self._nodes, {}
        try:
            for name in (faults.NODES["worker"][0], "recorder"):
                command = [sys.executable, "-m", *self._commands[name].split()]
                self._nodes[f"restored-{name}"] = Node(f"restored-{name}", command, env, self._folder, None)
            await self._until_ready()
        finally:
            self._nodes |= earlier
        return await restore.check(url, self._folder, evidence, restored_at)

    def _operator(self, url: str) -> Operator:
        return Operator(url, namespace="chaos", database_url=f"sqlite:///{self._folder / 'executor-pool.db'}")

    async def _inflict(self, fault: faults.Fault) -> None:
        await asyncio.sleep(fault.at)
        if fault.kind == "deploy":
            releases.deploy(self._folder)
            for name in faults.NODES["worker"]:
                await self._nodes[name].suffer("terminate", fault.seconds)
                await asyncio.sleep(1)
        elif target := self._servers if fault.node == "redis" else self._nodes.get(fault.node):
            await target.suffer(fault.kind, fault.seconds)

    async def _settle(self, inflicting: asyncio.Future[list[None]]) -> None:
        """Returns once the faults are over, all nodes are up, and the planners are done or hear nothing more."""
        planners = [self._nodes[name] for name in faults.NODES["planner"]]
        written, quiet_since = 0, time.monotonic()
        while True:
            for node in (*self._nodes.values(), *self._servers.nodes):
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
        calm_at = time.time()
        told = [line for name in faults.NODES["planner"] for line in records.read(self._folder / f"{name}.jsonl")]
        url = await self._servers.url_through(self._calm_link)
        callers = [self._system.caller(url, number) for number in range(workload.PLANNERS)]
        try:
            ends = await callers[0].ended(list({line["id"] for line in told if "id" in line}))
        finally:
            for number, caller in enumerate(callers):
                await caller.close([call for call in self._calls if call.planner == number])
        ticks = await self._last_ticks(url, calm_at) if self._system.is_pool else []
        if self._system.is_pool:  # an `unknown` write stays until it is settled
            async with self._operator(url) as operator:
                await operator.resolve_many(Filter(status="unknown"), "failed", by="checker")
        leaked = await leaks.find(self._servers, self._setup.patience, is_pool=self._system.is_pool)
        provider, approvals = (records.read(self._folder / f"{name}.jsonl") for name in ("provider", "approver"))
        halts = [halt for node in self._nodes.values() for halt in node.halts]
        return checker.Evidence(
            self._calls,
            told,
            provider,
            approvals,
            ends,
            halts,
            self._servers.lags,
            leaked,
            ticks,
            calm_at,
            self._system.is_pool,
        )

    async def _last_ticks(self, url: str, calm_at: float) -> list[records.Record]:
        """Gives the schedule time to show that it still runs, and then drops it."""
        while time.time() < calm_at + self._setup.patience:
            if any(tick["at"] > calm_at for tick in records.read(records.ticks(self._folder))):
                break
            await asyncio.sleep(0.1)
        async with Client(url, planner="schedule", namespace="chaos") as client:
            await client.unschedule("tick")
        return records.read(records.ticks(self._folder))
