"""What a run waits for, and which of its calls are still open.

A call is pending while it waits for a person, a webhook or its time, and a run stays in no process for that. If a
message comes meanwhile, the call is set aside: the model is told that it is pending, and later how it ended.
"""

import asyncio
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from ..core.results import Status
from ..ledger.loops import ModelUse, Standings
from .steps import CallOutcome, Step, Stop, Stopped

T = TypeVar("T")

MOVING, UNSEEN = "moving", "unseen"
"""The standing of a call that is queued or runs; and one that no call has, so that the run is looked at again."""


def request_in(standing: str) -> int | None:
    """The number of the request for approval that a call of this standing awaits."""
    word, _, number = standing.partition(" ")
    return int(number) if word == "approval" else None


def asking_within(standing: str) -> list[str]:
    """The calls of a program of this standing that await approval."""
    return standing.split()[2:] if standing.startswith("pending approval ") else []


def is_pending(standing: str) -> bool:
    return standing.startswith("pending") or request_in(standing) is not None


def may_ask_user(standing: str) -> bool:
    """A call that waits for an account is "pending", followed by words that tell this wait from the next."""
    return is_pending(standing) and standing != "pending" and not asking_within(standing)


def is_open(standing: str) -> bool:
    return standing == MOVING or is_pending(standing)


@dataclass
class Waits:
    """Why a run cannot get further, or is not over."""

    pending: Standings = field(default_factory=dict)
    """The calls that it pauses for."""
    watched: Standings = field(default_factory=dict)
    """Those that it only wants to hear of: `unknown` writes, and calls that an interrupt has cancelled."""
    is_busy: bool = False
    """Its turn is under way, and has given up its place in `serve`: for a slow call, or for the model's limits."""
    uses: list[ModelUse] | None = None
    """What its request to the model waits to take of those limits."""
    seconds: float | None = None
    """The time that its cap leaves a slow call."""

    @property
    def standings(self) -> Standings:
        return self.watched | self.pending

    @property
    def decisions(self) -> list[str]:
        """The run's calls that await approval, and its programs whose calls do."""
        return sorted(
            each for each, standing in self.pending.items() if request_in(standing) or asking_within(standing)
        )

    @property
    def to_decide(self) -> list[str]:
        """The actions to approve or deny."""
        return sorted({asker for each in self.decisions for asker in asking_within(self.pending[each]) or [each]})

    def add(self, other: "Waits") -> None:
        self.pending |= other.pending
        self.watched |= other.watched
        self.is_busy, self.uses = self.is_busy or other.is_busy, self.uses or other.uses
        self.seconds = min((each for each in (self.seconds, other.seconds) if each is not None), default=None)

    def pause(self) -> Stopped:
        pending = self.to_decide or sorted(self.pending)
        reason, what = (Stop.AWAITING_APPROVAL, "approve or deny") if self.decisions else (Stop.WAITING, "it waits for")
        return self.noted_in(
            Stopped(kind="stop", reason=reason, detail=f"{what} {', '.join(pending)}", pending=pending)
        )

    def noted_in(self, stop: Stopped) -> Stopped:
        noted: Stopped = {
            **stop,
            "decisions": self.decisions,
            "ends": sorted(self.pending.keys() - set(self.decisions)),
        }
        noted.pop("requests", None)
        numbers = {action_id: request_in(standing) or 0 for action_id, standing in self.pending.items()}
        if later := {action_id: number for action_id, number in numbers.items() if number > 1}:
            noted["requests"] = later
        return noted

    def stopping(self, stop: Stopped) -> Stopped:
        """The stop as it is to be saved. A run with pending calls is not over, whatever the model has said."""
        if not self.pending:
            return stop
        if stop["reason"] in (Stop.FINAL_ANSWER, Stop.AWAITING_APPROVAL, Stop.WAITING):
            return {**self.pause(), "answer": stop.get("answer")}
        return self.noted_in(stop)


def is_unsettled(seen: CallOutcome) -> bool:
    """Whether the model is to hear of this call again: it was set aside, or it may yet turn out to have happened."""
    return bool(seen.get("aside") or (seen["status"] == Status.UNKNOWN and seen["action_id"]))


def unsettled_calls(steps: Sequence[Step]) -> list[CallOutcome]:
    """One for each action. A summary lists those that came before it, since older steps may not be loaded."""
    start = next((at for at in reversed(range(len(steps))) if "unsettled" in steps[at]), 0)
    found: dict[str, CallOutcome] = {}
    for step in steps[start:]:
        if step["kind"] == "summary":
            found |= {seen["action_id"]: seen for seen in step.get("unsettled", ())}
        elif step["kind"] == "outcome":
            for seen in step["seen"]:
                found.pop(seen["of"], None)
                found |= {seen["action_id"]: seen} if is_unsettled(seen) else {}
        elif step["kind"] == "observation":
            for seen in filter(is_unsettled, step["seen"]):
                first = found.get(seen["action_id"])
                found[seen["action_id"]] = _repeated(first, seen) if first else seen
    return list(found.values())


def _repeated(first: CallOutcome, again: CallOutcome) -> CallOutcome:
    """A model that makes an interrupted call again wants its outcome after all."""
    is_unwanted = bool(first.get("interrupted") and again.get("interrupted"))
    return {**first, "repeats": [*first.get("repeats", ()), again["id"]], "interrupted": is_unwanted}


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
