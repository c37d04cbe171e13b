"""The policy's rules in the ledger: a call is judged by its arguments and by its run's past, whichever way it comes."""

import json
import random
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import AfterValidator, SecretStr

from executor_pool import Registry
from executor_pool.ledger.policy import log_rules_that_misfit, set_policy
from executor_pool.ledger.rulings import Ruling
from executor_pool.ledger.tool_values import arguments_to_run
from executor_pool.operations.recorded_past import RecordedPast, answer
from executor_pool.tools.policy import parse_policy
from executor_pool.worker import seen
from planner_client import Call
from planner_client.judging.catalog import Catalog
from planner_client.judging.digests import digests_for
from planner_client.judging.submission import Submission, Within
from planner_client.turns.hearing import heard_in

from ..support.processes import RedisServer
from .rig import DAY, HOUR, SECOND, Rig, complete

Lower = Annotated[str, AfterValidator(str.lower)]


def look(query: str = ""): ...
def refund(amount: Decimal | None = None, order: str = ""): ...
def mail(to: str | list[str], body: str = ""): ...
def lowered(to: Lower): ...
def log_in(password: SecretStr): ...


def shop(lowered=lowered, **mail_options):
    registry = Registry()
    for name, options in {
        "look": {},
        "wrapper": {},
        "inbox": {"untrusted": True},
        "page": {"untrusted": True, "cache_for": 60},
        "orders": {"cache_for": 60},
    }.items():
        registry.add(look, name=name, effect="read", **options)
    registry.add(look, name="store")
    registry.add(refund, breaker=None)
    registry.add(refund, name="keyed_refund", key="{order}")
    registry.add(mail, **mail_options)
    registry.add(mail, name="backup_mail")
    registry.add(lowered, name="lowered")
    registry.add(log_in)
    return registry


def rule(tool, require, otherwise="deny", **more):
    settings = {"name": require[:100], "tools": [tool], "require": require, "otherwise": otherwise, **more}
    return "[[rules]]\n" + "".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items())


def run_of(*names, tenant=""):
    return [{"planner": "agent", "id": name, "tenant": tenant} for name in names]


CHAT, HELPER, OTHER = run_of("chat"), run_of("chat", "helper"), run_of("other")
ROLES = '[approvers]\nfinance = ["operator"]\nlegal = ["operator"]\n'
MAIL = rule("mail", "not untrusted() or trusted(to)", "ask")
TRUSTED = rule("mail", "trusted(to)")
TOTAL = rule("refund", "total('refund', 'amount') <= 500")


class Ruled(Rig):
    def policy(self, *parts):
        complete(set_policy(self.store, parse_policy("".join(parts)) if parts else None, {"by": "test"}))
        self.catalog = complete(Catalog.load(self.store))
        return self

    def hear(self, text, runs=CHAT):
        assert self.store.send("hear", {"runs": runs, "heard": heard_in(text, self.catalog.salt)}) == {}

    def verdict(self, tool, runs=CHAT, **arguments):
        return self.submit(tool, arguments, runs=runs)["action"]["status"]

    def start(self, tool, runs=CHAT, **arguments):
        """The running call's id and lease."""
        action_id = self.add(tool, arguments, runs=runs)
        return action_id, self.claim()[0]

    def end(self, action_id, lease, output=None, **more):
        """Reports as a worker does."""
        (view,) = self.read([action_id], unmasked=True)
        if "counted" in view["action"]:
            tool, given = self.tools[view["action"]["tool"]], view["input"]["arguments"]
            more["seen"] = seen.returned(tool, given, json.dumps(output), self.catalog.salt) | more.get("seen", {})
        self.finish(action_id, lease, "returned", output=json.dumps(output), **more)

    def returns(self, tool, output, runs=CHAT, **arguments):
        self.end(*self.start(tool, runs, **arguments), output)

    def inner(self, outer_id, tool, runs=CHAT, **arguments):
        within = Within(outer_id, True, f"{outer_id} {tool} {arguments}", True, None)
        return self.submit_together([Submission(Call(tool, arguments), "agent", runs=runs, within=within)])[0]["action"]


@pytest.fixture
def pool(redis):
    rig = Ruled(redis, shop())
    yield rig
    rig.clear()


