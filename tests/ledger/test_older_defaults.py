"""A call that replays or takes up an earlier one runs with that one's defaults, and is still the call that was sent."""

import pytest

from .rig import DAY
from .steps.base import specs

PARTIAL = "submit refund; claim; call_within send; finish refused; work returned; deploy default"
WAYS = {
    "it finishes a partial call": ("refund", f"{PARTIAL}; submit refund key=k1"),
    "it repeats a call in doubt": (
        "save",
        "submit save; work timeout; work timeout; deploy default; submit save key=k1",
    ),
    "it is a replay": ("send", "submit send key=k1; work refused; deploy default; replay"),
    "it is a replay's replay": (
        "send",
        "submit send key=k1; work refused; deploy default; replay; work refused; replay",
    ),
}


@pytest.mark.parametrize(("tool", "steps"), WAYS.values(), ids=WAYS)
def test_its_key_leads_to_it_when_the_call_is_sent_again(after, tool, steps):
    _, rig, (*_, last) = after(f"{steps}; work returned")
    assert rig.read([last])[0]["input"]["arguments"] == {"order": 1, "amount": 1}
    assert rig.submit(tool, {"order": 1, "amount": 2}, key="k1")["action"]["error"]["code"] == "key_conflict"
    for _ in ("while it is kept", "when only its keys are"):
        assert rig.add(tool, {"order": 1}, key="k1") == rig.add(tool, {"order": 1, "amount": 1}, key="k1") == last
        assert tool == "send" or rig.add(tool, {"order": 1}) == last
        rig.pass_time(2 * DAY)


def test_a_run_cannot_repeat_it_once_it_is_unknown(after):
    _, rig, (*_, last) = after(
        "submit send run=sub; claim; call_within credit; finish refused; work returned; deploy default; "
        "submit send run=sub; work crashed"
    )
    assert rig.add("send", {"order": 1}, runs=specs("sub")) == last


def test_an_inner_call_that_joined_one_with_the_default_stated_joins_it_after_a_new_default(after):
    machine, _, (write, _) = after(
        "submit credit amount=1; work returned; submit put; claim; call_within credit; finish retry; deploy default; "
        "claim; claim; call_within credit"
    )
    assert machine.model.actions[write].events.count("joined") == 2


@pytest.mark.parametrize(
    ("first", "second", "code"),
    [
        ("amount=2", "", "key_conflict"),
        ("", "amount=2", "key_conflict"),
        ("amount=1", "", "duplicate"),
        ("", "amount=1", "duplicate"),
        ("", "", "duplicate"),
    ],
)
def test_a_call_that_is_judged_after_a_new_default_is_compared_as_it_was_accepted(after, first, second, code):
    _, rig, (_, later) = after(
        f"submit book {first}; work returned; submit book {second}; deploy default; await_verdicts"
    )
    assert rig.state(later)["error"]["code"] == code
