"""A run's steps, held under a lease so that one process at a time adds to them and tells its events.

What a driver adds or tells is gathered, and goes to the ledger with its next request. One is under way at a time.
"""

import asyncio
import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, Literal, cast

from .._scope import RunScope
from ..core.codec import dumps, loads
from ..core.errors import PoolError, Refused
from ..core.masking import Mask
from ..core.results import MILLIONTHS
from ..judging.catalog import Catalog, ToolSpec
from ..ledger.loops import LEASE_PREFIX, DriveRequest, DriverView, Holder, NewEvent, NewLoop, Release, Save, Standings
from .agent import Agent, lease_ms_of
from .events import event, events_of
from .states import new_head, no_loop, steps_of
from .steps import UNLOADED, Head, InboxMessage, Sender, Step, Used, last_step, open_thought, sender_of, without_secrets
from .telling import Telling
from .trace import OnTrace, Tracer, audited
from .usage import Meter
from .waiting import MOVING, unsettled_calls

_MOST_OFFERS = 256


class RunBusy(Refused):
    """Another process, or task, drives the run."""


def new_lease() -> str:
    return LEASE_PREFIX + os.urandom(8).hex()


class Transcript:
    """A driver's copy of a run's steps and head, which it keeps in step with the ledger."""

    view: DriverView
    """The ledger's latest word."""
    head: Head

    def __init__(
        self,
        run: RunScope,
        agent: Agent,
        lease: str,
        trace: OnTrace | None,
        parent: "Transcript | None",
    ) -> None:
        """A delegate's transcript shares its parent's mask, since goals and answers carry secrets between the two."""
        self.run, self.parent, self._agent, self._trace = run, parent, agent, trace
        self._link = run.connection.link
        lease_ms = parent.holder["lease_ms"] if parent else lease_ms_of(agent)
        self.holder: Holder = Holder(lease=lease, lease_ms=lease_ms, client=self._link.name)
        self.tracer: Tracer = Tracer(run.id, parent.tracer.mask if parent else Mask())
        self._meter, self._saved_totals = Meter(agent.name), (0, 0, 0.0)
        self.steps: list[Step] = []
        """Each at its position. Those that a summary has replaced may be `UNLOADED`."""
        self.claimed_permit: dict[str, str | None] | None = None
        """The keys, by limit, of the permit that came with the claim, until a request has used it."""
        self._clock, self._tool_cost, self._number = 0.0, 0, 0
        self._read = self._interrupts = self._shown = 0
        self._saved_head = ""
        self._listed_secrets: set[str] = set()
        """Those that its own steps name. The mask also has those of its parent and its delegates."""
        self.spreading = asyncio.Lock()
        """Held on the top run's while a new secret is spread, since delegates run side by side."""
        self._unsaved: list[Step] = []
        self._unsaved_events: list[NewEvent] = []
        self._unsaved_lines: list[list[object]] = []
        self._telling = Telling()
        self._followed: set[str] = set()
        self._wanted = dict[str, Any]()
        """Further fields of the next request."""
        self._next: asyncio.Task[PoolError | None] | None = None
        self._latest: asyncio.Task[PoolError | None] | None = None
        self._fault: PoolError | None = None
        """What keeps this driver from saving anything more."""
        self._heard = asyncio.Event()
        self._offer: tuple[str, tuple[list[ToolSpec], Catalog]] | None = None

    @property
    def root(self) -> "Transcript":
        return self.parent.root if self.parent else self

    @property
    def is_released(self) -> bool:
        return self.view.get("lease") != self.holder["lease"]

    @property
    def is_interrupted(self) -> bool:
        return "interrupted" in self.view and self.view["interrupts"] != self._interrupts

    @property
    def read(self) -> int:
        """How many messages are in the steps."""
        return self._read

    @property
    def unread(self) -> list[InboxMessage]:
        """The next of the messages that wait."""
        return self.view["inbox"][self._read - self.view["read"] :]

    @property
    def must_save(self) -> bool:
        """A message that was only read can wait for its answer to be saved, since it stays in the inbox until then."""
        has_more_mail = self.view["sent"] > self._read and not self.unread
        return has_more_mail or any(step["kind"] != "user" or "sent" not in step for step in self._unsaved)

    @property
    def sender(self) -> Sender:
        return sender_of(self.head)

    @property
    def written(self) -> str:
        """The text of the turn that the model is writing, so far."""
        return self._telling.written

    async def take(self, *, create: bool) -> None:
        """Takes the run's lease. It waits out that of a dead process, and raises `RunBusy` for a live one's."""
        request = self._request(take=True)
        if create:
            epoch = self.parent.head["epoch"] if self.parent else None
            request["create"] = NewLoop(head=dumps(new_head(epoch)), agent=self._agent.name)
            if epoch is not None:
                request["create"]["parent_epoch"] = epoch
        first = None
        while "busy" in (reply := await self._link.drive(request)):
            first = first or reply["busy"]
            if reply["busy"] != first:
                raise RunBusy(f"Another process is driving the run {self.run.id!r}. Resume it once that has stopped.")
            await asyncio.sleep(0.1)
        if "missing" in reply:
            raise no_loop(self.run.ref)
        self.adopt(reply)

    def adopt(self, view: DriverView) -> None:
        """Goes on from the view that came with the lease."""
        self.head, self._read, self._saved_head = view["head"], view["read"], dumps(view["head"])
        self._saved_totals = self._totals()
        self._see(view)
        self.run.stored.pin(view["ref"])
        self._followed = set(view["standings"])
        self.claimed_permit = {name: use.get("key") for name, use in view.get("permit", {}).items()} or None
        waited = (view["now"] - view["saved_at"]) / 1000 if self.head.pop("is_busy", False) else 0
        self._clock = time.monotonic() - self.head["seconds"] - waited
        self.act_for(self.sender)

    async def load(self, known: list[Step] | None = None) -> None:
        """Reads the steps that it needs. `known` are some of the first, which this process still has."""
        store, ref, count = self._link.store, self.view["ref"], self.view["steps"]
        steps = self.view.pop("first_steps", None) or known or []
        if len(steps) < (first := self.head.get("first_needed", 0)):
            steps = [*(steps[:1] or await steps_of(store, ref, 0, 1)), *[UNLOADED] * (first - 1)]
        self.steps = steps + await steps_of(store, ref, len(steps), count)
        self._shown = len(self.steps)
        self._unload()
        self._learn_secrets([*self.steps[:1], *self.steps[first:]])
        self.tracer.turn = self.head["turns"]

    def act_for(self, sender: Sender) -> None:
        """From now on, calls have this sender's user and metadata. One with no metadata keeps what it had."""
        head = self.head
        if sender["metadata"] or sender["user"] != head.get("user"):
            head["metadata"] = sender["metadata"]
        head["user"], head["trace"] = sender["user"], sender["trace"]
        self.run.user, self.run.metadata = sender["user"], dict(head.get("metadata", {}))

    def add(self, *steps: Step, read: int = 0) -> None:
        """Adds steps, to be saved together or not at all. They hold the next `read` of the unread messages."""
        head, mask = self.head, self.tracer.mask
        head["on_record"] = self._agent.audit and head.get("on_record", True)
        self._learn_secrets(steps)
        for step in steps:
            if step["kind"] == "thought":
                head["turns"] = step["turn"]
            elif step["kind"] == "summary":
                step["unsettled"], step["secrets"] = unsettled_calls(self.steps), sorted(mask.secrets)
        added: list[Step] = loads(dumps(steps))
        if shared := mask.secrets - self._listed_secrets:
            added[0]["secrets"] = sorted(shared.union(added[0].get("secrets", ())))
            self._listed_secrets |= shared
        self._unsaved_events += self._telling.take_events()
        if steps[0]["kind"] == "thought":
            self._unsaved_events += self._telling.take_text(head["turns"])
        self._unsaved_events += events_of(added, self._telling.end_turn(), head["turns"], mask)
        self._read += read
        self._unsaved += added
        self.steps += added
        if last := last_step(added):
            head["stop"] = without_secrets(last) if last["kind"] == "stop" else None
        self.count_seconds()
        if added[-1]["kind"] == "stop":
            self._audit()
            self._unload_summarised()
        if not self.must_save and self._shown + len(added) == len(self.steps):
            self._show(len(self.steps))

    def spend(self, tokens: int, cost: float) -> None:
        """Counts one request to the model. The ledger hears of it with the next request, whether or not that saves."""
        self.head["tokens"] += tokens
        self.head["model_cost"] += cost
        self._meter.add(self.head.get("user"), tokens, cost)

    def report_spending(self) -> None:
        """Does not leave what was spent until the turn is saved, by when the process may have been killed."""
        if self._meter.unreported:
            self._send_soon()

    def count_seconds(self) -> None:
        self.head["seconds"] = round(time.monotonic() - self._clock, 3)

    def account_for_interrupt(self) -> None:
        """The steps that were added last have recorded the latest interrupt."""
        self._interrupts = self.view["interrupts"]

    def tell(self, *events: NewEvent | str) -> None:
        """Text is a piece of the turn that the model is writing. What comes while a request is under way joins up."""
        for news in events:
            self._telling.add(news)
        if events:
            self._send_soon()

    def take_back(self) -> None:
        """Has the followers drop the text that has been told of this turn."""
        if self._telling.end_turn():
            self.tell(event("reset", turn=self.head["turns"] + 1))

    async def sync(self) -> None:
        """Saves what was added, and gets the ledger's news."""
        await self._exchange(look=True)

    async def follow(self, ids: Iterable[str]) -> Standings:
        """Has the ledger say how these calls stand, now and whenever that changes."""
        self._followed |= set(ids)
        await self._exchange(look=True)
        return self.view["standings"]

    def follows(self, ids: Iterable[str]) -> bool:
        return set(ids) <= self._followed & self.view["standings"].keys()

    def unfollow(self) -> None:
        self._followed = set()

    async def until(self, condition: Callable[[], object]) -> None:
        """Returns once the ledger's news meets the condition."""
        while not condition():
            self._heard.clear()
            await self._heard.wait()

    async def release(self, **how: Any) -> None:
        """Saves what was added, and lets go. `how` has fields of `Release`."""
        await self._exchange(release=Release(standings=self.head.get("standings", {}), sent=self.view["sent"]) | how)

    async def offered(self) -> tuple[list[ToolSpec], Catalog]:
        """The tools that the run may call, and the catalog. They are asked for only when its rights are new."""
        rights = self.view["rights"]
        if known := self._link.offers.get(rights):
            return known
        offer = await self.run.catalog(), await self.run.connection.submitter.catalog()
        self._offer = rights, offer
        return offer

    def used(self) -> Used:
        """By the whole run, without the models of delegates that have not ended."""
        head, seconds = self.head, time.monotonic() - self._clock
        cost = head["model_cost"] + self._tool_cost / MILLIONTHS
        return Used(turns=head["turns"], seconds=seconds, tokens=head["tokens"], cost=cost)

    def note_tool_costs(self, costs: Sequence[int]) -> None:
        """Takes what the tools have cost this run, then its parent, and so on up."""
        self._tool_cost, *above = costs
        if self.parent and above:
            self.parent.note_tool_costs(above)

    def lost(self) -> RunBusy:
        return RunBusy(f"This process stalled, and another has taken over the run {self.run.id!r}.")

    def _learn_secrets(self, steps: Sequence[Step]) -> None:
        self._listed_secrets.update(secret for step in steps for secret in step.get("secrets", ()))
        self.tracer.learn(steps)

    def _totals(self) -> tuple[int, int, float]:
        return self.head["turns"], self.head["tokens"], round(self.head["model_cost"], 9)

    def _audit(self) -> None:
        """Makes the audit's lines. It waits for a stop, since only a call shows which words are secret."""
        count, turn = self.head.get("audited", (0, 0))
        if self._agent.audit:
            self._unsaved_lines += audited(self.steps[count:], turn, self.tracer.mask)
        self.head["audited"] = len(self.steps), self.head["turns"]

    def _unload_summarised(self) -> None:
        """Drops the steps that a summary has replaced, but not the request or outcome that the caps count from."""
        needed = list(enumerate(self.steps[(first := self.head.get("first_needed", 0)) :], first))
        ends = [step["until"] for _, step in needed if step["kind"] == "summary" and "unsettled" in step]
        requests = [at for at, step in needed if at and step["kind"] in ("user", "outcome")]
        if ends:
            self.head["first_needed"] = min(ends[-1:] + requests[-1:])
            self._unload()

    def _unload(self) -> None:
        first = max(1, self.head.get("first_needed", 0))
        self.steps[1:first] = [UNLOADED] * (first - 1)

    def _see(self, view: DriverView) -> None:
        self.view = view
        self.note_tool_costs(view["tool_costs"])
        # A value of `rights` never recurs. If it is unchanged, the offer was made under it, and others can reuse that.
        if self._offer and self._offer[0] == view["rights"]:
            if len(self._link.offers) >= _MOST_OFFERS:
                self._link.offers.clear()
            self._link.offers[view["rights"]] = self._offer[1]
        self._offer = None
        self._heard.set()

    async def _exchange(self, **wanted: Any) -> None:
        """Sends what has gathered. It goes on if its caller is cancelled, so the driver knows what the ledger has."""
        self._wanted |= wanted
        if error := await asyncio.shield(self._send_soon()):
            raise error
        self._show(self.view["steps"])

    def _show(self, count: int) -> None:
        """Passes on the steps up to this count, which no crash can take back any more."""
        steps, self._shown = self.steps[self._shown : count], max(self._shown, count)
        if self._trace:
            for line in self.tracer.lines(steps):
                self._trace(line)

    def _send_soon(self) -> "asyncio.Task[PoolError | None]":
        if self._next is None:
            self._next = self._latest = asyncio.create_task(self._send_after(self._latest))
        return self._next

    async def _send_after(self, before: "asyncio.Task[PoolError | None] | None") -> PoolError | None:
        if before and not before.done():
            await asyncio.wait([before])
        self._next, request = None, self._gather()
        if self._fault:
            if "release" in request:  # others need not wait for the lease to lapse
                release: Release = {**request["release"], "is_due": True, "if_idle": False}
                with suppress(PoolError):
                    await self._link.drive(self._request(release=release))
            return self._fault
        size = sum(len(each["json"]) for each in request.get("events", ()))
        size += sum(map(len, request["save"]["steps"])) if "save" in request else 0
        try:
            reply = await self._link.drive(request, size)
        except PoolError as error:
            self._fault = error if "save" in request or "events" in request else None
            return error
        self._meter.note_reported(request.get("used", ()))
        if "lost" in reply:
            self._fault = self.lost()
        elif reply:
            self._see(reply)
        return self._fault

    def _request(self, **fields: Any) -> DriveRequest:
        fields |= {"used": list(self._meter.unreported)} if self._meter.unreported else {}
        return cast(DriveRequest, {"runs": self.run.specs, "number": self._number, **self.holder, **fields})

    def _gather(self) -> DriveRequest:
        """All that has come together since the last request."""
        self._number += 1
        wanted, self._wanted = self._wanted, {}
        request = self._request(**wanted)
        if self._unsaved or ("release" in wanted and dumps(self.head) != self._saved_head):
            request["save"] = self._save()
        if "look" in wanted and (self._followed or self.view["standings"]):
            request["follow"] = dict.fromkeys(self._followed, MOVING)
        events, turn = self._telling.take_events(), self.head["turns"] + 1
        if text := self._telling.take_text(turn):
            request["draft"] = turn
            events += text
        if events:
            request["events"] = events
        return request

    def _save(self) -> Save:
        steps, self._unsaved, self._saved_head = self._unsaved, [], dumps(self.head)
        save = Save(
            after=len(self.steps) - len(steps),
            steps=[dumps(step) for step in steps],
            head=self._saved_head,
            phase=self._phase(),
            read=self._read,
            interrupts=self._interrupts,
            has_thought=any(step["kind"] == "thought" for step in steps),
            events=self._unsaved_events,
        )
        if self._totals() != self._saved_totals:
            save["totals"] = self._saved_totals = self._totals()
        if self._unsaved_lines:
            save["audit"] = dumps(self._unsaved_lines)
        self._unsaved_events, self._unsaved_lines = [], []
        return save

    def _phase(self) -> Literal["working", "paused", "stopped"]:
        if self.steps and not self.head["stop"]:
            return "working"
        return "paused" if open_thought(self.steps) else "stopped"