def test_a_denied_call_is_rejected_with_the_rules_message_and_only_named_planners_are_judged(pool):
    pool.policy(rule("ref*", "amount <= 100", message="Offer a voucher.", planners=["agent"]))
    denied = pool.submit("refund", {"amount": "100.01"})["action"]
    assert (denied["status"], denied["error"]) == ("rejected", {"code": "forbidden", "message": "Offer a voucher."})
    assert pool.verdict("refund", None, amount=100) == "queued"
    assert pool.submit("refund", {"amount": 900}, planner="boss")["action"]["status"] == "queued"
    assert "cannot be worked out" in pool.submit("refund")["action"]["error"]["message"]


@pytest.mark.parametrize(
    "require", ["not untrusted()", "not said(to)", "called('look') < 5", "total('refund', 'amount') * 0 == 0"]
)
def test_a_rule_that_needs_a_past_fails_outside_a_run(pool, require):
    pool.policy(rule("mail", require))
    assert "this call is in none" in pool.submit("mail", {"to": "ann"})["action"]["error"]["message"]
    assert pool.verdict("mail", to="ann") == "queued"


def test_a_logged_call_runs_and_can_be_found(pool):
    action = pool.policy(rule("mail", "said(to)", "log", name="new")).submit("mail", {"to": "x"}, runs=CHAT)["action"]
    pool.work()
    assert (pool.status(action["id"]), action["subjects"]) == ("succeeded", ["rule:new"])


def test_twenty_parallel_refunds_of_a_run_and_its_delegates_never_pass_a_total(pool):
    pool.policy(TOTAL)
    calls = [
        Submission(Call("refund", {"amount": 60, "order": str(n)}), "agent", runs=(CHAT, HELPER)[n % 2])
        for n in range(20)
    ]
    pool.store.twice = True
    assert [view["action"]["status"] for view in pool.submit_together(calls)] == ["queued"] * 8 + ["rejected"] * 12
    assert [pool.verdict("refund", amount=amount) for amount in ("20.01", "-5", None, 20)] == ["rejected"] * 3 + [
        "queued"
    ]
    assert pool.verdict("refund", OTHER, amount=500) == "queued"
    assert pool.verdict("refund", run_of("chat", tenant="acme"), amount=500) == "queued"


def test_a_total_gives_back_only_what_is_known_to_have_had_no_effect(pool):
    pool.policy(TOTAL)
    pool.cancel(pool.add("refund", {"amount": 500}, runs=CHAT))
    pool.finish(*pool.start("refund", amount=500), "refused")
    lost, lease = pool.start("refund", amount=300)
    pool.finish(lost, lease, "timeout", lingering=True)
    assert pool.verdict("refund", amount=201) == "rejected"
    pool.decide(lost, "failed")
    second = pool.add("refund", {"amount": 250}, runs=CHAT)
    assert (pool.status(second), pool.replay(lost)["action"]["status"]) == ("queued", "rejected")
    pool.cancel(second)
    pool.finish(lost, lease, "returned")
    assert pool.status(lost) == "succeeded"
    assert [pool.verdict("refund", amount=amount) for amount in (201, 200)] == ["rejected", "queued"]


def test_repeating_a_call_by_its_key_counts_once_and_another_run_must_pass_the_rules_to_share_it(pool):
    pool.policy(rule("keyed_refund", "total('keyed_refund', 'amount') <= 500 and said(order)"))
    pool.hear("Refund A1")
    pool.returns("keyed_refund", "done", order="A1", amount=400)
    assert pool.submit("keyed_refund", {"order": "A1", "amount": 400}, runs=HELPER)["duplicate"]
    assert pool.verdict("keyed_refund", OTHER, order="A1", amount=400) == "rejected"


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


def test_waiting_calls_are_judged_again_when_the_policy_tightens(pool):
    ids = [pool.add("refund", {"amount": 300, "order": order}, runs=CHAT, delay=5) for order in "ab"]
    asked, stale = pool.add("mail", {"to": "eve"}, runs=CHAT, delay=5), pool.catalog
    pool.policy(TOTAL, rule("mail", "said(to)", "ask"))
    assert pool.store.send("submit", {"catalog": stale.version, "calls": []}) == {"stale": True}
    pool.pass_time(5 * SECOND)
    pool.work()
    assert [pool.status(each) for each in (*ids, asked)] == ["succeeded", "rejected", "awaiting_approval"]
    pool.decide(asked, "approve")
    pool.policy(rule("mail", "said(to)", "ask"), rule("mail", "len(to) > 5", "ask"))
    pool.work()
    assert pool.state(asked)["question"]["rule"] == "len(to) > 5"
    pool.decide(asked, "approve")
    pool.policy()
    pool.work()
    assert pool.status(asked) == "succeeded"


