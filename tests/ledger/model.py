"""The promises as a plain program, which knows nothing of Redis."""

from dataclasses import dataclass, field

OPEN = ("awaiting_approval", "queued", "running")
DOUBTFUL = ("crashed", "timeout", "cancelled", "shutdown", "lost")
MAX_ATTEMPTS, APPROVAL_LAPSE, BUDGET_CALLS = 2, 60_000, 3
EFFECTS = {"read": "read", "flaky": "read", "put": "idempotent", "send": "write", "refund": "write", "wire": "write"}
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
    kept_by: set = field(default_factory=set)

    @property
    def call(self):
        return self.tool, self.order, self.amount

    @property
    def tool_key(self):
        return (self.tool, self.order) if self.tool in KEYED else None

    @property
    def caller_key(self):
        return (self.planner, self.key) if self.key else None

    @property
    def is_write(self):
        return EFFECTS[self.tool] == "write"

    @property
    def may_fall_back(self):
        return self.tool == "flaky" and self.fell_back_after is None

    def is_late(self, now):
        if self.ran or self.status not in OPEN:
            return False
        lapsed = self.status == "awaiting_approval" and now >= self.submitted_at + APPROVAL_LAPSE
        return lapsed or (self.expires_at is not None and now >= self.expires_at)

    def nearest_lender(self):
        lender = self.lender
        while lender and lender.status not in ("succeeded", "unknown"):
            lender = lender.lender
        return lender


class Model:
    def __init__(self):
        self.actions, self.caller_keys, self.tool_keys, self.cancelled_runs = {}, {}, {}, set()

    def in_run(self, run):
        return [action for action in self.actions.values() if run in RUNS.get(action.run, ())]

    def spent(self, run):
        """What never ran gives its share of the budget back."""
        return sum(action.ran or action.status in OPEN for action in self.in_run(run))

    def is_forbidden(self, action):
        return bool(self.cancelled_runs.intersection(RUNS.get(action.run, ())))

    def end(self, action, status):
        action.status = status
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
                    self.caller_keys[new.caller_key] = holder
                return self._join(holder, new)

        rejected = rejected or ("root" in RUNS.get(new.run, ()) and self.spent("root") >= BUDGET_CALLS)
        self.actions[new.id] = self._join(new, new)
        if new.key and not conflict and (not rejected or (new.run and not original)):
            self.caller_keys[new.caller_key] = new
        if rejected:
            new.status = "rejected"
            return new
        if new.tool_key:
            self.tool_keys[new.tool_key] = new
        new.status = "awaiting_approval" if new.tool in APPROVED else "queued"
        self._take_over(original, new)
        return new

    def _join(self, holder, new):
        holder.kept_by |= {new.run} - {None}
        return holder

    def _take_over(self, original, replay):
        if original:
            original.replayed_by = replay
            replay.kept_by |= original.kept_by
            self.caller_keys |= {key: replay for key, held in self.caller_keys.items() if held is original}

    def start(self, action, lease):
        action.status, action.lease, action.ran_earlier, action.ran = "running", lease, action.ran, True
        action.attempts += 1

    def cancel(self, action, planner):
        if action.status not in OPEN:
            return "cancelled" if action.status == "cancelled" else "ended"
        if planner != action.planner:
            return "not_owner"
        action.cancel = True
        if action.status == "running":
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
        else:
            self.end(action, "rejected" if verdict == "deny" else verdict)
            action.output = "resolved" if verdict == "succeeded" else None
        return True

    def report(self, action, lease, kind, retry_at):
        if action.lease != lease:
            return
        if action.status == "running" and kind in ("unstarted", "invalid"):
            self._never_started(action, kind)
        elif action.status == "running":
            self._effect_table(action, kind, retry_at)
        elif action.status == "unknown" and kind not in DOUBTFUL:
            self.end(action, "succeeded" if kind in ("returned", "bad_output") else "failed")
        if action.status == "succeeded" and action.output is None:
            action.output = lease

    def _never_started(self, action, kind):
        action.attempts, action.ran = action.attempts - 1, action.ran_earlier
        if action.cancel:
            self.end(action, "cancelled")
        elif kind == "invalid":
            self.refuse(action)
        else:
            action.status, action.lease = "queued", None

    def _effect_table(self, action, kind, retry_at):
        left = MAX_ATTEMPTS - action.attempts + (action.fell_back_after or 0)
        if action.is_write and kind in DOUBTFUL:
            self.end(action, "unknown")
        elif action.cancel and (kind == "retry" or not action.is_write):
            self.end(action, "cancelled")
        elif kind == "returned" or (kind == "bad_output" and action.is_write):
            self.end(action, "succeeded")
        elif kind in ("refused", "bad_output") or not (left or kind == "shutdown" or action.may_fall_back):
            self.end(action, "failed")
        else:
            action.status, action.lease, action.apart = "queued", None, action.apart or kind == "lost"
            if kind == "shutdown":
                action.attempts -= 1
            elif left:
                action.retry_at = retry_at
            else:
                action.fell_back_after = action.attempts
