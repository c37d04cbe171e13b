"""Calls of which only a worker can work out the key. Its verdict takes the steps that admission has left out."""

from .action import OPEN


class Verdicts:
    def judge(self, action):
        action.awaits_verdict, action.terms = False, self.release.terms(action.tool)
        action.retry_at = action.start_at if action.start_at > self.now else 0
        self._admit(action) if action.is_unjudged else self._take_change(action)
        if action.is_unjudged:  # it has ended, and keeps the input that it came with
            action.pinned = None

    def compare_with(self, action, rival):
        """The same call runs with the same default."""
        both_leave_out = action.stated is None and (rival.stated is None or rival.carries_default)
        action.pinned = rival.amount if both_leave_out and rival.is_same_call(action) else None

    def _admit(self, new):
        original, had_put_off = new.keyed_original, new.puts_off_key
        before = new.lender, new.resumes
        new.judged_order, new.puts_off_key = new.order, False
        holder, rejected = self._by_caller_key(new) if had_put_off else (None, False)
        if holder:
            return self._end_as_duplicate(new, self._join(holder, new))
        if not rejected:
            holder, rejected = self._by_tool_key(new)
        if holder and original and original.tool_key not in (None, new.tool_key):
            rejected = True  # a correction that would only join another call
        if not rejected and (holder := holder or self.repeated(new)):
            return self._end_as_duplicate(new, self._join_another(holder, new))
        if rejected or self._is_over_budget(new):
            new.judged_order, new.puts_off_key, (new.lender, new.resumes) = None, had_put_off, before
            return self.refuse(new)
        if new.caller_key:
            self._hold(new.caller_key, new)
            new.took_key = True
        self.tool_keys[new.tool_key] = new
        if earlier := new.resumes or new.lender:
            self.inherit(new, earlier)
        self.accept_again(new)
        new.events.append("judged")

    def _end_as_duplicate(self, new, holder):
        new.same_as, new.judged_order, new.took_key = holder, None, bool(new.caller_key)
        if new.awaited and holder.status in OPEN:
            holder.is_hurried, holder.awaited = True, holder.awaited or holder.outer is new.outer
        self.refuse(new)

    def _take_change(self, action):
        """An approver's arguments move the key only now, and end the call if that is taken."""
        if action.order != action.judged_order:
            key = action.tool, action.tenant, action.order
            if not self.may_move_key(action, key):
                return self.refuse(action)
            self.move_key(action, action.tool_key, key)
            action.judged_order = action.order
        self.accept_again(action)
        action.events.append("judged")

    def may_move_key(self, action, key):
        """Only the action that it replays lends it one."""
        holder = self.tool_keys.get(key)
        return not holder or (holder is action.replay_of and holder.status != "succeeded" and not action.via_key)

    def move_key(self, action, old, new):
        if self.tool_keys.get(old) is action:
            self.tool_keys[old] = action.nearest_lender()
        action.lender, self.tool_keys[new] = self.tool_keys.get(new), action
