"""Which writes a run's undo reverses, and what follows once one is undone."""

from ..releases import UNDOABLE
from .action import OPEN, RUNS, Action
from .inner_writes import above, any_stands, below


def _is_within(run, scope):
    return scope in RUNS.get(run, ())


def _is_shared(write, scope):
    return not all(_is_within(caller, scope) for caller in (write.run, *write.relied_on))


def _has_undone_part(outer):
    return outer.reversed or any(write.undone_by for write in below(outer))


def _is_covered_by(write, outer):
    if write.status != "succeeded":
        return False
    if outer.undone_by:
        return write.settled_at <= outer.undone_by.submitted_at
    may_succeed = outer.status in (*OPEN, "succeeded") or (outer.status == "unknown" and not outer.replayed_by)
    return may_succeed and outer.runs_as in UNDOABLE and not _has_undone_part(outer)


def is_reversed(write):
    """By its own undo, or by that of an outer call."""
    return write.is_undone or any(outer.is_undone and _is_covered_by(write, outer) for outer in above(write))


def _unsettled(write):
    return "not_ended" if write.status in OPEN else "outcome_unknown"


def obstacle(write, scope):
    """The code of the error that keeps the write from being undone, if any."""
    if write.status != "succeeded":
        return _unsettled(write)
    if write.runs_as not in UNDOABLE:
        return "no_undo"
    if _is_shared(write, scope):
        return "shared"
    if _has_undone_part(write):
        return "no_undo"
    for inner in below(write):
        if inner.runs_as in UNDOABLE and (
            inner.status in OPEN or (inner.status == "unknown" and not inner.replayed_by)
        ):
            return _unsettled(inner)
        if inner.status == "succeeded" and _is_shared(inner, scope):
            return "shared"
    relied_on = (outer for outer in above(write) if outer.status == "succeeded" and outer.was_relied_on)
    return "shared" if any(_is_shared(outer, scope) for outer in relied_on) else None


class Undoing:
    def may_need_undo(self, action):
        is_own = not any(each.is_internal for each in (action, *action.outers))
        may_count = action.status in (*OPEN, "succeeded", "unknown") or action.doubt
        return (
            self.is_write(action) and is_own and may_count and (action.status == "succeeded" or not action.replayed_by)
        )

    def note_reliance(self, write, new):
        caller = new.run or (new.planner != write.planner and new.planner)
        if write.run and caller and caller != write.run and self.may_need_undo(write):
            write.relied_on, write.was_relied_on = write.relied_on | {caller}, True

    def undo(self, scope):
        """For each write that the run is told of, the latest first: its id, and that of its undo or an error's code."""
        for action in self.actions.values():
            action.relied_on = {caller for caller in action.relied_on if not _is_within(caller, scope)}
        writes = sorted(filter(self.may_need_undo, self.in_run(scope)), key=lambda each: each.ended_at or self.now)
        covers, answers = {}, {}
        for write in reversed(writes):
            outers = above(write) if write.runs_as in UNDOABLE and not write.undone_by else []
            cover = next((each for each in outers if _is_within(each.run, scope) and _is_covered_by(write, each)), None)
            if cover:
                covers[write] = cover
            elif write.undone_by or not obstacle(write, scope):
                answers[write] = (write.undone_by or self.begin_undo(write, f"{write.id}-u", line=scope)).id
            else:
                answers[write] = obstacle(write, scope)

        def answer(write):
            return answer(covers[write]) if write in covers else answers.get(write)

        return [(write.id, answer(write)) for write in reversed(writes) if answer(write)]

    def begin_undo(self, write, undo_id, **more):
        call = write.order, write.stated, write.planner, write.tenant, None, write.run, write.release
        undo = Action(undo_id, f"{write.runs_as}.undo", *call, user=write.user, undoes=write, status="queued", **more)
        self.record(undo)
        write.undone_by, original = undo, undo.replay_of
        undo.place = original.place if original and original.holds_line else undo.number
        return undo

    def note_undone(self, write):
        for inner in below(write):
            inner.voided |= inner.status == "succeeded" and inner.settled_at <= write.undone_by.submitted_at
        write.voided = True
        self.free_keys(write)
        for outer in above(write):
            outer.reversed = True
        for outer in above(write):
            if outer.status == "succeeded" and not any_stands(outer):
                self.free_keys(outer)
        self.reassess(*above(write))
