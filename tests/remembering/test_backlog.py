"""With the recorder away, nothing is dropped that it has yet to read."""

import pytest

from executor_pool.ledger.audit_link import detach
from tests.ledger.rig import DAY, complete

from .audited import registry_of

LARGE = "x" * 5000


@pytest.fixture
def rig(rig):
    rig.deploy(registry_of(), journal_mb=0.05)
    rig.record()
    return rig


def fill(rig):
    """The calls that are accepted before the first is refused."""
    accepted = []
    while (answer := rig.again("send", len(accepted)))[1] == "queued":
        accepted.append(answer[0])
    assert answer[1] == "full"
    return accepted


def test_submits_are_refused_before_the_journal_drops_anything_and_what_was_accepted_ends(rig):
    outer = rig.add("book", {"order": 1})
    lease = rig.start(outer)
    accepted = [outer, *fill(rig), rig.inner(outer, "send")[0]]
    rig.work()
    rig.finish(outer, lease, "returned")
    rig.pass_time(100 * DAY)
    rig.record()
    assert [view["action"]["status"] for view in rig.audit.read(accepted)] == ["succeeded"] * len(accepted)
    assert rig.audit.gaps() == [] and len(fill(rig)) > 10


def test_a_large_payload_waits_for_the_recorder_and_then_goes(rig):
    action = rig.end("send", note=LARGE, output=LARGE)
    assert rig.store.send("purge", {"ids": [action], "by": "operator"}) == ["unrecorded"]
    rig.pass_time(100 * DAY)
    rig.record()
    (view,) = rig.audit.read([action])
    assert (view["input"]["arguments"]["note"], view["output"], rig.kinds_of_keys()["payload"]) == (LARGE, LARGE, 0)


def test_a_pool_that_gives_its_audit_up_goes_on_and_keeps_nothing_for_it(rig):
    rig.end("send", output=LARGE)
    fill(rig)
    assert complete(detach(rig.store, {"by": "operator"}))
    assert rig.again("send")[1] == "queued"
    rig.work()
    rig.pass_time(DAY)
    rig.pass_time(40 * DAY)
    assert rig.leaks() == [] and not {"journal", "payload"} & rig.kinds_of_keys().keys()
