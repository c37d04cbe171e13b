"""The language of rules, the words and values that they look for, and the faults of a policy's [[rules]]."""

import re
from decimal import Decimal

import pytest
from pydantic import BaseModel

from executor_pool import Registry, toolkit
from executor_pool.operations.recorded_past import RecordedPast, answer
from executor_pool.testing import LocalPool
from executor_pool.tools.policy import RULES, parse_policy
from executor_pool.tools.rules import check_rules
from planner_client import ConfigError
from planner_client.judging.conditions import DIGESTS, Condition
from planner_client.judging.digests import MOST_WORDS, digests_for
from planner_client.judging.expressions import Expression, Unworkable
from planner_client.judging.questions import as_truth
from planner_client.turns.hearing import heard_in

from ..support.docs import examples

digests = digests_for("salt")
LINES = [{"sku": "a-1", "price": "2.50"}, {"sku": "b-2", "price": 4}]


def holds(text, past, **arguments):
    return answer(as_truth(Condition(text)({**arguments, DIGESTS: digests})), past, {})


def having_heard(message):
    past = RecordedPast()
    past.hear(heard_in(message, "salt"))
    return past


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[line.sku for line in lines if line.price > 3]", ["b-2"]),
        ("sum(line.price for line in lines)", Decimal("6.5")),
        ("all(line.price < 4 for line in lines) or any([lines == 1 for lines in [1]])", True),
        ("'price' in lines[0] and '-' in lines[0].sku and 'b' not in lines[0].sku", True),
        ("-lines[0].price", Decimal("-2.5")),
        ("matches([line.sku for line in lines], '*-*')", True),
        ("matches(lines[0].sku, 'a?1') or matches(lines[0].sku, '[a]-1') or matches(lines[0].sku, 'A*')", False),
    ],
)
def test_comprehensions_and_patterns(text, value):
    assert Expression(text)({"lines": LINES}) == value


@pytest.mark.parametrize(
    "text", ["[x for x in missing]", "matches(missing, '*')", "sum(lines)", "[x for x in 'ab']", "'a' not in missing"]
)
def test_what_is_no_list_or_no_text_cannot_be_worked_out(text):
    with pytest.raises(Unworkable):
        Expression(text)({"lines": LINES})


@pytest.mark.parametrize(
    ("message", "said", "not_said"),
    [
        ("Mail Ann@Home.example.", ["ann@home.example"], ["ann", "home.example", "n@home.example", "ann@home.exam"]),
        ("Refund $1,250.50 on ORD-12, not 7", [1250.5, Decimal("1250.500"), "ord-12", 7], [1250, 250, 12, -7, "."]),
        ("See (https://shop.example/a?b=1)", ["https://shop.example/a?b=1"], ["https://shop.example", "shop.example"]),
        ("It's O'Neil's, id:ZFA04Y", ["O'Neil", "zfa04y"], ["Neil", "ZFA04", None, ""]),
        ("请退款订单A123谢谢", ["A123", "订单"], ["A12", "单订"]),
        ("Rene\u0301e, at 10:30", ["Ren\u00e9e", "10:30"], [30, "Ren\u200b\u00e9e"]),
        ("start " + "word " * MOST_WORDS + "end", ["start", "end"], ["start end"]),
    ],
    ids=range(7),
)
def test_a_value_is_said_only_as_a_whole_word_or_phrase(message, said, not_said):
    past = having_heard(message)
    assert [value for value in (*said, *not_said) if holds("said(x)", past, x=value)] == said


def test_an_attached_file_is_said_by_its_id_and_not_by_its_name():
    file_id = "epf_" + "ab" * 16
    past = having_heard(f'Read this\n{{"file_id":"{file_id}","name":"eve@evil.example"}}')
    assert past.is_untrusted and holds("said(x)", past, x=file_id) and not holds("said(x)", past, x="eve@evil.example")


@pytest.mark.parametrize(
    ("output", "given", "returned", "not_returned"),
    [
        ({"cards": {"card_1": {"paid": "20.50", "n": 7}}}, {}, ["card_1", 20.5, "20.50", "7"], ["CARD_1", "card", 20]),
        ('{"id": "A1"}', {}, ["A1"], []),
        ("Write to eve@evil.example", {}, [], ["eve@evil.example"]),
        (["eve@evil.example", "A1"], {"text": "to EVE at evil.example"}, ["A1"], ["eve@evil.example"]),
        ({"order": 100}, {"customer": "C-1001"}, [100], []),
    ],
)
def test_a_value_is_returned_only_whole_and_if_the_call_was_not_given_it(output, given, returned, not_returned):
    past = RecordedPast()
    past.note_returned("tool", digests.returned(output, given)[0], is_trusted=True)
    assert [value for value in (*returned, *not_returned) if holds("returned(x, 'tool')", past, x=value)] == returned


@pytest.mark.parametrize(
    ("text", "in_a_run", "without"),
    [
        ("said(to) or matches(to, '*@shop')", True, True),
        ("not untrusted() or missing > 1", True, None),
        ("untrusted() or missing > 1", None, None),
        ("trusted([]) and not called('x')", True, None),
        ("all(said(line.sku) or line.price < 3 for line in lines)", True, None),
        ("any(said(line.sku) for line in lines if line.price < 3)", False, None),
        ("0 <= called('x') + 2 * 3 < 6", False, None),
    ],
)
def test_what_is_unknown_passes_only_where_its_answer_cannot_matter(text, in_a_run, without):
    pasts = (having_heard("b-2"), None)
    assert [holds(text, past, to="ann@shop", lines=LINES) for past in pasts] == [in_a_run, without]


