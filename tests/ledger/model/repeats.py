"""A run's repeat of a write that may have taken effect."""

from .action import OPEN, RUNS


def is_unsettled(action):
    return action.status not in (*OPEN, "succeeded") and action.may_have_taken_effect


def _predecessor(action):
    return action.resumes or action.lender or action.replay_of


class Repeats:
    def update_unsettled(self, action):
        if not action.run or action.effect == "read" or action.is_internal:
            return
        earlier = _predecessor(action)
        action.is_listed = is_unsettled(action)
        if action.is_listed:
            if earlier and not action.replay_of and "unknown" not in (action.status, earlier.status):
                earlier.is_listed = False
        elif action.status == "succeeded":
            while earlier and earlier.status != "succeeded":
                earlier.is_listed, earlier = False, _predecessor(earlier)
        elif earlier and action.writes and not earlier.replayed_by:
            earlier.is_listed = bool(earlier.run) and is_unsettled(earlier)

    def _must_join(self, earlier):
        return earlier.status == "unknown" or (earlier.bars_repeat and self.release.effect(earlier.tool) == "write")

    def _take_up(self, new, earlier):
        new.resumes, new.lender = (None, earlier) if earlier.bars_repeat else (earlier, None)

    def repeated(self, new):
        """The unsettled write that the call must join, if any. It may take up the work of another."""
        if new.lender or new.resumes or new.replay_of:
            return None
        if new.repeats and is_unsettled(new.repeats):
            return new.repeats if self._must_join(new.repeats) else self._take_up(new, new.repeats)
        if not new.run or self.release.effect(new.tool) == "read":
            return None
        newest = None
        for earlier in reversed(self.in_run(RUNS[new.run][-1])):
            if (
                earlier.is_listed
                and (earlier.tenant, earlier.user) == (new.tenant, new.user)
                and earlier not in new.outers
                and earlier.answers(new)
            ):
                if self._must_join(earlier):
                    return earlier
                if earlier.is_same_call(new):
                    if not new.judged_order:
                        new.run_like(earlier)
                    newest = newest or earlier
        return newest and self._take_up(new, newest)
