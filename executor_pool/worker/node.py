"""One Celery worker node of the pool, from its start to its shutdown."""

import asyncio
import atexit
import gc
import itertools
import logging
import sys
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from celery import Celery
from celery.exceptions import WorkerShutdown

from planner_client.core.errors import ConfigError, PoolError, did_you_mean
from planner_client.core.loop_thread import LoopThread
from planner_client.redis.address import SOCKET_TIMEOUT
from planner_client.redis.store import Store, will_pass

from ..internals.celery import exit_if_signalled
from ..ledger.admin import AdminLedger, signed
from ..ledger.connection import connect
from ..ledger.fitness import check_each_new_master, check_redis
from ..ledger.journal import Feed
from ..ledger.listings import recall_listings
from ..ledger.migration import OldWorkers
from ..ledger.presence import stay_present
from ..ledger.server_info import keep_informed, needs_info
from ..ledger.work import Membership, Upkeep, WorkLedger
from ..settings import Settings
from ..tools.registry import Registry, check_registry, tools_of
from ..tools.tool import Tool
from .departure import Departure
from .engine import Hooks
from .events import EventPublisher
from .halts import HaltWatch
from .identity import worker_name
from .keeper import Keeper
from .late_tools import serve_when_listed
from .slots import Slots, ThreadSlots

_log = logging.getLogger(__name__)

_SIGN_OFF_SECONDS, _FREEZE_SECONDS = 2, 5
_RETRY_SECONDS, _TRIES_TO_A_WARNING = 0.25, 120
_YOUNG_OBJECTS = 20_000  # more than a batch of attempts holds, so that they are freed before they are ever walked
_SWITCH_SECONDS = 0.001  # the engine waits this long for a busy thread, after each read and write
_GONE_MS = 250  # by when a process that is about to exit has done so


def select_tools(registry: Registry, queues: list[str], settings: Settings, *, isolated: bool) -> dict[str, Tool]:
    known = {tool.options.queue for tool in tools_of(registry).values()}
    for queue in set(queues) - known - {"default"}:
        raise ConfigError(f"No tool has the queue {queue!r}.{did_you_mean(queue, known)}")
    return {
        name: tool
        for name, tool in tools_of(registry).items()
        if tool.options.queue in queues
        and bool(tool.options.isolation) == isolated
        and (tool.spec.effect == "read" or tool.spec.program is not None or not settings.read_only)
    }


