"""What differs between the pool and stock Celery: the worker's command, the calls, and what is left afterwards."""

import asyncio
import json
import math
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

from redis.asyncio import Sentinel
from redis.exceptions import RedisError

from planner_client import Client, Handle, NotFound, Result

from . import loops
from .records import Record
from .servers import MASTER
from .workload import LEASE_SECONDS, RECONCILED_TIMEOUT, RUNS, SLOTS, Call

_RUN = "goal"  # planner 0 makes its calls in a run
_SETTLING_SECONDS = {
    "charge": RECONCILED_TIMEOUT + 2 * LEASE_SECONDS,
    "debit": 2 * LEASE_SECONDS,
    "render": 5 * LEASE_SECONDS,
}

# What may stay for good in an idle pool. Each grows only with the tools, limits or planners, but for runs' records.
STANDING = re.compile(
    r"meta|home|peers|tools|rules|limits|overrides|policy|health|counts|schedules|schedules-of:[\w.-]+|groups:[\w.-]+"
    r"|spent:.+/0|run:.+|run-tenants:(?s:.+)|budgets|releases|policy-near|credentials|credential-keys"
)


def _outcome(result: Result) -> Record:
    code = result.error and result.error.code
    return {"status": result.status, "output": result.output, "attempts": result.attempts, "code": code}


class PoolCaller:
    def __init__(self, url: str, planner: int) -> None:
        self._client = Client(url, planner=f"planner-{planner}", namespace="chaos", patience=math.inf)
        self._run = self._client.run(_RUN) if planner == 0 else None

    async def submit(self, call: Call, arguments: Record, start_at: float | None = None) -> Handle:
        return await (self._run or self._client).submit(
            call.tool,
            arguments,
            key=call.job if call.tool in ("send", "pay", "render", "encode", "credit", "step", "bundle") else None,
            expires_in=0.05 if call.twist == "hurry" else None,
            priority=int(call.tool == "search"),  # or a busy machine would never reach their rate
            start_at=datetime.fromtimestamp(start_at, UTC) if start_at else None,
        )

    def resume(self, action_id: str) -> Handle:
        return self._client.handle(action_id)

    async def result(self, call: Call, handle: Handle) -> Record:
        try:
            if call.twist == "cancel":
                await handle.cancel()
            result = await handle.result()
            return _outcome(result) | ({"ended_at": result.ended_at} if call.tool == "quote" else {})
        except NotFound:
            return {"status": "not found"}

    async def settled(self, call: Call, handle: Handle) -> Record:
        """Asks again about an `unknown` write, for as long as its reconcile function or webhook should need."""
        deadline = time.monotonic() + _SETTLING_SECONDS[call.tool]
        while (result := await self.result(call, handle))["status"] == "unknown" and time.monotonic() < deadline:
            await asyncio.sleep(0.2)
        return result

    async def loop(self, call: Call) -> Record:
        play = {"loop": loops.drive, "trip": loops.travel, "program": loops.run_program}[call.tool]
        return await play(self._client.run(call.job))

    async def ended(self, ids: list[str]) -> dict[str, Record]:
        """The outcomes that are on record now."""
        ends = {}

        async def look(action_id: str) -> None:
            handle = self.resume(action_id)  # its id changes if a worker has joined it to another
            try:
                if (await handle.state()).status.ended:
                    ends[action_id] = _outcome(await handle.result())
            except NotFound:
                pass

        await asyncio.gather(*map(look, ids))
        return ends

    async def close(self, calls: list[Call]) -> None:
        """Also closes the runs of this planner's calls, so that the pool may forget them."""
        for run in filter(None, [self._run, *(self._client.run(call.job) for call in calls if call.tool in RUNS)]):
            await run.close()
        await self._client.close()


@dataclass(frozen=True)
class _Sent:
    id: str


def celery_app(url: str) -> Any:
    from celery import Celery

    sentinel, options = url.removesuffix(MASTER), {"master_name": MASTER}
    app = Celery("chaos", broker=sentinel, backend=sentinel)
    app.conf.update(broker_transport_options=options, result_backend_transport_options=options)
    return app


class CeleryCaller:
    """Polls the result backend, which rides out any outage, and sends until a send succeeds. It cancels nothing."""

    def __init__(self, url: str, planner: int) -> None:
        self._app, self._sender = celery_app(url), ThreadPoolExecutor(1)
        sentinel = Sentinel([("127.0.0.1", urlsplit(url).port)], sentinel_kwargs={"protocol": 2})
        self._redis = sentinel.master_for(MASTER, protocol=2)
        self._waits: dict[str, asyncio.Future[Record]] = {}
        self._poller = asyncio.create_task(self._poll())

    async def submit(self, call: Call, arguments: Record, start_at: None = None) -> _Sent:
        return await asyncio.get_running_loop().run_in_executor(self._sender, self._send, call.tool, arguments)

    def resume(self, action_id: str) -> _Sent:
        return _Sent(action_id)

    async def result(self, call: Call, handle: _Sent) -> Record:
        self._waits[handle.id] = asyncio.get_running_loop().create_future()
        return await self._waits[handle.id]

    async def ended(self, ids: list[str]) -> dict[str, Record]:
        stored = await self._redis.mget([f"celery-task-meta-{task_id}" for task_id in ids]) if ids else []
        ends: dict[str, Record] = {}
        for meta in map(json.loads, filter(None, stored)):
            if meta["status"] == "SUCCESS":
                output = meta["result"]
                ends[meta["task_id"]] = {"status": "succeeded", "output": output, "attempts": output["attempt"]}
            elif meta["status"] == "FAILURE":
                refused = meta["result"]["exc_type"] == "Refusal"
                ends[meta["task_id"]] = {"status": "failed", "code": "tool_error"} if refused else {"status": "unknown"}
        return ends

    async def close(self, calls: list[Call]) -> None:
        self._poller.cancel()
        await self._redis.aclose()

    def _send(self, tool: str, arguments: Record) -> _Sent:
        from kombu.exceptions import OperationalError

        while True:
            try:
                self._app.send_task(tool, kwargs=arguments, task_id=arguments["job"])
                return _Sent(arguments["job"])
            except (OperationalError, RedisError):
                time.sleep(0.1)

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(0.2)
            try:
                for task_id, outcome in (await self.ended(list(self._waits))).items():
                    self._waits.pop(task_id).set_result(outcome)
            except RedisError:
                continue


@dataclass(frozen=True)
class System:
    title: str
    worker: str
    """The arguments of `python -m`."""
    caller: Callable[[str, int], Any]
    is_pool: bool
    """Celery has no keys, approvals or concurrency limit, and may overwrite a result, so it is not held to these."""
    on_cluster: bool = False


_CELERY = f"celery -A benchmarks.chaos.celery_tasks worker -P threads -c {SLOTS} --without-mingle --without-gossip"
_POOL = f"executor_pool worker benchmarks.chaos.pool_tools -c {SLOTS}"
SYSTEMS = {
    "pool": System("executor-pool", _POOL, PoolCaller, True),
    "cluster": System("executor-pool on a cluster", _POOL, PoolCaller, True, on_cluster=True),
    "celery-acks-late": System("Celery, `acks_late`", _CELERY, CeleryCaller, False),
    "celery": System("Celery, early acks", _CELERY, CeleryCaller, False),
}
