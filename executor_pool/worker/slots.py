"""A node's slots, and the usual kind: one engine for all the threads of Celery's threads pool."""

import os
import signal
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from planner_client.protocol.batcher import MOST_ITEMS

from ..ledger.work import Membership, Upkeep
from .engine import Hooks
from .runtime import Runtime


class Slots(ABC):
    """A wake-up's Celery task id is its lease, which is renewed for as long as the task is in `tasks`."""

    def __init__(self, member: Membership, count: int, hooks: Hooks) -> None:
        self.count, self._member, self._hooks = count, member, hooks
        self.tasks: dict[str, Any] = {}
        self.leaving = False
        self.broken = False
        """The node cannot run tools, and exits with an error."""

    def received(self, request: Any) -> None:
        self.tasks[request.id] = request

    def accepted(self, request: Any) -> None:  # noqa: B027
        """Celery's pool has started the task."""

    def ended(self, lease: str, *, failed: bool) -> None:
        self.tasks.pop(lease, None)

    def leases(self) -> tuple[list[str], list[str]]:
        return list(self.tasks), []

    def break_down(self) -> None:
        if not self.broken:
            self.broken = True
            os.kill(os.getpid(), signal.SIGTERM)

    def stuck(self) -> list[str]:
        """The leases of code that still runs in this process, though its task has ended."""
        return []

    @abstractmethod
    def open(self) -> None: ...

    @abstractmethod
    def has_room(self) -> bool: ...

    @abstractmethod
    def running(self) -> int: ...

    @abstractmethod
    def work(self, lease: str) -> None:
        """The body of the wake-up task."""

    @abstractmethod
    def after_upkeep(self, upkeep: Upkeep, abandoned: list[str]) -> None: ...

    @abstractmethod
    def abandon(self) -> None:
        """The grace period is over."""

    @abstractmethod
    def close(self) -> None: ...


class ThreadSlots(Slots):
    def __init__(self, member: Membership, count: int, hooks: Hooks) -> None:
        super().__init__(member, count, hooks)
        self._claiming: set[str] = set()
        """Wake-ups whose claim is not yet answered."""
        self._wanted_room = False
        """Celery would take a wake-up, and sleeps until it is told that there is room."""
        self._unclaimed: set[str] = set()

    def open(self) -> None:
        hooks = replace(self._hooks, on_room=self._offer_room, on_broken=self.break_down)
        self._runtime = Runtime(self._member, self.count, hooks)
        self._engine = self._runtime.engine

    def received(self, request: Any) -> None:
        self._claiming.add(request.id)
        super().received(request)

    def ended(self, lease: str, *, failed: bool) -> None:
        super().ended(lease, failed=failed)
        if lease in self._claiming:
            self._claimed(lease)

    def leases(self) -> tuple[list[str], list[str]]:
        leases = [*self.tasks, *self.stuck()]
        # Upkeep may reach Redis ahead of these claims. It would then call their leases lost.
        self._unclaimed = set(self._claiming)
        return leases, []

    def stuck(self) -> list[str]:
        return list({attempt.claim.lease for attempt in list(self._engine.attempts)}.difference(list(self.tasks)))

    def has_room(self) -> bool:
        self._wanted_room = True  # before the look, or room that comes just after it would go unannounced
        if not self._is_roomy():
            return False
        self._wanted_room = False
        return True

    def _is_roomy(self) -> bool:
        """Until a claim is answered it counts as a whole batch. Claims are read first, since they become attempts."""
        return MOST_ITEMS * len(self._claiming) + len(self._engine.attempts) < self.count

    def running(self) -> int:
        return len(self._engine.attempts)

    def work(self, lease: str) -> None:
        self._runtime.thread.run(self._engine.work(lease, lambda: self._claimed(lease), take=not self.leaving))

    def after_upkeep(self, upkeep: Upkeep, abandoned: list[str]) -> None:
        self._runtime.check_pulse()
        lost = [lease for lease in upkeep.lost if lease not in self._unclaimed]
        if upkeep.stops or lost:
            self._on_loop(self._engine.stop, upkeep.stops, lost)

    def abandon(self) -> None:
        self._on_loop(self._engine.abandon)

    def close(self) -> None:
        self._runtime.close()

    def _claimed(self, lease: str) -> None:
        self._claiming.discard(lease)
        self._offer_room()

    def _offer_room(self) -> None:
        if self._wanted_room and self._is_roomy():
            self._wanted_room = False
            self._hooks.on_room()

    def _on_loop(self, function: Callable[..., object], *arguments: object) -> None:
        self._engine.loop.call_soon_threadsafe(function, *arguments)
