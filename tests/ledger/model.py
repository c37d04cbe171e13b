"""The promises as a plain program, which knows nothing of Redis."""

import math
from collections import Counter
from dataclasses import dataclass, field

OPEN = ("awaiting_approval", "queued", "running")
DOUBTFUL = ("crashed", "timeout", "cancelled", "shutdown", "lost")
HOUR, DAY = 3_600_000, 86_400_000
MAX_ATTEMPTS, APPROVAL_LAPSE, BUDGET_CALLS = 2, 20_000, 3
STARTS_OF_SEARCH, WINDOW_OF_SEARCH, PUTS_AT_ONCE = 2, 5000, 2
WRITES = ("send", "refund", "wire")
EFFECTS = {"read": "read", "flaky": "read", "search": "read", "put": "idempotent", **dict.fromkeys(WRITES, "write")}
KEYED, APPROVED = ("refund", "wire"), ("wire",)
RUNS = {"root": ("root",), "sub": ("sub", "root"), "other": ("other",)}  # each with its ancestors


@dataclass(eq=False)
class Action:
    id: str
    tool: str
    order: int | str  # the argument that makes the tool's key; text is invalid
    amount: int
    planner: str
    key: str | None
    run: str | None
    submitted_at: int
    expires_at: int | None = None
    priority: int = 0
    replay_of: "Action | None" = None
    status: str = "new"
    attempts: int = 0
    ran: bool = False
    ran_earlier: bool = False
    lease: str | None = None
    retry_at: int = 0
    cancel: bool = False
    fell_back_after: int | None = None
    apart: bool = False
    output: object = None
    replayed_by: "Action | None" = None
    lender: "Action | None" = None
    checkpoint: object = None
    kept_by: set = field(default_factory=set)
    keys: set = field(default_factory=set)  # every caller's key that has led to it
    watchers: set = field(default_factory=set)
    events: list = field(default_factory=list)

    @property
    def call(self):
        return self.tool, self.order, self.amount

    @property
    def tool_key(self):
        return (self.tool, self.order) if self.tool in KEYED and not isinstance(self.order, str) else None

    @property
    def caller_key(self):
        return (self.planner, self.key) if self.key else None

    @property
    def is_write(self):
        return self.tool in WRITES

    @property
    def runs_as(self):
        return self.tool if self.fell_back_after is None else "read"

    @property
    def must_start(self):
        """Nothing but a lack of slots may hold it back. When limits and breakers let a call go is not modelled."""
        held = self.retry_at or self.apart or self.runs_as in ("flaky", "search", "put")
        return self.status == "queued" and not held

    @property
    def lifetime(self):
        own = {"unknown": 30 * DAY, "failed": 7 * DAY}.get(self.status, DAY if self.keys or self.tool_key else HOUR)
        return max(own, 7 * DAY if self.kept_by else 0)

    @property
    def may_fall_back(self):
        return self.tool == "flaky" and self.fell_back_after is None

    @property
    def deadline(self):
        if self.ran or self.status not in OPEN:
            return math.inf
        lapse = self.submitted_at + APPROVAL_LAPSE if self.status == "awaiting_approval" else math.inf
        return min(lapse, self.expires_at or math.inf)

    def is_late(self, now):
        return now >= self.deadline

    def nearest_lender(self):
        lender = self.lender
        while lender and lender.status not in ("succeeded", "unknown"):
            lender = lender.lender
        return lender


