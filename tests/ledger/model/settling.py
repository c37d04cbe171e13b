"""Reconcile functions, and writes that turn out to have succeeded."""

from ..releases import ASKER, RECONCILE_AFTER, TIMEOUT
from .action import LONGEST_PAUSE, OPEN, SHORTEST_PAUSE, Action


class Settling:
    def _succeed_after_all(self, action, output):
        """Nothing that was to take its place starts, and its keys lead to it again."""
        replay = action.replayed_by and action.replayed_by.last_replay()
        self.end(action, "succeeded", output)
        for key in filter(None, (action.tool_key, action.via_key)):
            self._call_off(self.tool_keys.get(key))
            holder = self.tool_keys[key] = self.tool_keys.get(key) or action
            holder.lender = action if holder is not action else holder.lender
        if replay and (replay.is_same_call(action) if replay.is_unjudged else replay.tool_key == action.tool_key):
            self._call_off(replay)
        if replay and replay.status not in (*OPEN, "succeeded", "unknown") and replay.is_same_call(action):
            self._lead_to(replay, action)

    def _call_off(self, action):
        if action and action.till:
            return
        if action and action.status == "running":
            action.cancel = action.cancel or action.effect == "write"
        elif action and action.status in OPEN:
            self.end(action, "cancelled")

    def _have_reconciled(self, action):
        asker_id = action.id + "-r"
        if (action.status, action.tool) == ("unknown", "refund") and not action.replayed_by:
            call = action.order, action.stated, action.planner, action.tenant, None, None, action.release
            asker = Action(asker_id, ASKER, *call, user=action.user, asks_about=action, status="queued")
            asker.retry_at = self.now + SHORTEST_PAUSE
            if asker_id not in self.actions:
                self.record(asker)

    def _may_still_run(self, action):
        is_silent = self.worker_till <= self.now < action.started_at + TIMEOUT
        return action.lease and (self.named_till.get(action.lease, 0) > self.now or is_silent)

    def _answer(self, asker, kind):
        """A "no" counts only if it was asked well after the attempt was over. Returns True to ask again."""
        action = asker.asks_about
        if kind != "refused" and action.status != "succeeded" and not action.disowned:
            return self._succeed_after_all(action, asker.lease)
        if action.status != "unknown":
            return False
        action.over_at = None if self._may_still_run(action) else action.over_at or self.now
        if action.over_at and asker.started_at >= action.over_at + RECONCILE_AFTER:
            return self.end(action, "failed")
        if asker.cancel:
            return False
        pause = max(SHORTEST_PAUSE, self.now - action.ended_at)
        latest = action.over_at + RECONCILE_AFTER if action.over_at else self.now + LONGEST_PAUSE
        asker.retry_at = min(latest, self.now + pause)
        asker.status, asker.lease, asker.attempts = "queued", None, asker.attempts - 1
        asker.events.append("handed_back")
        return True
