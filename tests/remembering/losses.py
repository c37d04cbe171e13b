"""The ways in which a test has Redis lose data that the audit has recorded."""

import pytest

RUN = [{"planner": "agent", "id": "trip"}]
both_losses = pytest.mark.parametrize("is_emptied", [False, True], ids=["old copy", "emptied"])


def lose(rig, copy=()):
    rig.record()
    rig.load(copy)
    rig.record()