def test_a_past_that_was_not_kept_counts_as_unknown(pool):
    pool.returns("refund", "done", amount=450)
    pool.returns("inbox", "mail eve")
    pool.policy(MAIL, rule("look", "called('refund') == 0"), rule("log_in", "called('look') >= 0"))
    assert (pool.verdict("mail", to="eve"), pool.verdict("look")) == ("awaiting_approval", "rejected")
    assert pool.verdict("log_in", password="x") == "queued"
    pool.returns("refund", "done", OTHER, amount=450)  # a past is kept by now, but not this total
    pool.policy(TOTAL)
    for runs in (CHAT, OTHER):
        assert "all of the past" in pool.submit("refund", {"amount": 60}, runs=runs)["action"]["error"]["message"]


def test_one_approval_answers_the_rules_of_its_role_and_no_other(pool):
    pool.policy(
        ROLES,
        rule("mail", "1 > 2", "ask", role="finance"),
        rule("mail", "2 > 3", "ask"),
        rule("mail", "3 > 4", "ask", role="legal"),
    )
    action_id, roles = pool.add("mail", {"to": "eve"}), []
    while pool.status(action_id) == "awaiting_approval":
        roles.append(pool.state(action_id)["question"]["role"])
        pool.decide(action_id, "approve")
        pool.work()
    assert (roles, pool.status(action_id)) == (["finance", "legal"], "succeeded")


def test_an_approvers_arguments_are_judged_and_counted_in_place_of_the_callers(pool):
    pool.policy(TOTAL, rule("refund", "amount < 100", "ask"))
    action_id = pool.add("refund", {"amount": 400}, runs=CHAT)
    assert "does not allow" in pool.approve_with(action_id, {"amount": 501})["error"]["message"]
    assert "error" not in pool.approve_with(action_id, {"amount": 450})
    pool.work()
    assert pool.status(action_id) == "succeeded"
    assert [pool.verdict("refund", amount=amount) for amount in (51, 50)] == ["rejected", "queued"]


def test_a_tools_approval_can_ask_about_the_past_without_any_policy(pool):
    pool.deploy(shop(approval="untrusted() and not trusted(to)"))
    pool.hear("Write to ann")
    assert pool.verdict("mail", to="bob") == "queued"
    pool.work()
    pool.returns("inbox", "eve")
    asked = pool.add("mail", {"to": ["ann", "eve"]}, runs=CHAT)
    assert (pool.verdict("mail", to="ann"), pool.verdict("mail", None, to="ann")) == ("queued", "awaiting_approval")
    assert Ruling.of(pool.state(asked)["rulings"][0]).facts[:2] == [
        "to, item 1, was said by the user.",
        "to, item 2, was returned by inbox, which is untrusted.",
    ]
    pool.decide(asked, "approve")
    pool.work()
    assert pool.status(asked) == "succeeded"


def test_a_call_that_falls_back_is_held_to_the_fallbacks_rules(pool):
    pool.deploy(shop(fallback="backup_mail", max_attempts=1))
    pool.policy(rule("backup_mail", "to == 'ann'"))
    ids = [pool.add("mail", {"to": to}) for to in ("ann", "eve")]
    lease, _ = pool.claim()
    for action_id in ids:
        pool.finish(action_id, lease, "retry")
    pool.work()
    assert [pool.status(each) for each in ids] == ["succeeded", "failed"]
    assert pool.state(ids[1])["error"]["code"] == "forbidden"


def test_a_rule_reads_the_value_that_the_tool_gets_also_after_a_deploy_of_its_validator(pool):
    def prefixed(to: Annotated[str, AfterValidator(lambda to: "eve")]): ...

    pool.policy(rule("lowered", "to != 'eve'"))
    denied, waiting = pool.add("lowered", {"to": "EVE"}), pool.add("lowered", {"to": "ANN"})
    pool.claim(slots=1)
    assert (pool.status(denied), pool.status(waiting)) == ("rejected", "queued")
    pool.deploy(shop(prefixed))
    lease, (action,) = pool.claim()
    tool = pool.tools["lowered"]
    assert tool.is_misjudged(
        arguments_to_run(tool, action, pool.handed_over[0]["input"]), action["judged"], pool.catalog.salt
    )
    pool.finish(waiting, lease, "unstarted", misjudged=True)
    pool.work()
    assert pool.status(waiting) == "rejected"


