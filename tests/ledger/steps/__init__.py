"""Does each step to the real ledger and to the model, and compares the two. Each file has the rules of one subject."""

from .middleware import Middleware
from .nested_calls import NestedCalls
from .schedules import Schedules


class Machine(Middleware, NestedCalls, Schedules):
    """All the rules."""


def take(machine, step):
    """Takes a step that is written as a rule and its arguments, such as "submit refund 2 key=k1"."""
    rule, *words = step.split()
    if rule == "expect":
        assert [machine.rig.status(action_id) for action_id in machine.model.actions] == words
        return
    pairs = [word.rpartition("=")[::2] for word in words]
    pairs = [(name, int(value) if value.isdigit() else value) for name, value in pairs]
    getattr(machine, rule)(*(value for name, value in pairs if not name), **{n: value for n, value in pairs if n})
    machine.agrees_with_the_model()
    machine.agrees_on_the_schedule()
