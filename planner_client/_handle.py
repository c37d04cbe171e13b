"""A planner's hold on one action."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ._inbox import Expected, Inbox, Wait
from .core.errors import FilesUnavailable, NotFound, PoolError, WaitTimeout
from .core.files import is_stowed
from .core.results import ActionState, Error, Progress, Result, Status, action_state_of, result_of
from .core.wire import ActionSummary, CancelAnswer, View, has_result
from .files.file_store import FileStore, Found, Owner
from .judging.prompts import with_prompt
from .redis.store import FOREVER

_EXPLAIN_SECONDS = 2
_FOR_GUESTS = {
    "denied": "A person denied this call, which another caller had made first.",
    "cancelled": "This call was cancelled. Another caller had made it first.",
}
"""In place of the messages that quote a person's reason, which was written for the action's own caller."""


def _give_up(wait: Wait) -> None:
    if not wait.done():
        wait.set_result(None)


@dataclass(frozen=True)
class Tracking:
    """What a handle needs to follow its action."""

    inbox: Inbox
    files: FileStore
    cancel: Callable[[str, str, str | None], Awaitable[CancelAnswer]]
    """Takes the action's id, the planner that asks, and its reason."""


@dataclass(frozen=True, slots=True)
class Asker:
    """Who holds a handle. A key can join it to another's action, which it may wait for and not cancel."""

    planner: str
    user: str | None = None
    run_id: str | None = None
    is_guest: bool = False
    """The action is known to be another's."""

    def owns(self, action: ActionSummary) -> bool:
        return (
            not self.is_guest
            and self.planner == action["planner"]
            and self.user in (None, action.get("user"))
            and self.run_id in (None, action.get("run_id"))
        )


