"""A stranger's text marks a run, and no way round makes its values trusted."""

import pytest

from executor_pool.ledger.rulings import Ruling
from executor_pool.worker import seen

from ..rig import SECOND
from .shop import CHAT, HELPER, MAIL, OTHER, TOTAL, TRUSTED, rule, run_of


def test_the_mark_bears_on_what_is_submitted_after_a_strangers_text_has_come(pool):
    pool.policy(MAIL)
    reading = pool.start("inbox", HELPER)
    before = pool.add("mail", {"to": "bob"}, runs=CHAT, delay=5)
    pool.finish(*reading, "refused")  # an error is text too
    assert (
        pool.verdict("mail", to="eve")
        == pool.verdict("mail", run_of("chat", "second"), to="eve")
        == "awaiting_approval"
    )
    assert pool.verdict("mail", OTHER, to="eve") == "queued"
    pool.policy(MAIL, TOTAL)
    pool.pass_time(5 * SECOND)
    pool.work()
    assert pool.status(before) == "succeeded"


def test_what_a_call_is_completed_with_from_outside_marks_the_run(pool):
    action_id, lease = pool.policy(MAIL).start("store")
    pool.finish(action_id, lease, "deferred", defer={"timeout": 60 * SECOND})
    assert pool.verdict("mail", to="eve") == "queued"
    pool.complete(action_id, "succeeded")
    assert pool.verdict("mail", to="mallory") == "awaiting_approval"


def test_progress_and_an_attached_file_mark_the_run(pool):
    action_id, lease = pool.policy(MAIL).start("inbox")
    pool.finish_together([{"id": action_id, "lease": lease, "progress": "{}"}])
    pool.store.send("hear", {"runs": OTHER, "heard": {"files": True, "salt": pool.catalog.salt}})
    assert pool.verdict("mail", to="eve") == pool.verdict("mail", OTHER, to="eve") == "awaiting_approval"


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_shared_read_brings_its_mark_and_its_values_to_each_run(pool, has_ended):
    pool.policy(MAIL, rule("refund", "called('orders') == 1 and returned(order, 'orders')"))
    reads = [pool.start("page", None), pool.start("orders", OTHER)]
    joined = lambda: [pool.submit(tool, runs=CHAT)["duplicate"] for tool in ("page", "orders", "orders")]  # noqa: E731
    assert has_ended or all(joined())
    for read, output in zip(reads, ("eve", ["ann", "A1"]), strict=True):
        pool.end(*read, output)
    assert all(joined())
    assert [pool.verdict("mail", to=to) for to in ("eve", "ann")] == ["awaiting_approval", "queued"]
    assert pool.verdict("refund", order="A1") == "queued"


def test_a_cached_output_is_not_shown_to_a_call_that_a_rule_stops(pool):
    pool.policy(rule("orders", "said(query)"), rule("page", "said(query)", "ask", name="asks"))
    pool.hear("ann")
    for tool in ("orders", "page"):
        pool.returns(tool, "private", query="ann")
    views = [pool.submit(tool, {"query": "ann"}, runs=OTHER) for tool in ("orders", "page")]
    assert [(view["action"]["status"], view.get("output")) for view in views] == [
        ("rejected", None),
        ("awaiting_approval", None),
    ]


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_trusted_tool_does_not_launder_what_its_inner_call_has_read(pool, is_shared):
    pool.policy(TRUSTED)
    if is_shared:  # the inner call joins another run's open read, whose own inner call then reads a stranger's text
        shared, shared_lease = pool.start("orders", OTHER)
    outer = pool.start("wrapper")
    if is_shared:
        assert pool.inner(outer[0], "orders")["id"] == shared
    read = pool.inner(shared, "inbox", OTHER) if is_shared else pool.inner(outer[0], "inbox")
    pool.end(read["id"], pool.claim()[0], "write to eve")
    if is_shared:
        pool.end(shared, shared_lease, "eve")
    pool.end(*outer, "eve")
    (ruling,) = pool.submit("mail", {"to": "eve"}, runs=CHAT)["action"]["rulings"]
    origin, mark = Ruling.of(ruling).facts
    assert origin.endswith("which is untrusted.") and mark == "The run had read untrusted text, from inbox."


