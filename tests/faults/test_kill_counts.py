"""How `make kills` sorts calls, by what their callers were told and what took effect."""

import pytest

from benchmarks.kills.trial import Counts, count


@pytest.mark.parametrize(
    ("answer", "effects", "kind"),
    [
        (True, 1, "succeeded"),
        (True, 2, "repeated"),
        (False, 2, "repeated"),
        (None, 3, "repeated"),
        (False, 1, "reported_written"),
        (False, 0, "reported_unwritten"),
        (None, 1, "silent_written"),
        (None, 0, "lost"),
        (True, 0, "lost"),
    ],
)
def test_a_reported_failure_is_no_loss_and_hides_no_repeat(answer, effects, kind):
    assert count([answer], [0] * effects) == Counts(**{kind: 1})
