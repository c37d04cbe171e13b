"""The way to the pool of an attempt that runs a program. Its calls are inner calls, as any tool's are."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from planner_client import Handle, Result
from planner_client._handle import Asker
from planner_client.core import codec
from planner_client.core.calls import Call
from planner_client.judging.catalog import ToolSpec

from ..ledger import programs
from ..ledger.record import lineage_of, run_specs, tool_of
from ..ledger.work import Claimed
from ..tools.programs import Step, Write
from ..tools.signals import RetryLater
from .link import AttemptLink, InnerCalls

_SOON_OVER = ("running", "slot", "concurrency", "rate", "ordered", "review")
"""The reasons to wait that may end at any moment."""


class ProgramAttemptLink(AttemptLink):
    def __init__(self, calls: InnerCalls, claimed: Claimed) -> None:
        super().__init__(calls, claimed)
        self._action = action = claimed["action"]
        self._connection = calls.connection
        self._asker = Asker(action["planner"], action.get("user"), action.get("run_id"))
        self._handles: dict[str, Handle] = {}
        self._ended_at: dict[str, int] = {}
        self.clock = action.get("clock", action["first_started_at"]) / 1000
        self.seed = codec.digest(lineage_of(action)["key"])
        self.recorded_steps = action.get("steps", 0)

    @contextmanager
    def without_slot(self) -> Iterator[None]:
        """Gives up the slot meanwhile. A program computes in another process, and its calls need the worker's slots."""
        self._calls.occupancy.step_aside(tool_of(self._action))
        try:
            yield
        finally:
            self._calls.occupancy.step_back(tool_of(self._action))
            while self._handles:  # whichever worker goes on will ask for these
                self._connection.inbox.forget_unless_awaited(self._handles.popitem()[0])

    async def offered(self) -> list[ToolSpec]:
        """The tools that the program's caller may call."""
        return await self._connection.offered(self._action["planner"], run_specs(self._action))

    async def snapshot(self) -> str | None:
        return await programs.read_snapshot(self._connection.store, self._action["id"])

    async def steps(self, after: int) -> list[Step]:
        return await programs.read_steps(self._connection.store, self._action["id"], after)

    async def record(self, number: int, step: Step) -> None:
        action = self._action
        read = {each["id"]: self._ended_at[each["id"]] for each in step.get("answers", ()) if "digest" in each}
        if not await programs.record_step(self._connection.store, action["id"], action["lease"], number, step, read):
            raise RetryLater("The program was interrupted.", alone=True)

    async def start(self, tool: str, arguments: dict[str, Any], nth: int) -> str:
        """Makes or joins the program's `nth` call with these arguments, and returns its action's id."""
        handle = await self._send(self._keyed(Call(tool, arguments), nth), awaited=True)
        self._handles.setdefault(handle.id, handle)
        if handle.duplicate:
            await self._tell_of_wait(handle)
        return handle.id

    async def result(self, action_id: str) -> Result:
        result = await self._handle(action_id).result()
        self._handles.pop(action_id, None)
        self._ended_at[result.id] = round(1000 * (result.ended_at or 0))
        return result

    async def is_held(self, action_id: str) -> bool:
        """Whether the call waits for something slow, such as a person."""
        waiting = (await self._connection.inbox.look(action_id)).get("waiting")
        return waiting is not None and waiting["reason"] not in _SOON_OVER

    async def has_any_ended(self, action_ids: Iterable[str]) -> bool:
        views = await asyncio.gather(*map(self._connection.inbox.look, action_ids))
        return any("ended_at" in view["action"] for view in views)

    async def halt(self) -> list[Write]:
        return await programs.halt(self._connection.store, self._action["id"], self._action["lease"])

    def _handle(self, action_id: str) -> Handle:
        if action_id not in self._handles:
            self._handles[action_id] = self._connection.handle(action_id, self._asker)
        return self._handles[action_id]
