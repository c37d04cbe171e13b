"""When an action may start, and what follows from the way its attempt ends."""

from ..releases import MAX_ATTEMPTS
from .action import ATTEMPTS_OF_ASKER, DEFERRALS, DOUBTFUL, MOST_LOSSES, OPEN, VERDICTS
from .inner_writes import any_stands


class Attempts:
    def may_not_start(self, action):
        """A change in doubt is repeated unasked only while its tool is safe to repeat."""
        repeats = action.doubt or (action.lender and not (action.replay_of or action.resumes))
        is_barred = self.is_forbidden(action) or (repeats and self.release.effect(action.runs_as) == "write")
        return is_barred and not action.till

    def overtakes(self, action):
        """A delayed call takes its place later, which is not modelled."""
        line = [each for each in self.actions.values() if each.holds_line and each.place]
        if action.borrows_from:
            siblings = [each for each in line if each.borrows_from is action.borrows_from]
            return action in siblings[1:]
        return action in line and any(each.place < action.place for each in line)

    def needs_review(self, action):
        return not (action.is_internal or action.till) and action.terms != self.release.terms(action.runs_as)

    def review(self, action):
        self.leave_cache(action)
        action.terms = self.release.terms(action.runs_as)
        self.accept_again(action)
        self._ask_if_needed(action)
        action.events += ["held"] if action.status == "awaiting_approval" else ["judged"] if action.judged_order else []
        self.note_question(action)

    def start(self, action, lease):
        action.status, action.lease, action.ran_earlier, action.ran = "running", lease, action.ran, True
        action.effect, action.started_at = self.release.effect(action.runs_as), self.now
        action.attempts, action.told = action.attempts + (not action.till), action.cancel
        action.events.append("started")

    def may_fall_back(self, action):
        return action.may_fall_back and not any_stands(action) and not self.tool_keys.get(action.fallback_key)

    def fall_back(self, action):
        action.fell_back_after = action.attempts
        action.terms = action.release.terms(action.runs_as)
        if action.via_key:
            self.tool_keys[action.via_key] = action
        action.events.append("fell_back")

    def report(self, action, lease, kind, retry_at):
        if action.lease != lease:
            return
        defers_again = action.till and (kind == "retry" or (kind in DOUBTFUL and action.effect != "write"))
        if action.status == "running" and action.completion and kind not in ("returned", "bad_output"):
            self._end_as_completed(action)
        elif action.status == "running" and kind in ("unstarted", "invalid", "asks"):
            self._never_started(action, kind)
        elif action.status == "running" and (kind in DEFERRALS or defers_again):
            action.polls = action.polls or kind == "polls"
            self._defer(action, retry_at)
        elif action.status == "running":
            if not (action.asks_about and kind in VERDICTS and self._answer(action, kind)):
                self._effect_table(action, kind, retry_at)
        elif kind in ("returned", "bad_output") and action.status != "succeeded":
            action.lease = None
            self._succeed_after_all(action, lease)
        elif action.status == "unknown" and (kind == "refused" or not (action.till or kind in DOUBTFUL + DEFERRALS)):
            action.lease, action.disowned = None, True
            self.end(action, "failed")

    def release_lease(self, action, lease, is_over):
        """The attempt has made its last report, or its lease has lapsed."""
        if action.status in OPEN or action.lease != lease:
            return
        if is_over:
            action.lease, action.over_at = None, self.now
        self._have_reconciled(action)

    def _never_started(self, action, kind):
        action.attempts, action.lease = action.attempts - (not action.till), None
        action.ran = action.ran_earlier or (kind == "asks" and any_stands(action))
        if action.cancel and not action.till:
            self.end(action, "cancelled")
        elif kind == "asks":
            action.status, action.asked_at, action.asks_itself = "awaiting_approval", self.now, True
            action.events.append("held")
            self.note_question(action)
        elif kind == "invalid":
            self.refuse(action)
            action.over_at = self.now
            self._have_reconciled(action)  # a poll leaves its write unknown
        else:
            action.status = "queued"
            action.events.append("handed_back")

    def _effect_table(self, action, kind, retry_at):
        is_write = action.effect == "write"
        if is_write and kind in DOUBTFUL:
            return self.end(action, "unknown")
        lease, action.lease = action.lease, None
        action.doubt = action.doubt and not (action.till and kind == "refused")  # its word on the job itself
        is_cancelled = action.cancel and (kind == "retry" or not is_write or (kind == "refused" and action.told))
        if not is_cancelled and (kind == "returned" or (kind == "bad_output" and is_write)):
            action.doubt = False
            return self.end(action, "succeeded", lease)
        is_refusal = kind in ("refused", "retry")
        action.doubt = action.doubt or (action.effect != "read" and not is_refusal)
        action.losses += kind == "lost"
        most = ATTEMPTS_OF_ASKER if action.asks_about else MAX_ATTEMPTS + (action.fell_back_after or 0)
        may_retry = action.attempts < most and action.losses < MOST_LOSSES
        if is_cancelled:
            self.end(action, "cancelled")
        elif kind in VERDICTS or not (may_retry or kind == "shutdown" or self.may_fall_back(action)):
            self.end(action, "unknown" if is_refusal and action.doubt else "failed")
        else:
            action.status = "queued"
            if kind == "shutdown":
                action.attempts -= 1
                action.events.append("handed_back")
            elif may_retry:
                action.retry_at = retry_at
                action.events.append("retrying")
            else:
                self.fall_back(action)
