"""What all rules share: the real ledger, the model, and the comparison of the two after each step."""

import itertools

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from ..comparison import compare
from ..model import Model
from ..model.action import (
    BUDGET_CALLS,
    CALLS_OF_ACME,
    RUNS,
    TENANT_OF_RUN,
)
from ..releases import APPROVAL_LAPSE, Release, registry_of
from ..rig import SECOND, Rig

one_of = st.sampled_from
picks, twice = one_of(range(8)), st.booleans()


def specs(run):
    own = {"root": {"budget": {"calls": BUDGET_CALLS}}, "other": {"tenant": TENANT_OF_RUN["other"]}}
    return [{"planner": "agent", "id": name, **own.get(name, {})} for name in reversed(RUNS.get(run, ()))] or None


class Base(RuleBasedStateMachine):
    """`pick` chooses among candidates, newest first. With `twice` the script's first reply is lost."""

    def __init__(self, redis, edges):
        super().__init__()
        self.rig = Rig(redis, registry_of(Release()), approval_lapse_seconds=APPROVAL_LAPSE / SECOND)
        self.rig.store.send("budget", {"tenant": "acme", "figures": {"calls": CALLS_OF_ACME}})
        self.model, self.edges = Model(self.rig.now), edges
        self.attempts = []  # (action, lease) for each that has not made its last report
        self.leases = {}  # lease: [when it lapses, the actions that it still holds]
        self.claimed = {}  # (action, lease): what its worker was handed
        self.sent = []  # requests that have had their effect
        self.searches = {}  # (action, lease): when it was claimed, unless it was handed back unstarted
        self.upkeep_at, self.reap_from, self._ids = None, 0, itertools.count()

    def _pick(self, pick, *preferred, internal=True):
        everything = [action for action in self.model.actions.values() if internal or not action.is_internal]
        actions = [action for action in everything if action.status in preferred] or everything
        return actions[-1 - pick % len(actions)]

    def _new_id(self):
        """The ledger breaks some ties by id, so random ones would give one seed more than one course."""
        return f"{next(self._ids):027x}"

    def _send(self, twice):
        """Says how the next script is sent."""
        self.rig.store.twice = twice

    @precondition(lambda self: self.sent)
    @rule(pick=one_of(range(30)))
    def send_again_much_later(self, pick):
        self.rig.store.send(*self.sent[-1 - pick % len(self.sent)])

    @invariant()
    def agrees_with_the_model(self):
        compare(self.rig, self.model)
