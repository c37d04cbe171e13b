"""What the model holds, and what any end of an action changes."""

from collections import Counter

from ..releases import Release
from .action import OPEN, RUNS
from .inner_writes import above, is_partial


class Ends:
    def __init__(self, now):
        self.now, self.release = now, Release()
        self.actions, self.caller_keys, self.tool_keys, self.cancelled_runs = {}, {}, {}, set()
        self.news = []  # (client, id, status, output) for each result that is due to a client
        self.ends, self.cache, self.cached_reads_ask = Counter(), {}, False
        self.worker_till, self.named_till = 0, {}  # how long the worker, and each lapsed lease, count as alive

    def record(self, new):
        self.actions[new.id], new.events = new, ["submitted"]
        new.number, new.submitted_at, new.kept_by = len(self.actions), self.now, {new.run} - {None}

    def keep(self, action, keepers):
        """Whoever keeps an action keeps the replays that it leads to."""
        action.kept_by |= keepers
        if action.replayed_by and action.status != "succeeded":
            self.keep(action.replayed_by, keepers)

    def in_run(self, run):
        return [action for action in self.actions.values() if run in RUNS.get(action.run, ())]

    def spent(self, run):
        return sum(action.is_charged or action.is_internal for action in self.in_run(run))

    def charged_to_acme(self):
        """As for a run, by any planner and in any run or none."""
        own = (each for each in self.actions.values() if each.tenant == "acme")
        return [each for each in own if each.undoes or (not each.is_internal and each.is_charged)]

    def is_forbidden(self, action):
        return not (action.undoes or action.cleans_up or action.shared) and bool(
            self.cancelled_runs.intersection(RUNS.get(action.run, ()))
        )

    def is_late(self, action):
        return self.now >= action.deadline

    def holder_of(self, caller_key):
        return (holder := self.caller_keys.get(caller_key)) and holder.last_replay()

    def end(self, action, status, output=None):
        is_amended = action.status not in (*OPEN, "new")
        action.was_accepted = action.was_accepted or action.status in OPEN
        if action.awaited and action.has_waited and action.outer.status in OPEN:
            action.outer.waited = True
        action.events.append("amended" if is_amended else "ended")
        action.status, action.output = status, output if status == "succeeded" else None
        if is_amended:
            action.doubt, action.amended = False, True
        else:
            action.ended_at, action.lease = self.now, action.lease if status == "unknown" else None
            clients = action.watchers | (set() if action.is_internal or action.scheduled else {action.planner})
            self.news += [(client, action.id, status, action.output) for client in clients]
        self.ends[action.runs_as, status] += 1
        self.free_if_rejected(action)
        action.settled_at, action.partial = self.now, is_partial(action)
        if self.is_write(action):
            self.reassess(*above(action))
        self.update_unsettled(action)
        if action.undoes and status == "succeeded":
            self.note_undone(action.undoes)
        self.pass_on_keys(action)

    def pass_on_keys(self, action):
        if not action.may_have_taken_effect:
            self.free_keys(action, action.nearest_lender())

    def free_keys(self, action, lender=None):
        for key, keeper in ((action.tool_key, lender), (action.via_key, None)):
            if self.tool_keys.get(key) is action:
                self.tool_keys[key] = keeper

    def free_if_rejected(self, action):
        if action.status == "rejected" and not action.replay_of and not action.kept_by:
            self.caller_keys = {key: held for key, held in self.caller_keys.items() if held is not action}

    def refuse(self, action):
        self.end(action, "unknown" if action.doubt else "failed" if action.ran else "rejected")

    def expire(self, action):
        if self.is_late(action) and action.till:
            self._give_up(action, "failed")
        elif self.is_late(action):
            self.refuse(action) if action.ran else self.end(action, "expired")
