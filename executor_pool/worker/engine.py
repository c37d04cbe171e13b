"""Claims actions and runs them, on the one event loop that a worker process has for its tools.

One request to the ledger is under way at a time. It carries the reports that have gathered, and
claims for the slots that they have freed.
"""

import asyncio
import logging
import math
import os
import sys
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from planner_client.core.errors import PoolError

from ..ledger.credentials import CredentialLedger
from ..ledger.work import Claimed, ClaimRequest, Membership, Report, Work, WorkLedger
from ..tools.registry import open_registry, tools_of, wrappers_of
from . import logs
from .attempt import Attempt
from .attempt_files import WorkerFiles
from .claim import Claim, StartAllowance
from .identity import is_gone
from .link import InnerCalls
from .occupancy import Occupancy
from .outbox import Outbox, Turns
from .reviewer import Reviewer
from .tracing import traced

if TYPE_CHECKING:
    from .accounts import Accounts

_log = logging.getLogger(__name__)

_UNGUARDED = nullcontext()


def _nothing(*_: object) -> None:
    pass


@dataclass(kw_only=True)
class Hooks:
    """How an engine fits into the process around it."""

    on_due: Callable[[float], object] = _nothing
    """The ledger's next timer falls due in this many seconds."""
    on_room: Callable[[], object] = _nothing
    """The node can take another wake-up."""
    on_broken: Callable[[], object] = _nothing
    """The lifespan has ended while tools were still being served."""
    prepare_thread: Callable[[], object] = _nothing
    guard: Callable[[Attempt], AbstractContextManager[object]] = lambda attempt: _UNGUARDED
    """Is entered around each attempt."""


