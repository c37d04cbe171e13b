"""For testing your tools and planners, with no server to install."""

import asyncio
import secrets
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self, Unpack

from planner_client import Client, Result, SyncClient, SyncHandle
from planner_client.core.calls import Arguments, CallOptions
from planner_client.core.errors import ConfigError, PoolError
from planner_client.judging.submission import new_id

from .ledger.clock import age_keys, next_timer, set_clock
from .ledger.connection import connect
from .ledger.work import Membership, WorkLedger
from .local.fake_redis import fake_server
from .operations.sync import SyncOperator
from .settings import Settings
from .tools.context import Context
from .tools.registry import Registry, check_registry, tools_of
from .worker.engine import Engine, Hooks
from .worker.runtime import Runtime

__all__ = ["LocalPool", "make_context"]

_NAMESPACE = "test"
_SLOTS = 64
_POLL_SECONDS = 0.004
_UPKEEP_SECONDS = 0.05


def make_context(*, memory: Mapping[str, Any] | None = None, **fields: Any) -> Context:
    """A `Context` to call a tool with directly. Any of its fields may be given, such as `state` or `tenant`."""
    action_id = new_id()
    defaults: dict[str, Any] = {"action_id": action_id, "idempotency_key": action_id, "tool": "test", "planner": "test"}
    context = Context(**defaults | fields)
    context.memory.update(memory or {})
    return context


class LocalPool:
    """A whole pool inside this process: the real ledger on fakeredis, and the real runner on a thread.

    Whenever no tool runs, its clock jumps past backoffs, rate limits and open breakers, unless
    `skip_waits` is false. It reads no EXECUTOR_POOL_* variable. Use it in a `with` block.
    """

    namespace = _NAMESPACE

    def __init__(self, registry: Registry, *, policy: str | Path | None = None, skip_waits: bool = True) -> None:
        if not isinstance(registry, Registry):
            raise ConfigError(f"LocalPool takes a Registry, not {type(registry).__name__}.")
        check_registry(registry)
        self._registry, self._policy, self._skip_waits = registry, Path(policy) if policy else None, skip_waits
        self._open: _Open | None = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._open = _Open(stack, self._registry, self._policy, self._skip_waits)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._open = None
        self._stack.close()

    @property
    def url(self) -> str:
        """For code that makes its own client, together with `namespace`."""
        return self._parts.url

    @property
    def operator(self) -> SyncOperator:
        """To approve, replay, pause or look. There is no recorder, so there is no audit."""
        return self._parts.operator

    def call(
        self, tool: str, arguments: Arguments = None, *, timeout: float | None = 30, **options: Unpack[CallOptions]
    ) -> Result:
        """Calls a tool as the planner "test". The timeout is in real seconds."""
        return self.submit(tool, arguments, **options).result(timeout)

    def submit(self, tool: str, arguments: Arguments = None, **options: Unpack[CallOptions]) -> SyncHandle:
        """Hands a call to the pool, and returns its handle without waiting for the result."""
        return self._parts.client.submit(tool, arguments, **options)

    def client(self, planner: str = "test") -> Client:
        """A new async client, for `async with`."""
        return Client(self.url, planner=planner, namespace=_NAMESPACE)

    def sync_client(self, planner: str = "test") -> SyncClient:
        """A new blocking client, which is closed with the pool."""
        client = SyncClient(self.url, planner=planner, namespace=_NAMESPACE)
        return self._stack.enter_context(client)

    def advance(self, seconds: float) -> None:
        """Moves the pool's clock forward, and acts on what has fallen due: expiries, backoffs, limits, retention."""
        if not 0 <= seconds < 1e9:
            raise ConfigError(f"The clock moves forward by a number of seconds from 0 up, not {seconds!r}.")
        self._parts.runtime.thread.run(self._parts.driver.advance(seconds))

    @property
    def _parts(self) -> "_Open":
        if self._open is None:
            raise PoolError("The pool is not open. Write `with LocalPool(registry) as pool:`.")
        return self._open


