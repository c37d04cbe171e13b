"""The ledger's operations on runs' loops. Transcripts, heads, messages and events are opaque JSON to it.

Times are milliseconds, and cost is in millionths. A reply that may be an error has yet to be `checked`.
"""

from typing import Any, Literal, NotRequired, Required, TypedDict

from ..core.codec import present
from ..core.wire import Heard, RunSpec, Use
from ..redis.store import Store
from .operations import ask, checked

LEASE_PREFIX = "step-"
"""By this the ledger knows the leases that a planner may reap."""

SHORT_TRANSCRIPT = 16
"""A claim brings a transcript of up to so many steps along."""

Standings = dict[str, str]
"""By action id, how calls stand: see features/awaiting.lua."""


class LoopView(TypedDict):
    """A loop at one moment. runs/loops.lua describes the fields that it stores."""

    ref: str
    agent: str
    chat: bool
    state: Literal["driven", "ready", "model", "backoff", "calls", "idle"]
    """A process drives it, or could; what it waits for; or it has nothing to do."""
    cancelled: bool
    interrupted: NotRequired[int]
    head: Any
    steps: int
    sent: int
    read: int
    drives: int
    last_event: str
    mark: str
    saved_at: int
    now: int
    seen_at: int
    """In microseconds, to tell which of two views is the later."""
    tool_costs: list[int]
    """What the run's calls have cost, and then each of its ancestors'."""


class DriverView(LoopView):
    lease: NotRequired[str]
    """That of the run's driver, unless it has let go."""
    failures: int
    """How many drivers have failed since the run last got further."""
    redo: bool
    interrupts: int
    inbox: list[Any]
    """The next of the unread messages."""
    standings: Standings
    """Of the calls that the run follows."""
    rights: str
    """It changes whenever the tools that the run is offered may."""
    reads_past: NotRequired[bool]
    """Rules ask about runs' pasts, so the ledger must hear a goal."""
    permit: NotRequired[dict[str, Use]]
    """By name, the limits that it passed when it was claimed, for a request that is yet to be made."""
    over_budget: NotRequired[str]
    """Why no model may be asked for the run's tenant."""
    first_steps: NotRequired[list[Any]]


class NewEvent(TypedDict):
    """An event on its way to a run's followers, who get it as a `RunEvent`."""

    json: str
    once: NotRequired[str]
    """Of the events with this name, only the first is told."""


class SendRequest(TypedDict):
    runs: list[RunSpec]
    key: str
    text_digest: str
    message: str
    event: str
    head: str
    """That of a new loop."""
    agent: NotRequired[str]
    user: NotRequired[str]
    by_driver: NotRequired[bool]
    heard: NotRequired[Heard]
    may_wait: NotRequired[bool]
    """If the run is in the audit, the message is stored all the same, and not refused until the run is back."""


class Sent(TypedDict):
    ref: str
    cursor: str


class Holder(TypedDict):
    """Who runs a step action."""

    lease: str
    lease_ms: int
    client: str
    """Whose stream gets its notices."""


class NewLoop(TypedDict):
    head: str
    agent: str
    parent_epoch: NotRequired[str]
    """For a delegate's."""


class Save(TypedDict):
    after: int
    """How many steps come before these."""
    steps: list[str]
    head: str
    phase: Literal["working", "paused", "stopped"]
    read: int
    interrupts: int
    """How many of them the steps so far account for."""
    has_thought: bool
    events: list[NewEvent]
    audit: NotRequired[str]
    totals: NotRequired[tuple[int, int, float]]
    """The head's turns, tokens and cost of models, for the audit, if they have changed."""


class ModelRequest(TypedDict):
    """What one request to a model was billed: see runs/metering.lua."""

    number: int
    agent: str
    user: NotRequired[str]
    tokens: int
    cost: int


class ModelUse(TypedDict):
    """What one request takes of one limit."""

    name: str
    key: NotRequired[str]
    weight: int
    figures: NotRequired[str]
    is_new: NotRequired[bool]
    """This client has not published these figures before."""


class Release(TypedDict, total=False):
    standings: Required[Standings]
    """The calls to follow, as the driver has last seen them."""
    sent: Required[int]
    """How many messages it knows of."""
    if_idle: bool
    """If the run has work after all, the driver keeps it."""
    is_due: bool
    """The driver could not save what it knows, so another must look."""
    is_busy: bool
    """The turn goes on once one of those calls changes or reports progress, or after `most_ms`."""
    most_ms: int
    uses: list[ModelUse]
    """The turn goes on once a request can pass these limits."""
    backoff_ms: int
    """The driver has failed, and any work is to wait so long."""
    redo: bool
    """A turn that it was writing is asked for again before any new message is read."""


