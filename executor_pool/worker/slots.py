"""A node's slots, and the usual kind: one engine for all the threads of Celery's threads pool."""

import logging
import os
import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..ledger.work import Membership, Upkeep
from ..tools.tool import KILL_MARGIN
from .engine import Hooks
from .intake import Intake
from .runtime import Runtime

_log = logging.getLogger(__name__)

_FAILING_SECONDS = 10  # for tools that hold half of the slots to end after all


class Slots(ABC):
    """`tasks` are the node's wake-ups, by their Celery ids."""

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
        """The leases to renew, and those whose process has died."""
        return list(self.tasks), []

    def lost(self) -> int:
        """Slots held by code that was told to stop, and has not."""
        return 0

    def is_failing(self) -> bool:
        return 2 * self.lost() >= max(2, self.count)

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
    def running_writes(self) -> int:
        """How many writes run here, and are still within their timeouts."""

    @abstractmethod
    def hand_back(self) -> None:
        """Stops the calls that are safe to repeat."""

    @abstractmethod
    def abandon(self) -> None:
        """Stops every call."""

    @abstractmethod
    def close(self) -> None: ...


class ThreadSlots(Slots):
    def __init__(self, member: Membership, count: int, hooks: Hooks) -> None:
        super().__init__(member, count, hooks)
        self._unclaimed: str | None = None
        self._failing_since: float | None = None

    def open(self) -> None:
        self._runtime = Runtime(self._member, self.count, replace(self._hooks, on_broken=self.break_down))
        self._engine = self._runtime.engine
        self._intake = Intake(self._engine, lambda: self.leaving)

    def ended(self, lease: str, *, failed: bool) -> None:
        super().ended(lease, failed=failed)
        self._hooks.on_room()

    def leases(self) -> tuple[list[str], list[str]]:
        sent = [claim.lease for claim in list(self._engine.claims.values()) if claim.asked_at]
        # Upkeep may reach Redis ahead of this claim. It would then call its lease lost.
        self._unclaimed = self._engine.claiming
        return [*sent, *self.stuck()], []

    def stuck(self) -> list[str]:
        return list(
            {attempt.claim.lease for attempt in list(self._engine.attempts)}.difference(list(self._engine.claims))
        )

    def lost(self) -> int:
        return len(self._engine.lingering)

    def has_room(self) -> bool:
        return not self.tasks

    def running(self) -> int:
        return len(self._engine.attempts)

    def work(self, lease: str) -> None:
        self._runtime.thread.run(self._intake.serve())

    def after_upkeep(self, upkeep: Upkeep, abandoned: list[str]) -> None:
        self._runtime.check_pulse()
        lost = [lease for lease in upkeep.lost if lease != self._unclaimed]
        if upkeep.stops or lost:
            self._on_loop(self._engine.stop, upkeep.stops, lost)
        self._check_lost_slots()

    def running_writes(self) -> int:
        now, writes = time.monotonic(), [each for each in list(self._engine.attempts) if each.is_write]
        timely = (each for each in writes if now < each.claim.asked_at + each.tool.options.timeout + KILL_MARGIN)
        return sum(not each.lingered for each in timely)

    def hand_back(self) -> None:
        self._on_loop(self._engine.hand_back)

    def abandon(self) -> None:
        self._on_loop(self._engine.abandon)

    def close(self) -> None:
        self._runtime.close()

    def _check_lost_slots(self) -> None:
        """Only a new process gets such slots back."""
        self._failing_since = (self._failing_since or time.monotonic()) if self.is_failing() else None
        if self._failing_since and time.monotonic() - self._failing_since > _FAILING_SECONDS and not self.leaving:
            tools = ", ".join(sorted({attempt.tool.name for attempt in list(self._engine.lingering)}))
            _log.critical(
                "Calls of %s hold %d of %d slots, and do not stop. This worker leaves, to be replaced.",
                tools,
                self.lost(),
                self.count,
            )
            self.break_down()
        if self.broken and self.leaving and self.lost() and self.lost() == self.running():
            self.abandon()

    def _on_loop(self, function: Callable[..., object], *arguments: object) -> None:
        self._engine.loop.call_soon_threadsafe(function, *arguments)
