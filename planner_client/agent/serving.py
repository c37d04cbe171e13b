"""The planners' worker: it claims runs' step actions, and drives many runs at once."""

import asyncio
import logging
import signal
import threading
import time
from collections.abc import Coroutine, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from .._connection import Connection
from .._inbox import Bell
from .._scope import RunScope
from ..core.batcher import MOST_ITEMS
from ..core.codec import dumps
from ..core.errors import ConfigError, PoolFull, RedisUnavailable
from ..core.refs import Ref
from ..ledger import loops
from .agent import Agent, lease_ms_of, with_delegates
from .driver import Driver
from .failures import Backoff
from .model_limit import check_figures
from .steps import Step
from .trace import OnTrace
from .transcript import Transcript, new_lease

CONCURRENCY, GRACE_SECONDS = 100, 10

_log = logging.getLogger("planner_client")

_LOOK_SECONDS = 1.0  # for a notice that was lost, and for lapsed leases while no worker is up to reap them
_SHORTEST_PAUSE = 0.01
_KEPT_CHARS, _KEPT_SECONDS = 32 << 20, 600


class Server:
    """Claims a planner's ready runs, and gives each a `Driver`."""

    def __init__(
        self, connection: Connection, agents: Iterable[Agent], concurrency: int, grace: float, trace: OnTrace | None
    ) -> None:
        given = [agents] if isinstance(agents, Agent) else list(agents)
        if not given or not all(isinstance(agent, Agent) for agent in given):
            raise ConfigError("serve takes a list of agents, as in serve([Agent(model, name='support')]).")
        self._agents = {agent.name: agent for agent in given}
        if len(self._agents) < len(given):
            raise ConfigError("Each agent that is served needs a name of its own.")
        check_figures(limit for agent in given for each in with_delegates(agent) for limit in each.limits)
        if not (type(concurrency) is int and concurrency > 0):
            raise ConfigError(f"concurrency must be a whole number from 1 up, not {concurrency!r}.")
        if not (isinstance(grace, int | float) and grace >= 0):
            raise ConfigError(f"grace must be a number of seconds from 0 up, not {grace!r}.")
        self._connection, self._link = connection, connection.link
        self._concurrency, self._grace, self._trace = concurrency, grace, trace
        self._drivers: dict[asyncio.Task[None], Driver] = {}
        self._crowded = asyncio.Event()
        """Set while every place is taken and other runs wait for one."""
        self._recent = _RecentSteps()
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
        try:
            with self._link.bell(f"ready {self._connection.planner}") as self._bell:
                while not self._stopping:
                    if seconds := await _to_its_end(self._claim()):
                        await self._bell.rung(seconds)
            for driver in self._drivers.values():
                driver.leaving = True
            self._crowded.set()  # no run is to stay for a slow call
            if self._drivers:
                await asyncio.wait(self._drivers, timeout=self._grace)
        finally:
            await asyncio.sleep(0)  # a task that is cancelled before its first step could not let go of its run
            for task in (tasks := list(self._drivers)):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _claim(self) -> float:
        """Starts as many runs as there is room for. Returns how long to wait for the bell."""
        self._link.check_open()
        self._recent.trim()
        slots, link = min(self._concurrency - len(self._drivers), MOST_ITEMS), self._link
        leases = {name: lease_ms_of(agent) for name, agent in self._agents.items()}
        try:
            reply = await loops.claim(link.store, self._connection.planner, leases, slots, new_lease(), link.name)
        except (RedisUnavailable, PoolFull) as error:
            if not link.store.has_answered:
                raise
            if not self._is_behind:
                _log.warning("No runs can be taken for now: %s", error)
            self._is_behind = True
            return _LOOK_SECONDS / 4
        self._is_behind = False
        self._recent.note_erasure(reply["erased"])
        for view in reply["claimed"]:
            self._start(view)
        is_full = len(self._drivers) >= self._concurrency
        self._crowded.set() if is_full and reply["more"] else self._crowded.clear()
        if reply["more"]:
            return _LOOK_SECONDS if is_full else 0
        return min(_LOOK_SECONDS, max(_SHORTEST_PAUSE, reply.get("due_in", 1000) / 1000))

    def _start(self, view: loops.DriverView) -> None:
        """The run is named without its ancestors, since the ledger knows them and their rules."""
        planner, run_id, tenant = Ref.read(view["ref"])
        run = RunScope(self._connection, run_id, planner, None, tenant=tenant)
        # If a message has just handed the run to an agent that is not served here, any driver will let go of it.
        agent = self._agents.get(view["agent"]) or next(iter(self._agents.values()))
        driver = Driver(run, agent, self._trace, lease=view["lease"], crowded=self._crowded)
        task = asyncio.create_task(self._drive(driver, view))
        self._drivers[task] = driver
        task.add_done_callback(self._make_room)

    def _make_room(self, task: asyncio.Task[None]) -> None:
        if self._bell and self._crowded.is_set():  # otherwise the ledger sends a notice when there is a run to claim
            self._bell.set()
        del self._drivers[task]

    async def _drive(self, driver: Driver, view: loops.DriverView) -> None:
        breaks, erased = self._link.store.breaks, self._recent.erased
        try:
            await driver.serve(view, self._recent.pop(view, breaks))
        except Backoff as backoff:
            _log.info("The run %r backs off for %.1f s after %s.", view["ref"], backoff.seconds, backoff)
        except Exception as error:
            _log.warning("The run %r was left for another try: %s", view["ref"], error)
        else:
            if erased == self._recent.erased:
                self._recent.keep(driver.saved, breaks)


class _Kept(NamedTuple):
    mark: tuple[str, int]
    """The conversation's epoch, and how often the way to Redis had broken. After a failover it may have other steps."""
    steps: list[Step]
    chars: int
    until: float


class _RecentSteps:
    """The steps of the runs that this process drove last, so that a further message reads only what is new."""

    def __init__(self) -> None:
        self._kept: dict[str, _Kept] = {}
        self._chars = 0
        self.erased = ""

    def note_erasure(self, erased: str) -> None:
        """The ledger does not say which run was erased, so all go."""
        if erased != self.erased:
            self._kept, self._chars, self.erased = {}, 0, erased

    def keep(self, saved: Transcript, breaks: int) -> None:
        self._drop(ref := saved.view["ref"])
        if len(saved.steps) > loops.SHORT_TRANSCRIPT:
            chars = len(dumps(saved.steps[saved.head.get("first_needed", 0) :])) + len(saved.steps)
            self._kept[ref] = _Kept((saved.head["epoch"], breaks), saved.steps, chars, time.monotonic() + _KEPT_SECONDS)
            self._chars += chars
            self.trim()

    def pop(self, view: loops.DriverView, breaks: int) -> list[Step] | None:
        kept = self._drop(view["ref"])
        is_good = kept and kept.mark == (view["head"]["epoch"], breaks) and len(kept.steps) <= view["steps"]
        return kept.steps if kept and is_good else None

    def trim(self) -> None:
        while self._kept and (self._chars > _KEPT_CHARS or next(iter(self._kept.values())).until < time.monotonic()):
            self._drop(next(iter(self._kept)))

    def _drop(self, ref: str) -> _Kept | None:
        kept = self._kept.pop(ref, None)
        self._chars -= kept.chars if kept else 0
        return kept


async def _to_its_end(claim: Coroutine[Any, Any, float]) -> float:
    """If `serve` is cancelled during a claim, the runs that it brings must still be handed over."""
    task = asyncio.create_task(claim)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task], timeout=_LOOK_SECONDS)
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        raise