class Model:
    def __init__(self):
        self.actions, self.caller_keys, self.tool_keys, self.cancelled_runs = {}, {}, {}, set()
        self.news = []  # (client, id, status, output) for each result that is due to a client
        self.ends = Counter()

    def in_run(self, run):
        return [action for action in self.actions.values() if run in RUNS.get(action.run, ())]

    def spent(self, run):
        """What never ran gives its share of the budget back."""
        return sum(action.ran or action.status in OPEN for action in self.in_run(run))

    def is_forbidden(self, action):
        return bool(self.cancelled_runs.intersection(RUNS.get(action.run, ())))

    def end(self, action, status, output=None):
        action.events.append("amended" if action.status == "unknown" else "ended")
        action.status, action.output = status, output if status == "succeeded" else None
        self.news += [(client, action.id, status, action.output) for client in {action.planner} | action.watchers]
        self.ends[action.runs_as, status] += 1
        if status == "rejected" and not action.replay_of and not action.kept_by:
            self.caller_keys = {key: held for key, held in self.caller_keys.items() if held is not action}
        if status not in ("succeeded", "unknown") and self.tool_keys.get(action.tool_key) is action:
            self.tool_keys[action.tool_key] = action.nearest_lender()

    def refuse(self, action):
        self.end(action, "failed" if action.ran else "rejected")

    def expire(self, action, now):
        if action.is_late(now):
            self.end(action, "expired")

    def submit(self, new, now):
        """Returns the action that answers the call: itself, or one that it joins."""
        original = new.replay_of
        holder, conflict = self.caller_keys.get(new.caller_key), False
        if holder and holder is not original:
            spends_no_key = holder.status == "rejected" and not holder.replay_of
            if holder.call == new.call and (not spends_no_key or new.run in holder.kept_by):
                return self._join(holder, new)
            conflict = not spends_no_key
        rejected = conflict or isinstance(new.order, str) or self.is_forbidden(new)

        if not rejected and (holder := self.tool_keys.get(new.tool_key)):
            self.expire(holder, now)
        if not rejected and (holder := self.tool_keys.get(new.tool_key)):
            if original and holder.status == "unknown" and holder in (original, original.nearest_lender()):
                new.lender = holder
            elif holder.call != new.call:
                rejected = True
            else:
                self._take_over(original, holder)
                if new.key:
                    self._hold(new.caller_key, holder)
                return self._join(holder, new)

        rejected = rejected or ("root" in RUNS.get(new.run, ()) and self.spent("root") >= BUDGET_CALLS)
        self.actions[new.id], new.kept_by, new.events = new, {new.run} - {None}, ["submitted"]
        if new.key and not conflict and (not rejected or (new.run and not original)):
            self._hold(new.caller_key, new)
        if rejected:
            self.end(new, "rejected")
            return new
        if new.tool_key:
            self.tool_keys[new.tool_key] = new
        new.status = "awaiting_approval" if new.tool in APPROVED else "queued"
        self._take_over(original, new)
        return new

    def _hold(self, key, action):
        self.caller_keys[key] = action
        action.keys.add(key)

    def _join(self, holder, new):
        holder.events.append("joined")
        holder.kept_by |= {new.run} - {None}
        return holder

    def _take_over(self, original, replay):
        if original:
            original.replayed_by = replay
            replay.kept_by |= original.kept_by
            original.events.append("replayed")
            for key in original.keys:
                if self.caller_keys.get(key, original) is original:
                    self._hold(key, replay)

    def start(self, action, lease):
        action.status, action.lease, action.ran_earlier, action.ran = "running", lease, action.ran, True
        action.attempts += 1
        action.events.append("started")

    def fall_back(self, action):
        action.fell_back_after = action.attempts
        action.events.append("fell_back")

    def cancel(self, action, planner):
        if action.status not in OPEN:
            return "cancelled" if action.status == "cancelled" else "ended"
        if planner != action.planner:
            return "not_owner"
        asked_before, action.cancel = action.cancel, True
        if action.status == "running":
            action.events += [] if asked_before else ["cancel_requested"]
            return "stopping"
        self.end(action, "cancelled")
        return "cancelled"

    def decide(self, action, verdict, now):
        """Returns whether the decision counted."""
        self.expire(action, now)
        if action.status != ("awaiting_approval" if verdict in ("approve", "deny") else "unknown"):
            return False
        if verdict == "approve":
            action.status = "queued"
            action.events.append("approved")
        else:
            self.end(action, "rejected" if verdict == "deny" else verdict, "resolved")
        return True

    def report(self, action, lease, kind, retry_at):
        if action.lease != lease:
            return
        if action.status == "running" and kind in ("unstarted", "invalid"):
            self._never_started(action, kind)
        elif action.status == "running":
            self._effect_table(action, kind, retry_at)
        elif action.status == "unknown" and kind not in DOUBTFUL:
            self.end(action, "succeeded" if kind in ("returned", "bad_output") else "failed", lease)

    def _never_started(self, action, kind):
        action.attempts, action.ran = action.attempts - 1, action.ran_earlier
        if action.cancel:
            self.end(action, "cancelled")
        elif kind == "invalid":
            self.refuse(action)
        else:
            action.status, action.lease = "queued", None
            action.events.append("handed_back")

    def _effect_table(self, action, kind, retry_at):
        left = MAX_ATTEMPTS - action.attempts + (action.fell_back_after or 0)
        if action.is_write and kind in DOUBTFUL:
            self.end(action, "unknown")
        elif action.cancel and (kind == "retry" or not action.is_write):
            self.end(action, "cancelled")
        elif kind == "returned" or (kind == "bad_output" and action.is_write):
            self.end(action, "succeeded", action.lease)
        elif kind in ("refused", "bad_output") or not (left or kind == "shutdown" or action.may_fall_back):
            self.end(action, "failed")
        else:
            action.status, action.lease, action.apart = "queued", None, action.apart or kind == "lost"
            if kind == "shutdown":
                action.attempts -= 1
                action.events.append("handed_back")
            elif left:
                action.retry_at = retry_at
                action.events.append("retrying")
            else:
                self.fall_back(action)