class Handle:
    """One submitted call, which you can wait for, look at or cancel. `submit` returns one."""

    def __init__(
        self,
        tracking: Tracking,
        action_id: str,
        asker: Asker,
        *,
        expected: Expected | None = None,
        view: View | None = None,
    ) -> None:
        self.id = action_id
        self.duplicate = bool(view and view.get("duplicate"))
        """The call joined an action that its key already led to. If a worker finds that out, `id` changes then."""
        self._tracking, self._expected, self._asker = tracking, expected, asker
        self._ended = view if view and has_result(view) else None
        self._left: Result | None = None
        self._first: ActionSummary | None = None
        """The call's own action, if it has joined another since it was accepted."""
        self._waits: list[Wait] = []

    def __repr__(self) -> str:
        return f"<Handle {self.id}>"

    async def result(
        self, timeout: float | None = None, *, on_progress: Callable[[Progress], object] | None = None
    ) -> Result:
        """Waits for the action to end. A wait that times out or is cancelled leaves the action alive."""
        if self._left:
            return self._left
        began = time.monotonic()
        while True:
            left = None if timeout is None else max(0, began + timeout - time.monotonic())
            view = self._ended or (self._expected and self._expected.view) or await self._wait(left, on_progress)
            if view is None:
                if self._left:
                    return self._left
                view = await self._timed_out(timeout)
            if not self._follow(view):
                break
        # `unknown` may yet be resolved, so it is asked for afresh each time.
        self._ended, self._expected = (None if view["action"]["status"] == "unknown" else view), None
        result = result_of(view, self.duplicate)
        if result.error and result.error.code in _FOR_GUESTS and not self._asker.owns(view["action"]):
            result.error = Error(result.error.code, _FOR_GUESTS[result.error.code])
        if is_stowed(result.output):
            try:
                result.output = await self._large_output(view, None if timeout is None else began + timeout)
            except NotFound:
                result.output, result.output_lost = (
                    {"notice": "The call succeeded. Its output is no longer kept."},
                    True,
                )
        return result

    async def state(self) -> ActionState:
        """Where the action stands, and why it waits."""
        state = action_state_of(view := await self._look())
        is_for_its_user = self._asker.user == state.user or not (self._asker.user or self._asker.is_guest)
        if "prompt" in view and is_for_its_user:
            state = with_prompt(state, view["prompt"])
        return replace(state, planner=self._first["planner"], user=self._first.get("user")) if self._first else state

    async def cancel(self, reason: str | None = None) -> bool:
        """Stops the action; False if it had already ended. `result` says how a running one came out.

        An action that belongs to another planner, user or run goes on, and only this handle stops waiting.
        """
        asker, answer = self._asker, None
        if asker != Asker(asker.planner) and not asker.owns(action := (await self._look())["action"]):
            answer = "ended" if "ended_at" in action else "not_owner"
        answer = answer or await self._tracking.cancel(self.id, asker.planner, reason)
        if answer == "ended" and not self.duplicate:
            await self._look()
            if self.duplicate:
                return await self.cancel(reason)
        if answer == "missing":
            raise NotFound(f"There is no action {self.id!r} to cancel.")
        if answer == "not_owner":
            error = Error("cancelled", "This caller stopped waiting. The action belongs to another, and goes on.")
            tool = (await self.state()).tool
            self._left = Result(self.id, tool, Status.CANCELLED, error=error, duplicate=True, in_doubt=True)
            for wait in self._waits:
                _give_up(wait)
        return answer != "ended"

    async def _look(self) -> View:
        while self._follow(view := await self._tracking.inbox.look(self.id)):
            pass
        return view

    def _follow(self, view: View) -> bool:
        """Goes over to the action that a worker has found this one to be a repeat of, if there is one."""
        action = view["action"]
        if "same_as" in action and self.id == action["id"]:
            self.id, self.duplicate, self._first = action["same_as"], True, self._first or action
            self._ended = self._expected = None
        return "same_as" in action

    async def _wait(self, timeout: float | None, on_progress: Callable[[Progress], object] | None) -> View | None:
        inbox = self._tracking.inbox
        expected = self._expected = inbox.expect(self.id)
        if on_progress:
            expected.listen(on_progress)
        loop = asyncio.get_running_loop()
        wait: Wait = loop.create_future()
        timer = None if timeout is None else loop.call_later(timeout, _give_up, wait)
        self._waits.append(wait)
        try:
            return await inbox.wait(expected, wait)
        finally:
            self._waits.remove(wait)
            if timer:
                timer.cancel()
            if on_progress:
                expected.listeners = tuple(other for other in expected.listeners if other is not on_progress)

    async def _large_output(self, view: View, deadline: float | None) -> Any:
        """Reads an output from the file store. If that is down, it waits until the deadline."""
        patience = FOREVER if deadline is None else deadline - time.monotonic()
        owner = Owner(view["action"]["planner"], view["action"].get("tenant"))
        try:
            return await self._tracking.files.within(patience).unstowed(view["output"], owner)
        except FilesUnavailable as cause:
            error = WaitTimeout(f"The call {self.id} has succeeded, and its output cannot be read yet. {cause}")
            error.action_id = self.id
            raise error from None

    async def _timed_out(self, timeout: float | None) -> View:
        try:
            async with asyncio.timeout(_EXPLAIN_SECONDS):
                view = await self._tracking.inbox.look(self.id, sign_up=True)
        except NotFound:
            raise
        except (TimeoutError, PoolError):
            what, why = "The action", "Redis is out of reach"
        else:
            if "ended_at" in view["action"]:
                return view
            what, why = f"The call of {view['action']['tool']}", str(action_state_of(view).waiting)
        error = WaitTimeout(f"{what} has not ended after {timeout:g} s: {why}. It stays alive as {self.id}.")
        error.action_id = self.id
        raise error


def ended_view(handle: Handle) -> View | None:
    """The action's view, if the handle knows without asking that it has ended."""
    return handle._ended


async def current_view(handle: Handle) -> View:
    """The action's view, as the ledger has it now."""
    return await handle._look()


async def until_judged(handle: Handle) -> None:
    """Waits until it is known whether the call needs an approval, which for some tools only a worker can tell."""
    pause = 0.005
    while "unjudged" in (await current_view(handle))["action"]:
        await asyncio.sleep(pause := min(2 * pause, 1))


async def files_of(handle: Handle, ids: Sequence[str]) -> tuple[FileStore, dict[str, Found]]:
    """The file store, and those of these files that the handle's planner may read for the action's tenant."""
    store = handle._tracking.files
    return store, await store.find_all(ids, Owner(handle._asker.planner, (await handle.state()).tenant)) if ids else {}
