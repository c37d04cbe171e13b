"""Calls that wait for a person, a webhook or their time, which a run does not stay in a process for.

If a message comes meanwhile, such a call is set aside: the model is told that it is pending, and later how it ended.
"""

import asyncio
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from .._handle import Handle
from ..core.results import Result, Status
from ..turns.turn import pending
from .states import RunState
from .steps import CallOutcome, Step, Stop, Stopped, waits_of

T = TypeVar("T")

_HOLDS = frozenset(("awaiting_approval", "deferred", "poll", "later", "stuck"))
_FIRST_LOOK, _LONGEST_BETWEEN_LOOKS = 0.05, 0.5


@dataclass
class Waits:
    """The actions that a run waits for: to be decided by a person, and to end."""

    decisions: set[str] = field(default_factory=set)
    ends: set[str] = field(default_factory=set)

    def __bool__(self) -> bool:
        return bool(self.decisions or self.ends)

    def __or__(self, other: "Waits") -> "Waits":
        return Waits(self.decisions | other.decisions, self.ends | other.ends)

    def add(self, result: Result) -> None:
        (self.decisions if result.status is Status.AWAITING_APPROVAL else self.ends).add(result.id)

    def add_delegate(self, state: RunState) -> None:
        decisions, ends = waits_of(state._view["head"]["stop"])
        self.decisions.update(decisions)
        self.ends.update(ends)

    def pause(self) -> Stopped:
        pending = sorted(self.decisions or self.ends)
        reason, what = (Stop.AWAITING_APPROVAL, "approve or deny") if self.decisions else (Stop.WAITING, "it waits for")
        return self.waking(Stopped(kind="stop", reason=reason, detail=f"{what} {', '.join(pending)}", pending=pending))

    def waking(self, stop: Stopped) -> Stopped:
        return {**stop, "decisions": sorted(self.decisions), "ends": sorted(self.ends)}


def set_aside(steps: Sequence[Step]) -> list[CallOutcome]:
    """The calls whose outcome the model has yet to get."""
    open_calls: dict[str, CallOutcome] = {}
    for step in steps:
        if step["kind"] == "observation" or step["kind"] == "outcome":
            for seen in step["seen"]:
                if seen.get("aside"):
                    open_calls[seen["id"]] = seen
                elif open_calls:
                    open_calls.pop(seen.get("id", ""), None)
    return list(open_calls.values())


async def until_held(handle: Handle) -> Result:
    """Never returns for a call that ends without a hold."""
    pause = _FIRST_LOOK
    while True:
        await asyncio.sleep(pause)
        if (state := await handle.state())._reason in _HOLDS:
            return pending(state)
        pause = min(2 * pause, _LONGEST_BETWEEN_LOOKS)


async def first_of(*work: Awaitable[T]) -> T:
    """What the first to finish returns or raises. The others are cancelled."""
    tasks = [asyncio.ensure_future(item) for item in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return next(task for task in tasks if task in done).result()