class DriveRequest(Holder, total=False):
    runs: Required[list[RunSpec]]
    number: Required[int]
    take: bool
    create: NewLoop
    save: Save
    events: list[NewEvent]
    """They come after those of `save`."""
    draft: int
    """The turn whose text they hold."""
    used: list[ModelRequest]
    follow: Standings
    look: bool
    """The reply is to be a view, even if the request only tells events."""
    release: Release


class ClaimedRuns(TypedDict):
    claimed: list[DriverView]
    more: bool
    due_in: NotRequired[int]
    erased: str
    """Changes whenever a run is erased."""


class PermitRequest(Holder, total=False):
    ref: Required[str]
    name: Required[str]
    uses: Required[list[ModelUse]]
    in_place: bool
    is_done: bool
    """The request has ended, and these are its true weights."""
    cool_ms: int
    """For so long the provider wants no more."""


class Permit(TypedDict, total=False):
    wait: int
    lost: bool


class FollowRequest(TypedDict):
    runs: list[RunSpec]
    after: NotRequired[str]
    """A cursor, to get the events after it in place of the loop."""


class Followed(TypedDict, total=False):
    loop: LoopView
    events: list[tuple[str, str, dict[str, Any]]]
    """Each with its cursor, and the one before."""
    more: bool
    ref: str
    """With events, if the run exists."""
    gone: bool
    """The events after the cursor are no longer kept."""


class Interrupted(TypedDict):
    done: bool
    loop: LoopView


class TurnCalls(TypedDict):
    ids: list[str]
    open: list[str]
    after: NotRequired[int]


class LoopPage(TypedDict):
    loops: list[LoopView]
    next: NotRequired[int]


async def _write(store: Store, operation: str, request: object, patience: float | None = None) -> Any:
    store.expects_ledger = True  # a planner may start a moment before the pool's first worker does
    return await store.run(operation, request, patience=patience)


async def send(store: Store, messages: list[SendRequest]) -> list[Any]:
    """For each a `Sent`, {full}, {salt} or an error."""
    return list(await _write(store, "send", messages))


async def hear(store: Store, runs: list[RunSpec], heard: Heard) -> Any:
    """{}, {salt} or an error."""
    return await _write(store, "hear", {"runs": runs, "heard": heard})


async def drive(store: Store, requests: list[DriveRequest]) -> list[Any]:
    """For each a `DriverView`, {} if it only tells events, {missing}, {busy}, {lost} or an error."""
    return list(await _write(store, "drive", requests))


async def claim(store: Store, planner: str, agents: dict[str, int], slots: int, lease: str, client: str) -> ClaimedRuns:
    """`agents` has each one's lease. It does not ride out an outage, since its reply must be fresh."""
    request = {"planner": planner, "agents": agents, "slots": slots, "lease": lease, "client": client}
    claimed: ClaimedRuns = await _write(store, "claim_steps", request, 0)
    return claimed


async def renew(store: Store, leases: list[str], lease_ms: int) -> list[str]:
    """Returns those that were reaped."""
    return list(await _write(store, "renew", {"leases": leases, "lease_ms": lease_ms}, 0))


async def permit(store: Store, request: PermitRequest) -> Permit:
    answer: Permit = await _write(store, "permit", request)
    return answer


async def follow(store: Store, client: str, asked: list[FollowRequest]) -> list[Any]:
    """For each a `Followed` or an error. The client gets a notice of each run's next change."""
    return list(await _write(store, "follow", {"client": client, "asked": asked}))


async def interrupt(store: Store, runs: list[RunSpec], token: str) -> Interrupted | None:
    """None if the run has no loop."""
    answer = await ask(store, "interrupt", {"runs": runs, "token": token}, {"missing": True})
    return None if "missing" in answer else answer


async def restate_goal(store: Store, runs: list[RunSpec], step: str, audit: str | None) -> None:
    await ask(store, "restate_goal", present(runs=runs, step=step, audit=audit), {})


async def turn_calls(store: Store, ref: str, keys: list[str], after: int | None) -> TurnCalls:
    found: TurnCalls = checked(await store.run("turn_calls", present(ref=ref, keys=keys, after=after)))
    return found


async def list_page(store: Store, start: int, *, planner: str | None, run_id: str | None, ready: bool) -> LoopPage:
    request = present(planner=planner, run_id=run_id, ready=ready or None, start=start)
    page: LoopPage = await ask(store, "loops", request, {"loops": []})
    return page
