"""What an outer call has changed through its inner calls."""

from .action import OPEN, RUNS


def reach(action, step):
    """All that `step` leads to from the action, nearest first."""
    found = [action]
    for each in found:
        found += [other for other in dict.fromkeys(step(each)) if other not in found]
    return found[1:]


def above(action):
    return reach(action, lambda each: each.callers)


def _writes_and_replay(write):
    replay = [write.replayed_by] if write.replayed_by and write.status != "succeeded" else []
    return [] if write.is_undone else [*write.writes, *replay]


def below(action):
    return reach(action, lambda each: each.writes if each is action else _writes_and_replay(each))


def _has_own_effect(write):
    if write.status == "succeeded":
        return not (write.is_undone or write.reversed)
    return write.status in (*OPEN, "unknown") or write.doubt


def any_stands(action):
    return any(map(_has_own_effect, below(action)))


def stands(write):
    return any(map(_has_own_effect, [write, *reach(write, _writes_and_replay)]))


def is_partial(action):
    return action.status not in (*OPEN, "succeeded") and action.ran and any_stands(action)


class InnerWrites:
    def is_write(self, action):
        return (action.effect or self.release.effect(action.tool)) != "read"

    def add_caller(self, write, outer):
        if outer is not write and outer not in write.callers and write not in above(outer):
            write.joiners.append(outer)

    def note_inner(self, action, outer):
        """The outer call has made or joined the action."""
        self.keep(action, {outer})
        if self.is_write(action):
            outer.writes += [] if action in outer.writes else [action]
            self.add_caller(action, outer)
            self.reassess(outer, *above(outer))

    def accept_again(self, action):
        """A call that gets new terms is kept by its outer call as a new one is, even if that had let go of it."""
        self.keep(action, {action.outer} - {None})

    def let_go_of_inner_calls(self):
        """An outer call that has succeeded will not run again, so a timer ends its hold on its inner calls."""
        for action in self.actions.values():
            action.kept_by = {each for each in action.kept_by if each in RUNS or each.status != "succeeded"}
            self.free_if_rejected(action)

    def reassess(self, *outers):
        for outer in outers:
            if outer.status not in (*OPEN, "unknown") and is_partial(outer) != outer.partial:
                outer.partial = not outer.partial
                if outer.partial and outer.tool_key and not self.tool_keys.get(outer.tool_key):
                    self.tool_keys[outer.tool_key] = outer
                self.pass_on_keys(outer)
                self.update_unsettled(outer)

    def inherit(self, new, earlier):
        standing = [write for write in earlier.writes if stands(write) and write not in new.writes]
        new.writes += standing
        for write in standing:
            self.keep(write, {new})
        new.lineage = earlier.lineage if new.writes else new.lineage

    def reads_again(self, holder, new):
        """A call that takes up another's work reads afresh what no write of that work can have depended on."""
        outer = new.outer
        if not (outer and holder.outer and holder.outer is not outer and holder.status == "succeeded"):
            return False
        if self.is_write(holder) or outer in holder.kept_by or holder.number > outer.number or new.follows_replay:
            return False
        return not any(holder.number < write.number < outer.number for write in outer.writes)