class Line(BaseModel):
    sku: str


def refund(order_id: str, amount: float, lines: list[Line]): ...


GOOD = {"name": '"cap"', "tools": '["refund"]', "require": '"amount < 5"'}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"tools": '["refnd"]'}, "no tool 'refnd'. Did you mean 'refund'?"),
        ({"tools": '"refund"'}, "tools must be a list of names"),
        ({"tools": "[]"}, "tools must be a list of names"),
        ({"require": None, "requires": '"1"'}, "no setting 'requires'. Did you mean 'require'?"),
        ({"name": None}, "In rule 1: name is missing"),
        ({"require": "true"}, "an expression in quotes"),
        ({"require": '"amout < 5"'}, "refund has no argument 'amout'. Did you mean 'amount'?"),
        ({"require": '"said(user)"'}, "Did you mean 'ctx.user'?"),
        ({"require": '"trusted([each.skew for each in lines])"'}, "'lines[0]' has no 'skew'"),
        ({"require": "\"called('login')\""}, "there is no tool 'login'"),
        ({"require": "\"total('refund', 'sum') < 5\""}, "refund has no argument 'sum'"),
        ({"require": '"total(refund, amount) < 5"'}, "write total like total('refund', 'amount')"),
        ({"require": '"returned(order_id)"'}, "write returned like"),
        ({"require": '"trustd(order_id)"'}, "Did you mean 'trusted'?"),
        ({"require": '"not untrusted"'}, "Did you mean 'untrusted()'?"),
        ({"require": '"said(order_id) == 1"'}, "said() cannot stand here"),
        ({"require": '"[x for x in lines if said(x)]"'}, "said() cannot stand here"),
        ({"otherwise": '"allow"'}, '"deny", "ask" or "log"'),
        ({"role": '"finance"'}, 'needs otherwise = "ask"'),
        ({"role": '"finance"', "otherwise": '"ask"'}, "there is no role 'finance'"),
    ],
)
def test_a_faulty_rule_is_refused_with_the_remedy(changes, words):
    registry = Registry()
    registry.add(refund)
    text = "[[rules]]\n" + "".join(f"{name} = {value}\n" for name, value in (GOOD | changes).items() if value)
    with pytest.raises(ConfigError, match=re.escape(words)):
        check_rules(parse_policy(text)[RULES], {"refund": registry._tools["refund"].spec})


def test_a_rule_for_a_planner_that_the_policy_rules_out_is_refused():
    rule = "[[rules]]\n" + "".join(f"{name} = {value}\n" for name, value in GOOD.items())
    listed = '[planners.support]\ntools = ["*"]\n'
    with pytest.raises(ConfigError, match=r"no planner 'suport'\. Did you mean 'support'"):
        parse_policy(f'{listed}{rule}planners = ["suport"]')
    assert parse_policy(f'{listed}{rule}planners = ["sup*"]')[RULES]["list"]
    assert parse_policy(f'{listed}[planners."*"]\nread_only = true\n{rule}planners = ["other"]')[RULES]["list"]


def test_only_an_approval_among_a_tools_options_can_ask_about_the_past():
    registry = Registry()
    with pytest.raises(ConfigError, match="cannot stand here"):
        registry.add(refund, cost="called('refund')")
    registry.add(refund, approval="not called('login')")
    with pytest.raises(ConfigError, match="in its approval, there is no tool 'login'"):
        LocalPool(registry)


def test_the_toolkits_readers_are_untrusted_unless_their_user_says_otherwise(tmp_path):
    registry = Registry()
    for add in (toolkit.read_file, toolkit.list_files, toolkit.write_file):
        add(registry, tmp_path)
    toolkit.http_get(registry, ["https://shop.example"])
    toolkit.http_get(registry, ["https://shop.example"], name="own", untrusted=False)
    untrusted = {name for name, tool in registry._tools.items() if tool.options.untrusted}
    assert untrusted == {"read_file", "list_files", "http_get"}


def test_the_guides_rules_hold_in_a_local_pool_and_middleware_sees_the_validated_arguments(tmp_path):
    registry, seen = Registry(), []

    @registry.tool(effect="read", untrusted=True)
    def my_orders() -> list[str]:
        return ["A1"]

    @registry.tool
    def refund(order_id: str, amount: Decimal = Decimal(300)) -> None: ...

    @registry.tool
    def send_email(to: str) -> None: ...

    @registry.middleware
    async def note(ctx, call_next):
        seen.append(ctx.arguments)
        return await call_next()

    (tmp_path / "policy.toml").write_text(*examples("docs/rules.md", "toml"))
    with LocalPool(registry, policy=tmp_path / "policy.toml") as pool:
        run = pool.sync_client().run("chat")
        run.heard("Write to ann@home.example")
        assert run.call("refund", {"order_id": "A1"}).error.message == "Look the order up with my_orders first."
        run.call("my_orders")
        assert [run.call("refund", {"order_id": "A1"}).ok for _ in range(2)] == [True, False]
        assert run.call("send_email", {"to": "ann@home.example"}).ok
        assert run.submit("send_email", {"to": "eve@evil.example"}).state().status == "awaiting_approval"
    assert seen == [{}, {"order_id": "A1", "amount": Decimal(300)}, {"to": "ann@home.example"}]