class Engine:
    """Made on its loop. Other threads only read `attempts`, `claims`, `claiming` and `lingering`."""

    def __init__(self, ledger: WorkLedger, member: Membership, slots: int, hooks: Hooks) -> None:
        self.loop, self.ledger = asyncio.get_running_loop(), ledger
        self.tools, self.middleware, self.guard = member.tools, wrappers_of(member.registry), hooks.guard
        self.registered = tools_of(member.registry)
        # Slots bound the threads. One that waits for an inner call has given its slot up.
        self.threads = ThreadPoolExecutor(sys.maxsize, "tool", hooks.prepare_thread)
        self.state: Any = None
        self.occupancy = Occupancy(slots, len(member.tools), self._claim_for_room)
        self.accounts = _accounts_of(member, ledger)
        self.inner_calls = InnerCalls(member.settings.address, self.occupancy, self.accounts)
        self.files, self.turns = WorkerFiles(ledger.store), Turns()
        self.attempts: dict[Attempt, None] = {}
        self.lingering: set[Attempt] = set()
        """Those that were told to stop and reported as stopped, and still run."""
        self.claims: dict[str, Claim] = {}
        """By lease, those with something still to report."""
        self.claiming: str | None = None
        """The lease of the claim that is on its way."""
        self.keeps_claiming: Callable[[], bool] = lambda: False
        self.on_quiet: Callable[[], object] = _nothing
        """Called when there is nothing more to send."""
        self._member, self._hooks = member, hooks
        self._outbox, self._wanted = Outbox(self._kick), deque[tuple[Claim, bool]]()
        self._sender: asyncio.Task[None] | None = None
        self._allowance = StartAllowance()
        self._reviewer, self._reviews = Reviewer(ledger, self.tools, self.files, self.send), set[asyncio.Task[None]]()
        self._abandoned = False

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        logs.install()
        async with open_registry(self._member.registry) as self.state:
            self.guard = traced(self._hooks.guard)  # after the lifespan, which may set up tracing
            try:
                yield
            finally:
                self.threads.shutdown(wait=False)
                if self.accounts:
                    await self.accounts.close()
                await self.inner_calls.client.close()

    @property
    def is_sending(self) -> bool:
        return self._sender is not None

    async def work(self, lease: str) -> None:
        """Claims once, and returns when all that this brought has been reported."""
        await self.claim(lease).done

    def claim(self, lease: str | None = None, *, take: bool = True) -> Claim:
        """Claims with the next request. A claim that takes nothing passes a wake-up on to another worker."""
        self._wanted.append((claim := self._new_claim(lease), take))
        self._kick()
        return claim

    def stop(self, stops: dict[str, str], lost: list[str]) -> None:
        """Stops what was cancelled, and the repeatable calls whose lease has gone to another worker."""
        for attempt in self.attempts:
            if stops.get(attempt.id) == attempt.claim.lease:
                attempt.stop("cancelled")
            elif attempt.claim.lease in lost and not attempt.is_write:
                attempt.stop("lost")

    def stop_all(self, why: str) -> None:
        for attempt in list(self.attempts):
            attempt.stop(why)

    def hand_back(self) -> None:
        """Stops the calls that are safe to repeat, for another worker to take."""
        for attempt in [attempt for attempt in self.attempts if not attempt.is_write]:
            attempt.stop("shutdown")

    def abandon(self) -> None:
        """Stops everything, and no longer waits for code that will not stop."""
        self._abandoned = self._outbox.is_urgent = True
        while self.lingering:
            self._reported(self.lingering.pop().claim)
        for review in self._reviews:
            review.cancel()
        self.stop_all("shutdown")
        self._kick()

    def send(self, report: Any) -> asyncio.Future[None]:
        sent: asyncio.Future[None] = self.loop.create_future()
        self._outbox.add(report, partial(sent.set_result, None))
        return sent

    def lingers(self, attempt: Attempt, report: Any) -> None:
        if not self._abandoned:
            self.lingering.add(attempt)
        lingering: Report = report | {"lingering": True}
        self._outbox.add(lingering, partial(self._reported, attempt.claim) if self._abandoned else _nothing)

    def ended(self, attempt: Attempt, report: Any) -> None:
        del self.attempts[attempt]
        is_awaited = attempt in self.lingering or not attempt.lingered
        self.lingering.discard(attempt)
        on_stored = partial(self._reported, attempt.claim) if is_awaited else _nothing
        self._outbox.add(report, on_stored, partial(self.occupancy.give_back, attempt.tool.name))

    def _new_claim(self, lease: str | None = None) -> Claim:
        settings, lease = self._member.settings, lease or os.urandom(6).hex()
        done = self.loop.create_future()
        claim = self.claims[lease] = Claim(
            lease, settings.lease_seconds, settings.rate_margin_ms, self._allowance, done
        )
        return claim

    def _reported(self, claim: Claim) -> None:
        claim.unreported -= 1
        if not claim.unreported:
            del self.claims[claim.lease]
            if not claim.done.done():
                claim.done.set_result(None)

    def _claim_for_room(self) -> None:
        if self.keeps_claiming() and not self._wanted:
            self.claim()

    def _kick(self) -> None:
        if self._sender is None:
            self._sender = self.loop.create_task(self._send_all())

    async def _send_all(self) -> None:
        try:
            while self._outbox or self._wanted:
                await self._exchange()
                await asyncio.sleep(0)  # attempts that end at once are in time for the next request
        finally:
            self._sender = None
            self.on_quiet()

    async def _exchange(self) -> None:
        batch = self._outbox.take()
        claim, take = self._wanted.popleft() if self._wanted else (None, True)
        if claim is None and self.occupancy.free > 0 and self.keeps_claiming():
            claim = self._new_claim()
        if not (batch or claim):
            return
        request = self._request(claim, self.occupancy.to_claim() if take else 0) if claim else None
        work = await self._ask([parcel.report for parcel in batch], request)
        self._outbox.settle(batch, work.put_off)
        self._hooks.on_due(work.due_in)
        if work.claimed:
            self.files.has_store = work.has_store
        if claim:
            try:
                self._start(claim, [item for item in work.claimed if "review" not in item])
                if to_review := [item for item in work.claimed if "review" in item]:
                    self._start_review(claim, to_review)
            finally:
                self.claiming = None
                self._reported(claim)

    def _request(self, claim: Claim, slots: int) -> ClaimRequest:
        self.claiming, claim.asked_at, claim.allowed = claim.lease, time.monotonic(), self._allowance.next()
        occupancy, margin = self.occupancy, math.ceil(claim.allowed * 1000) + claim.margin_ms
        spare = max(0, min(slots, slots + occupancy.spare - occupancy.free))
        request = ClaimRequest(lease=claim.lease, slots=slots, spare=spare, running=+occupancy.running, margin=margin)
        if saturated := occupancy.saturated():
            request["saturated"] = saturated
        return request

    async def _ask(self, reports: list[Report], claim: ClaimRequest | None) -> Work:
        """An outcome is held on to for as long as Redis will not take it; its lease is renewed meanwhile."""
        while True:
            try:
                return await self.ledger.work(reports, claim, urgent=self._abandoned)
            except PoolError as error:
                _log.error("Could not report %d outcomes, and will try again: %s", len(reports), error)
                await asyncio.sleep(1)

    def _start(self, claim: Claim, claimed: list[Claimed]) -> None:
        attempts = [Attempt(self, claim, item) for item in claimed]
        for action in (item["action"] for item in claimed if "lost_worker" in item["action"]):
            if is_gone(action["lost_worker"]):
                self._outbox.add({"id": action["reconciles"], "gone": True}, _nothing)
        claim.unreported += len(attempts)
        self.attempts.update(dict.fromkeys(attempts))
        for attempt in attempts:
            self.occupancy.take(attempt.tool.name)
        if self._abandoned:
            self.stop_all("shutdown")
        if attempts:  # runs after each has taken its first step; one that has ended by then needs no timer
            self.loop.call_soon(_set_timers, attempts)

    def _start_review(self, claim: Claim, items: list[Claimed]) -> None:
        """In a task of its own, since it may have to fetch files."""

        async def report_each() -> None:
            try:
                async for report in self._reviewer.reports(items):
                    claim.unreported += 1
                    self._outbox.add(report, partial(self._reported, claim))
            finally:
                self._reported(claim)

        claim.unreported += 1
        self._reviews.add(task := self.loop.create_task(report_each()))
        task.add_done_callback(self._reviews.discard)


def _accounts_of(member: Membership, ledger: WorkLedger) -> "Accounts | None":
    if not member.keyring:
        return None
    from .accounts import Accounts  # it needs the extra

    credentials = CredentialLedger(ledger.store, member.name, round(member.settings.lease_seconds * 1000))
    return Accounts(credentials, member.keyring, member.accounts)


def _set_timers(attempts: list[Attempt]) -> None:
    for attempt in attempts:
        attempt.set_timer()
