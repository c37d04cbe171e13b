"""A run's saved steps, held under a lease so that one process at a time adds to them and tells its events."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .._link import Json
from .._scope import RunScope
from ..core.codec import dumps, loads, present
from ..core.errors import PoolError, RedisUnavailable, Refused
from ..core.masking import Mask
from ..core.results import MILLIONTHS
from ..ledger import operations
from .agent import Agent
from .events import event, events_of
from .states import RunState, new_head, no_loop, steps_of
from .steps import InboxMessage, Step, Used, since, waits_of
from .trace import Tracer, audited


class RunBusy(Refused):
    """Another process, or task, drives the run."""


class Transcript:
    def __init__(
        self,
        run: RunScope,
        agent: Agent,
        on_save: Callable[[list[Step]], None],
        *,
        listed: bool,
        mask: Mask | None = None,
    ) -> None:
        """A run that is not `listed` is never offered as ready, because its parent resumes it."""
        self.run, self.steps, self.head = run, list[Step](), new_head()
        self.token, self.view = os.urandom(8).hex(), Json()
        self.tracer = Tracer(run.id, mask)
        self._link, self._agent, self._on_save, self._listed = run.connection.link, agent, on_save, listed
        self._clock = 0.0
        self._untold: list[Json | str] = []
        """Events, and pieces of the turn's text."""
        self._written: list[str] = []
        self._teller: asyncio.Task[None] | None = None
        self._said = 0
        self._refreshed = asyncio.Event()

    @property
    def cancelled(self) -> bool:
        return bool(self.view["cancelled"])

    @property
    def unread(self) -> list[InboxMessage]:
        """The next of the messages that wait, as of the latest word from the ledger."""
        return list(self.view.get("inbox", ()))

    async def take(self, *, create: bool) -> None:
        """Waits out the lease of a process that died. One that is renewed meanwhile has a live holder."""
        new = {"head": dumps(self.head), "agent": self._agent.name, "listed": self._listed} if create else None
        first = None
        while "busy" in (reply := await self._send_alone(take=True, create=new)):
            first = first or reply["busy"]
            if reply["busy"] != first:
                raise RunBusy(f"Another process is driving the run {self.run.id!r}. Resume it once that has stopped.")
            await asyncio.sleep(0.1)
        if "missing" in reply:
            raise no_loop(self.run.ref)
        self.adopt(reply, self.token)

    def adopt(self, view: Json, token: str) -> None:
        """Goes on under a lease that was taken with this token."""
        self.view, self.head, self.token, self.steps = view, view["head"], token, view.pop("first_steps", [])
        self._clock = time.monotonic() - self.head["seconds"]

    async def load(self) -> None:
        run = self.run
        run.stored.pin(self.view["ref"])
        await self._load_rest()
        run.metadata = self.head["metadata"] = {**self.head.get("metadata", {}), **run.metadata}
        self.tracer.turn = self.head["turns"]

    async def renew(self) -> None:
        """Returns when the run is cancelled."""
        while not self.cancelled:
            await asyncio.sleep(min(self._agent.lease_seconds / 4, 1))
            with suppress(RedisUnavailable):  # no step can be saved meanwhile, and each save shows the token
                await self.refresh()

    async def refresh(self) -> None:
        self.view = await self._send()
        self._refreshed.set()

    async def until_unread(self) -> None:
        """Returns once `renew` has brought word of a message."""
        while not self.unread:
            self._refreshed.clear()
            await self._refreshed.wait()

    async def reload(self) -> None:
        await self._hush()
        await self.refresh()
        self.head = self.view["head"]
        await self._load_rest()

    def tell(self, *events: Json | str) -> None:
        """Text is a piece of the turn that the model is writing. What comes while a request is under way joins up."""
        self._untold += events
        if self._untold and self._teller is None:
            self._teller = asyncio.create_task(self._tell())

    async def told(self) -> None:
        if self._teller:
            await self._teller

    async def take_back(self) -> None:
        """Has the followers drop the text that has been told of this turn."""
        await self.told()
        self._written = []
        self.tell(event("reset", turn=self.head["turns"] + 1))
        await self.told()

    async def add(self, *steps: Step, read: int = 0) -> None:
        """Saves the steps together or not at all. They hold the first `read` of the unread messages."""
        await self.told()
        self.tracer.learn(steps)
        head, stop = self.head, last if (last := steps[-1])["kind"] == "stop" else None
        decisions, ends = waits_of(stop) if stop else ([], [])
        audit = None
        if stop:  # not earlier, since a secret in the user's words is known only once a call has held it
            count, turn = head.get("audited", (0, 0))
            if self._agent.audit:
                audit = dumps(audited([*self.steps[count:], *steps], turn, self.tracer.mask))
            head["audited"] = len(self.steps) + len(steps), head["turns"]
        head |= {"stop": stop, "seconds": round(time.monotonic() - self._clock, 3)}
        stored = [dumps(step) for step in steps]
        written, self._written = "".join(self._written), []
        save = present(
            after=len(self.steps),
            steps=stored,
            head=dumps(head),
            phase="approval" if decisions or ends else "stopped" if stop else "active",
            waits_for=" ".join(decisions) or None,
            waits_end=" ".join(ends) or None,
            read=self.view["read"] + read,
            is_thought=steps[0]["kind"] == "thought",
            events=list(events_of(steps, written, head["turns"], self.tracer.mask)),
            audit=audit,
        )
        self.view = await self._send(sum(map(len, stored)), save=save)
        saved = [loads(step) for step in stored]
        self.steps += saved
        self._on_save(saved)

    async def release(self) -> RunState:
        await self._hush()
        return RunState._of(await self._send(release="done"))

    async def abandon(self, seconds: float | None = None) -> None:
        """Lets go after a failure. The run is ready again after `seconds`, by default those of a lease."""
        await self._hush()
        lease = self._agent.lease_seconds if seconds is None else seconds
        with suppress(PoolError):  # the lease runs out by itself
            await self._send_alone(0, release="failed" if lease else "done", lease=round(lease * 1000))

    def used(self) -> Used:
        """By the whole run."""
        head = self.head
        cost = head["model_cost"] + self.view["tool_cost"] / MILLIONTHS
        return Used(turns=head["turns"], seconds=time.monotonic() - self._clock, tokens=head["tokens"], cost=cost)

    def used_lately(self) -> Used:
        """Since the user's latest request, or the end of a call that was set aside."""
        steps = since(self.steps, "user", "outcome")
        now, then = self.used(), next(s["used"] for s in steps if s["kind"] == "user" or s["kind"] == "outcome")
        return Used(
            turns=now["turns"] - then["turns"],
            seconds=now["seconds"] - then["seconds"],
            tokens=now["tokens"] - then["tokens"],
            cost=round(now["cost"] - then["cost"], 9),
        )

    def held(self, reply: Json) -> Json:
        if "lost" in reply:
            raise RunBusy(f"This process stalled, and another has taken over the run {self.run.id!r}.")
        return reply

    async def _load_rest(self) -> None:
        self.steps += await steps_of(self._link.store, self.run.ref, len(self.steps), self.view["steps"])
        self.tracer.learn(self.steps)

    async def _tell(self) -> None:
        """If it fails, it stays as `_teller`, and the next save raises its error."""
        while untold := self._untold:
            self._untold, self._said, turn = [], self._said + 1, self.head["turns"] + 1
            events = [each for each in untold if not isinstance(each, str)]
            if text := "".join(each for each in untold if isinstance(each, str)):
                self._written.append(text)
                events.append(event("text", text, turn=turn))
            await self._send(len(text), events=events, said=self._said, draft=turn if text else None)
        self._teller = None

    async def _hush(self) -> None:
        if teller := self._teller:
            teller.cancel()
            await asyncio.gather(teller, return_exceptions=True)
        self._teller, self._untold = None, []

    def _request(self, request: Json) -> Json:
        lease = round(self._agent.lease_seconds * 1000)
        return {"runs": self.run.specs, "driver": self.token, "lease": lease, **present(**request)}

    async def _send(self, size: int = 0, **request: Any) -> Json:
        return self.held(await self._link.drive(self._request(request), size))

    async def _send_alone(self, patience: float | None = None, **request: Any) -> Json:
        (reply,) = await self._link.write("drive", [self._request(request)], patience)
        return self.held(operations.checked(reply))