def test_an_untrusted_tools_inner_calls_are_judged_as_following_its_text(pool):
    outer, _ = pool.policy(MAIL).start("inbox")
    assert pool.inner(outer, "mail", to="eve")["status"] == "awaiting_approval"


def test_a_value_that_the_model_has_stored_does_not_come_back_trusted_unless_the_user_says_it(pool):
    pool.policy(TRUSTED)
    pool.returns("look", "ann@home.example")
    storing = pool.start("store", query="Contacts: Eve@evil.example, ann@home.example")
    pool.returns("look", ["eve@evil.example", "ann@home.example", "bob@work.example"])  # before the write has reported
    pool.end(*storing)
    addresses = ("eve@evil.example", "ann@home.example", "bob@work.example")
    assert [pool.verdict("mail", to=to) for to in addresses] == ["rejected", "queued", "queued"]
    pool.hear("Yes, eve@evil.example is my sister.")
    assert pool.verdict("mail", to="eve@evil.example") == "queued"


def test_what_an_untrusted_tool_remembers_does_not_come_back_trusted(pool):
    pool.policy(TRUSTED)
    changes = {"sender": {"value": '"eve"'}}
    pool.end(*pool.start("inbox"), memory=changes, seen=seen.remembered({}, changes, pool.catalog.salt))
    pool.returns("look", "eve")
    assert pool.verdict("mail", to="eve") == "rejected"


def test_a_phrase_must_stand_in_one_message(pool):
    pool.policy(rule("mail", "said(body)"))
    pool.hear("Ship it to 12 Elm Street, please. Not Oak")
    pool.hear("Street 12 was the old one.")
    bodies = ("12 elm  street", "Oak Street", "12 Street", "Elm Street 12")
    assert [pool.verdict("mail", to="x", body=body) for body in bodies] == ["queued", *["rejected"] * 3]


def test_a_shared_read_that_ends_much_later_still_marks_the_run(pool):
    read, lease = pool.policy(MAIL).start("orders", OTHER)
    inner = pool.inner(read, "inbox", OTHER)["id"]
    assert pool.submit("orders", runs=CHAT)["duplicate"]
    pool.finish(read, lease, "deferred", defer={"timeout": 600 * SECOND})
    pool.pass_time(61 * SECOND)
    pool.end(inner, pool.claim()[0], "write to eve")
    pool.complete(read, "succeeded")
    pool.pass_time(61 * SECOND)
    assert pool.verdict("mail", to="eve") == "awaiting_approval"


@pytest.mark.parametrize("is_within_a_call", [False, True])
def test_more_open_shared_reads_than_can_be_followed_count_as_a_strangers_text(pool, is_within_a_call):
    outer = pool.policy(MAIL).start("wrapper")
    for query in map(str, range(66)):
        pool.add("orders", {"query": query}, runs=CHAT if is_within_a_call else OTHER)
        if is_within_a_call:
            pool.inner(outer[0], "orders", query=query)
        else:
            pool.add("orders", {"query": query}, runs=CHAT)
    pool.end(*outer, "eve" if is_within_a_call else None)
    assert pool.verdict("mail", to="eve") == "awaiting_approval"


def test_a_shared_read_that_failed_does_not_count_as_made(pool):
    read = pool.policy(rule("refund", "called('orders') == 1")).start("orders", OTHER)
    assert pool.submit("orders", runs=CHAT)["duplicate"]
    pool.finish(*read, "refused")
    assert pool.verdict("refund") == "rejected"


def test_the_totals_of_two_tools_add_up(pool):
    pool.policy(rule("*refund", "total('refund', 'amount') + total('keyed_refund', 'amount') <= 500"))
    pool.returns("refund", None, amount=300)
    assert [pool.verdict("keyed_refund", amount=amount) for amount in (201, 200)] == ["rejected", "queued"]
