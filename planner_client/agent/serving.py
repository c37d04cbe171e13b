"""The planners' worker: it takes ready runs, and drives many of them at once."""

import asyncio
import logging
import os
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from .._connection import Connection
from .._link import Bell, Json
from .._scope import RunScope
from ..core.batcher import MOST_ITEMS
from ..core.errors import ConfigError, PoolError, PoolFull, RedisUnavailable
from .agent import Agent
from .driver import Driver, OnTrace
from .failures import Backoff

CONCURRENCY, GRACE_SECONDS = 100, 10

_log = logging.getLogger("planner_client")

_LOOK_SECONDS = 1.0  # for leases that were taken, by a process that then died, since the last look


class Server:
    def __init__(
        self, connection: Connection, agents: Iterable[Agent], concurrency: int, grace: float, trace: OnTrace | None
    ) -> None:
        given = [agents] if isinstance(agents, Agent) else list(agents)
        if not given or not all(isinstance(agent, Agent) for agent in given):
            raise ConfigError("serve takes a list of agents, as in serve([Agent(model, name='support')]).")
        self._agents = {agent.name: agent for agent in given}
        if len(self._agents) < len(given):
            raise ConfigError("Each agent that is served needs a name of its own.")
        if not (type(concurrency) is int and concurrency > 0):
            raise ConfigError(f"concurrency must be a whole number from 1 up, not {concurrency!r}.")
        if not (isinstance(grace, int | float) and grace >= 0):
            raise ConfigError(f"grace must be a number of seconds from 0 up, not {grace!r}.")
        self._connection, self._link = connection, connection.link
        self._concurrency, self._grace, self._trace = concurrency, grace, trace
        self._drivers: dict[asyncio.Task[None], Driver] = {}
        self._stopping, self._is_behind = False, False
        self._bell: Bell | None = None
        self._loop: asyncio.AbstractEventLoop | None = None

    @contextmanager
    def stopped_by_sigterm(self) -> Iterator[None]:
        """Unless the program has a handler of its own, as a web server has, which then cancels `serve`."""
        if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM):
            yield
            return
        signal.signal(signal.SIGTERM, lambda *_: self.stop())
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def stop(self) -> None:
        """From any thread."""
        self._stopping = True
        if self._loop and self._bell:
            self._loop.call_soon_threadsafe(self._bell.set)

    async def run(self) -> None:
        self._loop = asyncio.get_running_loop()
        filing = asyncio.create_task(self._file_older_runs())
        try:
            with self._link.bell(f"ready {self._connection.planner}") as self._bell:
                while not self._stopping:
                    if seconds := await self._take():
                        await self._bell.rung(seconds)
            for driver in self._drivers.values():
                driver.leaving = True
            if self._drivers:
                await asyncio.wait(self._drivers, timeout=self._grace)
        finally:
            await asyncio.sleep(0)  # a task that is cancelled before its first step could not let go of its run
            for task in (tasks := [filing, *self._drivers]):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _take(self) -> float:
        """Starts as many ready runs as there is room for. Returns how long to wait for the bell."""
        room = min(self._concurrency - len(self._drivers), MOST_ITEMS)
        if not room:
            return _LOOK_SECONDS
        token = os.urandom(8).hex()
        leases = {name: round(agent.lease_seconds * 1000) for name, agent in self._agents.items()}
        request = {"planner": self._connection.planner, "leases": leases, "most": room, "driver": token}
        try:
            reply = await self._link.write("serve", {**request, "listener": self._link.name}, 0)
        except (RedisUnavailable, PoolFull) as error:
            if not self._link.store.has_answered:
                raise
            if not self._is_behind:
                _log.warning("No runs can be taken for now: %s", error)
            self._is_behind = True
            await asyncio.sleep(0.25)
            return 0
        self._is_behind = False
        for view in reply["taken"]:
            self._start(view, token)
        return 0 if reply["more"] else min(_LOOK_SECONDS, reply.get("due_in", 1000) / 1000 + 0.001)

    def _start(self, view: Json, token: str) -> None:
        root, *below = view["runs"]
        run = RunScope(self._connection, root["id"], root["planner"], None, tenant=root.get("tenant"))
        for spec in below:
            run = run.child(spec["id"], planner=spec["planner"], tenant=spec.get("tenant"))
        driver = Driver(run, self._agents[view["agent"]], self._trace)
        task = asyncio.create_task(self._drive(driver, view, token))
        self._drivers[task] = driver
        task.add_done_callback(self._make_room)

    def _make_room(self, task: asyncio.Task[None]) -> None:
        if self._bell and len(self._drivers) == self._concurrency:
            self._bell.set()
        del self._drivers[task]

    async def _drive(self, driver: Driver, view: Json, token: str) -> None:
        try:
            await driver.serve(view, token)
        except Backoff as backoff:
            _log.info("The run %r backs off for %.1f s after %s.", view["ref"], backoff.seconds, backoff)
            await driver.saved.abandon(backoff.seconds)
        except Exception as error:
            _log.warning("The run %r was left for another try: %s", view["ref"], error)
            await driver.saved.abandon()
        except asyncio.CancelledError:
            await driver.saved.abandon(0 if (task := asyncio.current_task()) and task.cancelling() else None)
            raise

    async def _file_older_runs(self) -> None:
        """The first release kept no queue of ready runs."""
        start: int | None = 0
        while start is not None:
            request = {"planner": self._connection.planner, "ready": True, "file": True, "from": start}
            with suppress(PoolError):
                start = (await self._link.write("loops", request)).get("next")
                continue
            await asyncio.sleep(_LOOK_SECONDS)
