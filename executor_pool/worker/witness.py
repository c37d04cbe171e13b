"""What the tool itself did, whatever middleware makes of it. Only the tool can say that nothing happened."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from ..tools.signals import OutcomeUnknown
from ..tools.tool import Tool
from . import outcomes
from .outcomes import Outcome


class Witness:
    """Stands between the innermost middleware and the tool."""

    def __init__(self, tool: Tool, *, is_write: bool) -> None:
        self._tool, self._is_write = tool, is_write
        self.in_doubt = False
        """Some run of the tool ended without vouching that it had no effect, or outlasted the middleware."""
        self.has_returned = False
        """The latest run did."""
        self.error: BaseException | None = None
        """What the latest run raised."""
        self._value: Any = None
        self._running: set[asyncio.Task[Any] | None] = set()
        self._run_ended = asyncio.Event()
        self._closed = False

    async def call_next(self, invoke: Callable[[], Awaitable[Any]]) -> Any:
        """A write that may have had its effect is not run again: its ending is repeated."""
        if self._closed:
            raise OutcomeUnknown("Middleware called the tool after the attempt had ended.")
        if self._is_write and self._running:
            raise OutcomeUnknown("Middleware called the tool while it was already running.")
        if self._is_write and self.in_doubt:
            if self.error is not None:
                raise self.error
            return self._value
        self._running.add(asyncio.current_task())
        try:
            self._value = await invoke()
        except BaseException as error:
            self.has_returned, self.error = False, error
            self.in_doubt |= not outcomes.vouches(self._tool, error)
            raise
        else:
            self.has_returned, self.error, self.in_doubt = True, None, True
            return self._value
        finally:
            self._running.discard(asyncio.current_task())
            self._run_ended.set()

    async def close(self, *, cancel: bool) -> None:
        """Waits for any run that middleware left behind in a task, since it holds the slot and may yet take effect."""
        self._closed = True
        self.in_doubt |= bool(self._running)
        while self._running:
            for task in filter(None, self._running if cancel else ()):
                task.cancel()
            self._run_ended.clear()
            cancel = True  # if the wait is cut short, the attempt was stopped
            with suppress(asyncio.CancelledError):
                await self._run_ended.wait()
                cancel = False


def as_verdict(outcome: Outcome, function: str, witness: Witness | None, *, is_own_error: bool) -> Outcome:
    """What the attempt of a reconcile or webhook `function` says of another call. Only that function's word counts."""
    if function == "webhook" and outcome.kind in ("deferred", "crashed") and is_own_error:
        return outcomes.of_callback(outcome)
    if outcome.kind in ("returned", "bad_output"):
        is_own = witness is not None and witness.has_returned
    elif outcome.kind == "refused":
        is_own = is_own_error
    else:
        is_own = outcome.kind not in ("crashed", "deferred", "asks")
    return outcome if is_own else outcomes.no_verdict(outcome, function)
