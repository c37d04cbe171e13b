"""Rules for undoing a run's writes."""

from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from ..model.action import OPEN, RUNS
from ..model.undoing import obstacle
from ..releases import UNDOABLE
from .attempts import kinds
from .base import one_of, picks, specs, twice
from .decisions import Decisions


def is_held_in_line(model, undo):
    line = [each for each in model.actions.values() if each.line == undo.line and each.status in OPEN]
    return bool(undo.line) and line[0] is not undo


class Undo(Decisions):
    def __init__(self, *args):
        super().__init__(*args)
        self.undone_keys = {}  # write: what it showed the provider

    @precondition(lambda self: any(action.run for action in self.model.actions.values()))
    @rule(run=one_of(["root", *RUNS]), twice=twice)
    def undo(self, run, twice=False):
        self._send(twice)
        told = [(each["id"], each.get("undo") or each["error"]["code"]) for each in self.rig.undo(specs(run))]
        assert told == self.model.undo(run)

    @rule(tools=st.lists(one_of([*UNDOABLE, "put"]), min_size=1, max_size=3), run=one_of(list(RUNS)), kind=kinds)
    def write_and_undo(self, tools, run, kind):
        for tool in tools:
            self.submit(tool, run=run)
        self.work("returned")
        self.undo(run)
        self.work(kind)

    @precondition(lambda self: any(action.undoes for action in self.model.actions.values()))
    @rule(pick=picks, allow_unknown=st.booleans(), twice=twice)
    def replay_undo(self, pick=0, allow_unknown=False, twice=False):
        undos = [action for action in self.model.actions.values() if action.undoes]
        old, asked = undos[-1 - pick % len(undos)], self._new_id()
        self._send(twice)
        view = self.rig.replay_undo(old.id, asked, allow_unknown=allow_unknown)
        if old.replayed_by:
            assert (view["action"]["id"], view["duplicate"]) == (old.replayed_by.id, True)
        elif self.model.may_replay(old, allow_unknown) and not obstacle(old.undoes, RUNS[old.run][-1]):
            assert view["action"]["id"] == asked
            self.model.take_over(old, self.model.begin_undo(old.undoes, asked, replay_of=old))
        else:
            assert "error" in view

    def _after_claim(self, started):
        super()._after_claim(started)
        for action in started:
            item = self.claimed[action, action.lease]
            key = item["action"].get("idempotency_key", action.id)
            if write := action.undoes:
                assert not is_held_in_line(self.model, action)
                assert (item["input"]["undone"], key) == (write.output, f"{write.id}-u")
                self.undone_keys[write] = self.rig.state(write.id).get("idempotency_key")
            elif action.tool_key and not (action.replay_of or action.lender):
                by_age = list(self.model.actions.values())
                for write, spent in self.undone_keys.items():
                    if write.is_undone and by_age.index(action) > by_age.index(write.undone_by):
                        assert key != spent
