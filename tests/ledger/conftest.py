import pytest

from ..limits.conftest import simulate
from .steps import Machine, take

__all__ = ["simulate"]


@pytest.fixture(scope="module")
def redis(redis_server):
    with redis_server.client(db=9) as client:  # apart from other tests' keys, since the rig lists them
        yield client


@pytest.fixture
def after(redis):
    """Takes steps on the ledger and its model. Gives the machine, its rig and the actions' ids, by age."""
    machine = Machine(redis, set())

    def take_steps(steps):
        for step in steps.split(";"):
            take(machine, step)
        return machine, machine.rig, list(machine.model.actions)

    yield take_steps
    machine.rig.clear()