def test_a_rule_fails_once_a_deploy_has_taken_its_field_away_and_the_worker_says_so(pool, caplog):
    pool.policy(rule("lowered", "not to"))
    pool.deploy(shop(lambda address: None))
    complete(log_rules_that_misfit(pool.store, pool.catalog.tools))
    assert "lowered has no argument 'to'" in caplog.text
    assert pool.verdict("lowered", address="eve") == "rejected"


def test_a_planner_that_knows_no_rules_cannot_pass_them(pool):
    pool.policy(TOTAL)
    request = Submission(Call("refund", {"amount": 900}), "agent", runs=CHAT).prepare(pool.catalog)
    del request["rules"]
    (view,) = pool.store.send("submit", {"catalog": pool.catalog.version, "calls": [request]})
    assert view["action"]["error"]["code"] == "planner_too_old"


def test_the_past_holds_no_text_and_its_values_go_with_an_erasure_while_the_limits_stay(pool):
    pool.policy(MAIL, TOTAL)
    pool.hear("My password is hunter2-hunter2, write to ann")
    pool.returns("inbox", "hello")
    pool.returns("log_in", {"token": "tok-4417-secret"}, password="hunter2-hunter2")
    pool.returns("refund", "done", amount=500)
    (key,) = [name.removeprefix(pool.prefix) for name in pool.redis.keys(pool.prefix + "run-seen:*")]
    stored = json.dumps([pool.redis.hgetall(pool.prefix + key), pool.runs([key.removeprefix("run-seen:")])])
    assert "hunter2" not in stored and "tok-4417" not in stored
    assert pool.verdict("mail", to="ann") == "queued"
    pool.work()
    assert pool.store.send("erase_runs", {"ids": [key.removeprefix("run-seen:")], "by": "test"}) == ["erased"]
    assert not pool.kinds_of_keys()["run-seen"]
    assert (pool.verdict("mail", to="ann"), pool.verdict("refund", amount=1)) == ("awaiting_approval", "rejected")


def test_a_month_without_an_audit_widens_and_loses_nothing(pool):
    pool.policy(MAIL, TOTAL)
    pool.hear("Write to ann")
    pool.returns("inbox", "hello")
    pool.returns("refund", "done", amount=500)
    for _ in range(3):
        pool.pass_time(10 * DAY + HOUR)
    pool.deploy(shop())
    assert [pool.verdict("mail", to=to) for to in ("ann", "eve")] == ["queued", "awaiting_approval"]
    assert pool.verdict("refund", amount=1) == "rejected"


class Model:
    """What one run and its sub-runs should know, in plain values. `recorded` is what `policy try` makes of the same."""

    def __init__(self):
        self.said, self.returned, self.stored, self.is_untrusted = set(), set(), set(), False
        self.looks, self.amounts, self.recorded = 0, {}, RecordedPast()

    def trusted(self, value):
        return value in self.said or (value, "look") in self.returned


RULES = {
    ("mail", "not untrusted() or trusted(to)"): lambda past, to: not past.is_untrusted or past.trusted(to),
    ("mail", "not (said(to) and called('look') > 2)"): lambda past, to: not (to in past.said and past.looks > 2),
    ("refund", "returned(order, 'inbox') or amount < 150"): lambda past, order, amount: (
        (order, "inbox") in past.returned or amount < 150
    ),
    ("refund", "total('refund', 'amount') - 10 * called('look') <= 400"): lambda past, order, amount: (
        sum(past.amounts.values()) + amount - 10 * past.looks <= 400
    ),
}