class Node:
    def __init__(self, app: Celery, hostname: str, pool: str, concurrency: int, queues: list[str]) -> None:
        registry, settings = app.pool_registry, app.pool_settings
        recall_listings(settings.address, registry)
        check_registry(registry)
        tools = select_tools(registry, queues, settings, isolated=pool == "prefork")
        self.member = Membership(worker_name(hostname, has_children=pool == "prefork"), registry, tools, settings)
        _ = self.member.keyring  # refuses a worker that lacks a secret key, before anything is started
        self.hostname, self._app, self._pool, self._queues = hostname, app, pool, queues
        self.wake_hub: Callable[[], object] = lambda: None
        self.on_more_isolated: Callable[[], object] = self.warn_of_unserved
        """Called when a mounted server that answers late has brought tools that need a node with processes."""
        self._isolated = self._isolated_tools()
        self._keeper: Keeper | None = None
        self._chores: list[asyncio.Task[None]] = []
        hooks = Hooks(on_due=self._due_in, on_room=lambda: self.wake_hub(), prepare_thread=app.restore_host_app)
        if pool == "prefork":
            from .isolation import ProcessSlots

            self.slots: Slots = ProcessSlots(self.member, concurrency, hooks)
        else:
            self.slots = ThreadSlots(self.member, concurrency, hooks)
        self.departure = Departure(self.slots)

    @property
    def leaving(self) -> bool:
        return self.slots.leaving

    def start(self) -> None:
        try:
            self.slots.open()
        except Exception:
            _log.exception("The lifespan failed, so this worker cannot start.")
            raise WorkerShutdown(1) from None
        self._thread = LoopThread("keeper")
        atexit.register(self._thread.freeze, _FREEZE_SECONDS)  # until then its timers end a shutdown that hangs
        try:
            self._wait_to_join()
        except BaseException:
            self.slots.close()
            raise
        gc.freeze()  # or each full collection would walk every imported module
        gc.set_threshold(_YOUNG_OBJECTS)
        sys.setswitchinterval(min(sys.getswitchinterval(), _SWITCH_SECONDS))
        names = [name for name, tool in self.member.tools.items() if not tool.spec.hidden]
        _log.info("Serving on %d slots: %s", self.slots.count, ", ".join(names) or "no tools")

    def warn_of_unserved(self) -> None:
        if self._isolated and self._pool != "prefork":
            _log.warning(
                "This node does not serve the tools with isolation='process': %s. Start a second one with "
                "`--pool processes`, or use `executor-pool worker`, which starts both.",
                ", ".join(self._isolated),
            )

    def takes_wake_ups(self) -> bool:
        return self.slots.has_room() and not self.leaving

    def leave(self, *, at_once: bool = False) -> None:
        """Claims nothing more, and lets what runs finish, or stops it `at_once`. Safe in a signal handler."""
        if at_once:
            self.departure.cut_second_node_short()
        if self._keeper is not None and (at_once or not self.leaving):
            self.slots.leaving = True
            self._thread.loop.call_soon_threadsafe(self._depart, at_once)

    def stop(self) -> None:
        """Runs once Celery's pool has ended its tasks."""
        if self._keeper is None:
            return
        self.leave()
        self.slots.close()
        with suppress(PoolError, TimeoutError):
            self._thread.run(self._sign_off(self._keeper), _SIGN_OFF_SECONDS)
        self._keeper = None
        if stuck := self.slots.stuck():
            with suppress(PoolError, TimeoutError):  # their shares come back once this process is gone
                self._thread.run(self._ledger.let_lapse(stuck, _GONE_MS), _GONE_MS / 2000)
            self.departure.exit("Some tools would not stop; their actions were reported.", int(self.slots.broken))

    def cancel(self, ids: list[str]) -> None:
        self._thread.start(self._admin.cancel(ids, signed("celery", "revoked")))

    def actions(self) -> list[dict[str, Any]]:
        """The actions that run here."""
        return self._thread.run(self._read_actions(), 5)

    def leases(self) -> tuple[list[str], list[str]]:
        return self.slots.leases()

    def info(self) -> dict[str, Any]:
        slots = self.slots
        state = {"running": slots.running(), "lost_slots": slots.lost(), "failing": slots.is_failing()}
        return {"slots": slots.count, "pool": self._pool, "queues": self._queues, **state}

    def after_upkeep(self, upkeep: Upkeep, abandoned: list[str]) -> None:
        self._halts.note(upkeep.is_halted)
        self.slots.after_upkeep(upkeep, [] if upkeep.is_halted else abandoned)  # a halted ledger has not reaped them

    def _wait_to_join(self) -> None:
        """Waits out an outage, as a running worker does. An unsafe Redis or a wrong setting ends the worker."""
        settings = self.member.settings
        store = connect(settings.address, patience=0, timeout=_keeper_timeout(settings.lease_seconds))
        for tries in itertools.count():
            try:
                return self._thread.run(self._join(store))
            except PoolError as error:
                if not (will_pass(error.__cause__) or isinstance(error, OldWorkers)):
                    _log.critical("%s", error)
                    raise WorkerShutdown(1) from None
                if tries % _TRIES_TO_A_WARNING == 0:
                    _log.warning("%s This worker keeps trying.", error)
            time.sleep(_RETRY_SECONDS)
            exit_if_signalled()

    async def _join(self, store: Store) -> None:
        settings = self.member.settings
        self._ledger, self._admin = WorkLedger(store, self.member), AdminLedger(store)
        await check_redis(store, settings)
        self._halts = HaltWatch(store, settings)
        await self._halts.look_for_audit()
        await self._ledger.join()
        await self._halts.compare()
        must_inform = await needs_info(store)
        self._events = EventPublisher(self._app, Feed(store, "events", self.member.name), self.hostname)
        self._keeper = Keeper(self._ledger, self, settings.lease_seconds)
        chores: list[Coroutine[Any, Any, None]] = [self._keeper.run(), self._events.run(), self._halts.run()]
        chores += [stay_present(settings.address, self.member.name), check_each_new_master(store, settings)]
        if must_inform:
            chores.append(keep_informed(store))
        if self._pool != "prefork":
            chores.append(serve_when_listed(self.member, self._ledger, self._select_again, self._note_isolated))
        self._chores = [asyncio.create_task(chore) for chore in chores]

    def _select_again(self) -> dict[str, Tool]:
        check_registry(self.member.registry)
        return select_tools(self.member.registry, self._queues, self.member.settings, isolated=False)

    def _isolated_tools(self) -> list[str]:
        return list(select_tools(self.member.registry, self._queues, self.member.settings, isolated=True))

    def _note_isolated(self) -> None:
        before, self._isolated = self._isolated, self._isolated_tools()
        if self._isolated != before:
            self.on_more_isolated()

    async def _sign_off(self, keeper: Keeper) -> None:
        try:
            await keeper.round()
            await self._events.close()
        finally:
            for chore in self._chores:
                chore.cancel()

    async def _read_actions(self) -> list[dict[str, Any]]:
        records = await self._admin.leased(self.slots.leases()[0])
        fields = ("id", "tool", "planner", "run_id", "status", "attempts", "started_at")
        return [{name: getattr(record, name) for name in fields} for record in records]

    def _due_in(self, seconds: float) -> None:
        if self._keeper is not None:
            self._keeper.due_in(seconds)

    def _depart(self, at_once: bool) -> None:
        self._due_in(0)
        self.wake_hub()  # or it would see the signal only at its next timer
        if at_once:
            return self.departure.cut_short()
        grace = self.member.settings.grace_seconds
        if running := self.slots.running():
            _log.info("Leaving: %d running calls have %g s to finish.", running, grace)
        self.departure.begin(grace, self.member.tools.values())


def _keeper_timeout(lease_seconds: float) -> float:
    """A dead connection must be given up well within a lease."""
    return min(SOCKET_TIMEOUT, max(0.5, lease_seconds / 4))
