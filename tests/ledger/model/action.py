"""An action as the model knows it, and the figures of the model test."""

import math
from dataclasses import dataclass, field

from ..releases import APPROVAL_LAPSE, ASKER, BY_WORKER, TOOLS, UNDOABLE, Release, registry_of

OPEN = ("awaiting_approval", "queued", "running")
DOUBTFUL = ("crashed", "timeout", "cancelled", "shutdown", "lost")
DEFERRALS = ("deferred", "polls")
VERDICTS = ("returned", "bad_output", "refused")
HOUR, DAY = 3_600_000, 86_400_000
BUDGET_CALLS, MOST_LOSSES = 3, 4
DEFERRED_FOR, POLL_EVERY = 15_000, 2000
SHORTEST_PAUSE, LONGEST_PAUSE = 2000, 30_000
ATTEMPTS_OF_ASKER = registry_of(Release())._tools[ASKER].options.max_attempts
RUNS = {"root": ("root",), "sub": ("sub", "root"), "other": ("other",)}  # each with its ancestors
TENANT_OF_RUN = {"other": "acme"}
CALLS_OF_ACME = 5


@dataclass(eq=False)
class Action:
    id: str
    tool: str
    order: int | str  # the argument that makes the tool's key, or "invalid"
    stated: int | None  # the amount, unless the call leaves it to the default
    planner: str
    tenant: str | None
    key: str | None
    run: str | None
    release: Release  # the one that accepted it
    expires_at: int | None = None
    priority: int = 0
    start_at: int = 0
    replay_of: "Action | None" = None
    user: str | None = None
    judged_order: int | None = None  # of a tool that a worker judges: the `order` of which it has made the key
    same_as: "Action | None" = None  # the action of which a worker found it to be a repeat
    is_hurried: bool = False  # an outer call waits for it through such a repeat
    awaits_verdict: bool = False
    puts_off_key: bool = False  # only a worker can tell whether it is the call that has its caller's key
    pinned: int | None = None  # the default that a worker has given it, which is an earlier call's
    carries_default: bool = False  # `stated` is an earlier call's default, which the caller left out
    asks_about: "Action | None" = None
    undoes: "Action | None" = None
    undone_by: "Action | None" = None
    line: str | None = None  # of an undo: the run that was undone
    outer: "Action | None" = None
    awaited: bool = False  # by its outer call
    borrows_from: "Action | None" = None
    joiners: list = field(default_factory=list)  # the further outer calls that count it among their writes
    writes: list = field(default_factory=list)
    partial: bool = False  # it ended badly, and one of those may stand
    reversed: bool = False  # one of those was undone
    lineage: tuple | None = None
    follows_replay: bool = False  # its outer call is an uncorrected replay
    repeats: "Action | None" = None  # the inner call to which it gives another chance
    resumes: "Action | None" = None
    is_listed: bool = False  # among its run's unsettled writes
    relied_on: set = field(default_factory=set)  # other runs and planners that have joined it
    was_relied_on: bool = False
    is_cached: bool = False  # other callers may join it for its output
    shared: bool = False  # one has, while it was open
    key_owner: str | None = None  # the planner of its outer call's lineage
    took_key: bool = False
    number: int = 0  # its place among all actions
    submitted_at: int = 0
    settled_at: int = 0
    scheduled: bool = False
    submitted: "Action | None" = None  # as it was before an approver first changed its arguments
    status: str = "new"
    terms: tuple = ()
    asked_at: int = 0
    approved: bool = False  # under its tool's rule
    asks_itself: bool = False
    place: int = 0  # in the ordered line
    till: int = 0  # once it is deferred, its timeout
    polls: bool = False
    poll_at: int = 0
    was_overdue: bool = False
    told: bool = False  # a poll has brought its tool the cancel
    completion: str | None = None  # the status that the first one gave
    amended: bool = False
    was_accepted: bool = False
    waited: bool = False  # through an inner call
    voided: bool = False  # it was undone, by its own undo or an outer call's
    attempts: int = 0
    losses: int = 0
    ran: bool = False
    ran_earlier: bool = False
    effect: str | None = None
    lease: str | None = None
    started_at: int = 0
    ended_at: int = 0
    over_at: int | None = None
    retry_at: int = 0
    doubt: bool = False
    cancel: bool = False
    stop: bool = False  # its worker is told of the cancel
    follows_doubt: bool = False
    disowned: bool = False  # its own attempt has said, late, that nothing happened
    fell_back_after: int | None = None
    output: object = None
    replayed_by: "Action | None" = None
    lender: "Action | None" = None
    checkpoint: object = None
    kept_by: set = field(default_factory=set)  # runs by name, and outer calls
    keys: set = field(default_factory=set)  # every caller's key that has led to it
    watchers: set = field(default_factory=set)
    events: list = field(default_factory=list)

    def __post_init__(self):
        self.release = self.release.of(self.tool)

    @property
    def is_unjudged(self):
        return self.tool in BY_WORKER and not self.judged_order

    @property
    def amount(self):
        """What it runs with, whatever is deployed later."""
        return self.stated or self.pinned or self.release.default

    @property
    def arguments(self):
        return self.release.arguments(self.order, self.stated)

    @property
    def is_internal(self):
        return bool(self.asks_about or self.undoes)

    @property
    def outers(self):
        return [self.outer, *self.outer.outers] if self.outer else []

    @property
    def cleans_up(self):
        return any(outer.undoes or (outer.asks_about and outer.asks_about.run) for outer in self.outers)

    @property
    def callers(self):
        return [self.outer, *self.joiners] if self.outer else self.joiners

    @property
    def is_undone(self):
        return bool(self.undone_by) and self.undone_by.status == "succeeded"

    @property
    def has_lost_secrets(self):
        """They go once nothing can need them: when it has succeeded, or else with its undo."""
        may_be_undone = self.run and self.runs_as in UNDOABLE and not self.is_undone
        return self.release.secret and self.status == "succeeded" and not may_be_undone

    def answers(self, new, as_fallback=False):
        """A caller may send its own arguments again, whatever an approver has made of them."""
        first = self.submitted
        return self.is_same_call(new, as_fallback) or bool(first and first.is_same_call(new, as_fallback))

    def is_same_call(self, other, as_fallback=False):
        """As it was given, or as it runs."""
        if self.order != other.order or other.tool not in (self.tool, as_fallback and self.runs_as):
            return False
        as_given = self.stated == other.stated or (self.carries_default and other.stated is None)
        if self.order == "invalid":  # it was accepted with no default, so the other's counts
            return as_given or (self.stated or other.release.default) == other.amount
        return as_given or self.amount == other.amount

    def run_like(self, earlier):
        if (earlier.stated and not earlier.carries_default) or self.order == "invalid":
            return
        if self.stated is None and self.amount != earlier.amount:
            self.stated, self.carries_default = earlier.amount, True
        self.carries_default |= bool(self.stated and self.replay_of)

    @property
    def tool_key(self):
        is_keyed = "key" in TOOLS.get(self.tool, ()) and self.order != "invalid" and not self.is_unjudged
        return (self.tool, self.tenant, self.judged_order or self.order) if is_keyed else None

    @property
    def fallback_key(self):
        """The key that it takes if it falls back."""
        fallback = TOOLS.get(self.tool, {}).get("fallback")
        return (fallback, self.tenant, self.order) if "key" in TOOLS.get(fallback, ()) else None

    @property
    def via_key(self):
        return self.fallback_key if self.fell_back_after is not None else None

    @property
    def cache_key(self):
        is_cached = self.tool == "quote" and not (self.replay_of or self.start_at)
        return (self.tenant, self.order, self.amount, self.release.terms(self.tool)) if is_cached else None

    @property
    def caller_key(self):
        if not self.key or self.puts_off_key:
            return None
        return self.key_owner or self.planner, self.tenant, self.key, None if self.key_owner else self.user

    @property
    def runs_as(self):
        return self.tool if self.fell_back_after is None else TOOLS[self.tool]["fallback"]

    @property
    def must_start(self):
        """Nothing but a lack of slots may hold it back. When limits and breakers let a call go is not modelled."""
        held = self.retry_at or self.losses or self.runs_as in ("flaky", "search", "put", "step", ASKER)
        held = held or self.undoes or self.awaits_verdict
        return self.status == "queued" and not held

    @property
    def is_charged(self):
        """What never ran gives its share of a budget back, and what has yet to be judged has taken none."""
        return self.ran or (self.status in OPEN and (self.tool not in BY_WORKER or "judged" in self.events))

    @property
    def lifetime(self):
        """For how long its own end keeps it."""
        is_keyed = self.took_key or self.tool_key or self.via_key
        usual = 7 * DAY if self.has_waited else DAY if is_keyed else HOUR
        return {"unknown": 30 * DAY, "failed": 7 * DAY}.get(self.status, usual)

    @property
    def has_waited(self):
        """For a person, a time or a webhook."""
        return bool(self.asked_at or self.till or self.waited or (self.start_at and self.was_accepted))

    @property
    def may_fall_back(self):
        is_barred = self.doubt or self.follows_doubt or self.till or self.submitted
        return "fallback" in TOOLS.get(self.runs_as, ()) and not is_barred

    @property
    def may_have_taken_effect(self):
        return self.status in ("succeeded", "unknown") or self.doubt or (self.partial and self.tool != "quote")

    @property
    def bars_repeat(self):
        """Running it again could repeat what its own tool did, or that of a call which lent it the key."""
        if self.status == "succeeded":
            return not self.reversed
        return (
            self.status == "unknown" or self.doubt or bool(not self.resumes and self.lender and self.lender.bars_repeat)
        )

    @property
    def holds_line(self):
        is_unsettled = self.status in OPEN or (self.status == "unknown" and not self.replayed_by)
        return self.tool in ("step", "step.undo") and is_unsettled

    @property
    def deadline(self):
        if self.status == "running" and not (self.lease or self.poll_at):
            return self.till
        lapse = self.asked_at + APPROVAL_LAPSE if self.status == "awaiting_approval" else math.inf
        return min(lapse, self.expires_at if self.expires_at and not self.ran and self.status in OPEN else math.inf)

    @property
    def keyed_original(self):
        """What it replays, passing over the replays that ended before they had a key."""
        original = self.replay_of
        while original and not original.tool_key and original.replay_of and original.replay_of.replayed_by is original:
            original = original.replay_of
        return original

    def nearest_lender(self):
        lender = self.lender
        while lender and not lender.may_have_taken_effect:
            lender = lender.lender
        return lender

    def last_replay(self):
        return self.replayed_by.last_replay() if self.replayed_by and self.status != "succeeded" else self