class _Open:
    """Starts a pool's parts, and leaves stopping them to `stack`."""

    def __init__(self, stack: ExitStack, registry: Registry, policy: Path | None, skip_waits: bool) -> None:
        server = stack.enter_context(fake_server())
        threading.Thread(target=server.serve_forever, args=(0.01,), name="fakeredis", daemon=True).start()
        stack.callback(server.shutdown)
        self.url = f"redis://127.0.0.1:{server.server_address[1]}/0"

        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        settings = Settings.model_construct(
            redis_url=self.url,
            namespace=_NAMESPACE,
            policy=policy,
            lease_seconds=600,
            files_url=folder.as_uri(),
            secret_key=secrets.token_hex(32),
        )
        member = Membership("local", registry, dict(tools_of(registry)), settings)
        self.runtime = Runtime(member, _SLOTS, Hooks())
        stack.callback(self.runtime.thread.stop, 3)
        stack.callback(self.runtime.close)
        self.driver = _Driver(member, self.runtime.engine, skip_waits)
        stack.callback(lambda: self.runtime.thread.run(self.driver.close()))
        self.runtime.thread.run(self.driver.start())

        self.client = stack.enter_context(SyncClient(self.url, planner="test", namespace=_NAMESPACE))
        no_audit = folder / "audit.db"
        self.operator = stack.enter_context(
            SyncOperator(self.url, namespace=_NAMESPACE, database_url=f"sqlite:///{no_audit}")
        )


class _Driver:
    """Stands in for Celery and the keeper: takes wake-ups, does the upkeep, and sets the ledger's clock."""

    def __init__(self, member: Membership, engine: Engine, skip_waits: bool) -> None:
        self._store = connect(member.settings.address)
        self._ledger = WorkLedger(self._store, member)
        self._member, self._engine, self._skip_waits = member, engine, skip_waits
        self._turn = asyncio.Lock()
        self._serving: asyncio.Task[None] | None = None
        self._now_ms, self._ticked_at, self._upkeep_at = time.time() * 1000, time.monotonic(), 0.0

    async def start(self) -> None:
        await self._ledger.join()
        await self.advance(0)
        self._serving = asyncio.create_task(self._serve())

    async def close(self) -> None:
        if self._serving:
            async with self._turn:
                self._serving.cancel()
        self._engine.abandon()
        if self._engine.claims:
            await asyncio.wait([claim.done for claim in self._engine.claims.values()], timeout=3)
        await self._store.close()
        if self._serving and self._serving.done() and not self._serving.cancelled():
            self._serving.result()

    async def advance(self, seconds: float) -> None:
        async with self._turn:
            await age_keys(self._store, round(seconds * 1000))
            await self._upkeep(seconds * 1000)

    async def _serve(self) -> None:
        while True:
            async with self._turn:
                busy = await self._take_wake_up() or await self._skip_wait()
                if time.monotonic() >= self._upkeep_at:
                    await self._upkeep(0)
            await asyncio.sleep(0 if busy else _POLL_SECONDS)

    async def _take_wake_up(self) -> bool:
        queue = self._store.key(f"wake:{self._member.group}")
        if not (self._engine.occupancy.free > 0 and await self._store.command("RPOP", queue)):
            return False
        await self._tick(0)
        self._engine.claim()
        while self._engine.is_sending:
            await asyncio.sleep(_POLL_SECONDS / 4)
        return True

    async def _skip_wait(self) -> bool:
        """Jumps to the next timer of any kind, if a call waits for that one or a later one."""
        if self._engine.claims or not self._skip_waits or (at := await next_timer(self._store)) is None:
            return False
        await self._upkeep(max(0, at + 1 - self._now_ms))
        return True

    async def _tick(self, jump_ms: float) -> None:
        before, self._ticked_at = self._ticked_at, time.monotonic()
        self._now_ms += jump_ms + (self._ticked_at - before) * 1000
        await set_clock(self._store, int(self._now_ms))

    async def _upkeep(self, jump_ms: float) -> None:
        await self._tick(jump_ms)
        due_in = 0.0
        while not due_in:  # each round acts on a bounded number of timers
            leases = list({*self._engine.claims, *(attempt.claim.lease for attempt in self._engine.attempts)})
            info = {"slots": _SLOTS, "running": len(self._engine.attempts), "pool": "threads", "queues": []}
            upkeep = await self._ledger.upkeep(leases, info)
            self._engine.stop(upkeep.stops, [])
            due_in = upkeep.due_in
        self._upkeep_at = time.monotonic() + _UPKEEP_SECONDS
