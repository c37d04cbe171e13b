"""Cancels, decisions, and calls that are finished from outside."""

from .action import DEFERRED_FOR, OPEN, POLL_EVERY


class Waits:
    def cancel(self, action, planner):
        if action.status == "unknown" and action.till and action.cancel:
            return "stopping"
        if action.status not in OPEN:
            return "cancelled" if action.status == "cancelled" else "ended"
        if planner != action.planner or action.shared:
            return "not_owner"
        if action.till:
            return self._cancel_deferred(action)
        asked_before, action.cancel, action.stop = action.stop, True, True
        if action.status == "running":
            action.events += [] if asked_before else ["cancel_requested"]
            return "stopping"
        self.end(action, "cancelled")
        return "cancelled"

    def _cancel_deferred(self, action):
        asked_before, action.cancel = action.cancel, True
        if not asked_before:
            self._tell_of_cancel(action)
        return "cancelled" if action.status == "cancelled" else "stopping"

    def _tell_of_cancel(self, action):
        if not action.polls:
            return self._give_up(action, "cancelled")
        action.status, action.poll_at = "running" if action.lease else "queued", 0
        action.events.append("cancel_requested")

    def _give_up(self, action, status):
        self.end(action, "unknown" if action.effect == "write" else status)
        self._have_reconciled(action)

    def _defer(self, action, retry_at):
        was_told, action.till = action.till and action.told, action.till or self.now + DEFERRED_FOR
        action.lease, action.stop, action.doubt = None, False, action.effect != "read"
        would_start_anew = action.polls and action.effect == "write" and not (action.checkpoint or action.writes)
        if was_told or action.till <= self.now or would_start_anew:
            return self._give_up(action, "cancelled" if was_told else "failed")
        poll_at = max(self.now + POLL_EVERY, retry_at)
        action.poll_at = poll_at if action.polls and poll_at < action.till else 0
        action.events.append("deferred")
        if action.cancel:
            self._tell_of_cancel(action)

    def fire_timers(self, action):
        self.expire(action)
        if action.retry_at <= self.now:
            action.retry_at = 0
        if action.status == "running" and 0 < action.poll_at <= self.now:
            action.status, action.poll_at = "queued", 0
        if action.status in OPEN and 0 < action.till <= self.now and not action.was_overdue:
            action.was_overdue = True
            if not action.lease:
                self._give_up(action, "failed")

    def complete(self, action, status):
        """Returns whether the completion counted."""
        self.expire(action)
        overrules = (action.status, status) == ("failed", "succeeded") and action.amended and not action.disowned
        if action.completion or not action.ran or not (action.status in (*OPEN, "unknown") or overrules):
            return False
        action.completion = status
        if action.status not in OPEN:
            self._succeed_after_all(action, "completed") if status == "succeeded" else self.end(action, status)
        elif not action.lease:
            self._end_as_completed(action)
        return True

    def _end_as_completed(self, action):
        action.doubt = False
        self.end(action, action.completion, "completed")

    def decide(self, action, verdict):
        """Returns whether the decision counted."""
        self.expire(action)
        if action.status != ("awaiting_approval" if verdict in ("approve", "deny") else "unknown"):
            return False
        if verdict == "approve":
            action.status, action.approved = "queued", action.approved or not action.asks_itself
            action.retry_at = action.start_at if action.start_at > self.now else 0
            action.events.append("approved")
        elif verdict == "deny":
            self.refuse(action)
        elif verdict == "failed":
            self.end(action, "failed")
        else:
            self._succeed_after_all(action, "resolved")
        return True