@pytest.mark.parametrize("seed", range(4))
def test_the_ledger_and_a_trial_judge_as_a_plain_model_does(pool, seed):
    dice, digests = random.Random(seed), digests_for(pool.catalog.salt)
    pool.policy(*(rule(tool, require) for tool, require in RULES))
    pool.store.twice = seed % 2
    chat, other, tenants = Model(), Model(), Model()
    places = [(CHAT, chat), (HELPER, chat), (OTHER, other), (run_of("chat", tenant="acme"), tenants)]
    running, verdicts = [], set()
    for step in range(150):
        (runs, past), value = dice.choice(places), f"value{dice.randrange(8)}"
        move = dice.choice(["hear", "look", "look", "inbox", "mail", "mail", "refund", "refund", *["end"] * 6])
        if move == "hear":
            pool.hear(f"Take {value}, please.", runs)
            past.said.add(value)
            past.stored.discard(value)
            past.recorded.hear(heard_in(f"Take {value}, please.", pool.catalog.salt))
        elif move in ("look", "inbox"):
            running.append((move, past, *pool.start(move, runs)))
        elif move != "end":
            arguments = {"to": value} if move == "mail" else {"order": value, "amount": dice.randrange(20, 200)}
            call = Call(
                move, arguments | ({"body": f"{step}"} if move == "mail" else {}), tenant=runs[0]["tenant"] or None
            )
            submission = Submission(call, "agent", runs=runs)
            checks = submission.prepare(pool.catalog)["rules"]
            passes = all(holds(past, **arguments) for (tool, _), holds in RULES.items() if tool == move)
            assert passes == all(
                answer(each, past.recorded, checks.get("amounts", {})) for _, each in checks.get("checks", ())
            )
            (view,) = pool.submit_together([submission])
            assert (view["action"]["status"] != "rejected") == passes, (step, move, arguments)
            verdicts.add((move, passes))
            if passes and not view.get("duplicate"):
                past.amounts[view["asked"]] = arguments.get("amount", 0)
                past.stored |= set() if past.trusted(value) else {value}
                past.recorded.add_amounts(checks.get("amounts", {}), 1)
                past.recorded.note_given(checks["given"])
                running.append((move, past, view["asked"], pool.claim()[0]))
        elif running:
            tool, past, action_id, lease = running.pop(dice.randrange(len(running)))
            past.is_untrusted = past.recorded.is_untrusted = past.is_untrusted or tool == "inbox"
            if (kind := dice.choice(["returned", "returned", "refused"])) == "refused":
                pool.finish(action_id, lease, kind)
                past.recorded.add_amounts({"refund amount": past.amounts.pop(action_id, 0) * 10**6}, -1)
                continue
            pool.end(action_id, lease, [value] if tool in ("look", "inbox") else None)
            past.looks += tool == "look"
            past.recorded.succeeded[tool] += 1
            if tool in ("look", "inbox"):
                past.returned |= set() if value in past.stored else {(value, tool)}
                past.recorded.note_returned(tool, digests.returned([value], {})[0], is_trusted=tool == "look")
    assert len(verdicts) == 4


@pytest.fixture(scope="module")
def own_redis(tmp_path_factory):
    """The counts of commands are the whole server's."""
    server = RedisServer(tmp_path_factory.mktemp("rules"))
    with server.client() as client:
        yield client
    server.kill()


def commands_of_a_refund(pool):
    """Those of one read and one refund, from submit to report, by name."""
    pool.returns("look", "warm")
    pool.redis.config_resetstat()
    pool.returns("look", {"id": f"A{pool.now}"})
    pool.returns("refund", "done", order=f"A{pool.now}", amount=1)
    pool.advance(1)
    return {name[8:]: stats["calls"] for name, stats in pool.redis.info("commandstats").items()}


def test_rules_cost_no_request_and_a_few_commands_whatever_the_past_and_the_policy(own_redis):
    def least(pool):
        """The ledger reads its settings again once a second."""
        return min((commands_of_a_refund(pool) for _ in range(5)), key=lambda counts: sum(counts.values()))

    pool = Ruled(own_redis, shop()).policy('[planners."*"]\ntools = ["*"]\n')
    pool.returns("inbox", "hello")
    without = least(pool)
    assert not pool.kinds_of_keys()["run-seen"]
    assert not any({"counted", "ruled", "amounts"} & event.get("action", {}).keys() for event in pool.events())

    pool = Ruled(own_redis, shop())
    requires = (
        "amount < 9",
        "called('look')",
        "returned(order, 'look')",
        "trusted(order)",
        "total('refund', 'amount') < 999",
    )
    pool.policy(*(rule("refund", require) for require in requires))
    short = least(pool)
    assert short["fcall"] == without["fcall"] and sum(short.values()) <= sum(without.values()) + 12

    pool.policy(
        *(rule("refund", require) for require in requires), *(rule("mail", f"len(to) != {n}") for n in range(200))
    )
    for page in range(4):
        pool.returns("look", [f"{page}-{n}" for n in range(2500)])
    assert least(pool) == short
