"""Requests that wait for an action. However a wait ends, the action goes on."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio

from planner_client import ActionState, NotFound, PoolError, Progress, Result, Status

from .planner import Ticket

LONGEST_WAIT = 3600
_LOOK_SECONDS = 2


class Lost(NotFound):
    """The pool had the action, and lost it while a request waited."""

    def __init__(self) -> None:
        super().__init__("The pool took the call, but no longer has it. It may have run.")


class OpenWaits:
    def __init__(self) -> None:
        self.leaving = False
        self._open: set[anyio.CancelScope] = set()

    def leave(self) -> None:
        """Ends every wait, now and from now on, so that the server can answer and stop."""
        self.leaving = True
        for wait in self._open:
            wait.cancel()

    @contextmanager
    def open(self, seconds: float = math.inf) -> Iterator[anyio.CancelScope]:
        """A block that is left quietly after `seconds`, or when the server leaves."""
        with anyio.move_on_after(0 if self.leaving else seconds) as wait:
            self._open.add(wait)
            try:
                yield wait
            finally:
                self._open.remove(wait)

    async def outcome(
        self, ticket: Ticket, seconds: float, on_progress: Callable[[Progress], object] | None = None
    ) -> Result | ActionState:
        """The result if it comes in time, and otherwise where the action stands."""
        handle, state = ticket.handle, ticket.state
        try:
            if seconds or not state:
                with self.open(seconds):
                    return await handle.result(on_progress=on_progress)
                state = None
            with anyio.move_on_after(_LOOK_SECONDS):
                state = state or await handle.state()
                return await handle.result() if state.status.ended else state
        except NotFound:
            raise Lost from None
        except PoolError:
            pass  # whatever happens, the planner must get its id
        return ActionState(handle.id, "", "", Status.QUEUED, 0, "its state cannot be read now", None)
