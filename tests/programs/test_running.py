"""What a program can do, and what its caller is told."""

import asyncio
import json

import pytest

from executor_pool import Registry, toolkit
from planner_client import Agent, Budget, ConfigError, Reply, Stop, ToolCall
from planner_client.models import Scripted

from ..support.processes import wait_for
from .conftest import until

LATE = """
orders = await asyncio.gather(*[get_order(order_id=each) for each in range(7)])
print(len(orders), "orders")
[await pay(what=str(order["id"])) for order in orders if order["late"]]
"""


async def test_each_call_is_an_inner_action_for_the_same_user(case):
    result = await case.run(LATE, tenant="acme", user="ann")
    assert result.unwrap() == {"value": ["paid 0", "paid 3", "paid 6"], "printed": "7 orders\n"}
    assert {(each["tenant"], each["user"]) for each in case.traces("paid")} == {("acme", "ann")}


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("x = 1", None),
        ("```python\n1 + 1\n```", 2),
        ("\ufeffx = 1\r\nx + 1\r\n", 2),
        ("async def main():\n    return (await get_order(order_id=3))['late']\nasyncio.run(main())", True),
        ("look = get_order\npay = await look(order_id=1)\n[pay[name] for name in 'id late'.split()]", [1, False]),
        ("await mail_echo_back(**{'from': 'ann'}), await sum_(n=sum([1, 2]))", [{"from": "ann"}, {"n": 3}]),
        ("[await pay(what='a', how=how) for how in ['well'] * 2]", ["paid a"] * 2),
        ("await size_of(file=await make_file())", 12),
        (
            "import decimal, datetime\n{2, 1}, decimal.Decimal('1.50'), datetime.date(2030, 1, 2)",
            [[1, 2], "1.50", "2030-01-02"],
        ),
        ("from dataclasses import dataclass\n@dataclass\nclass Row:\n    n: int\nRow(1)", {"n": 1}),
        ("await asyncio.sleep(0.01)\n3", 3),
        (
            "try:\n    await get_order(order_id=-1)\nexcept RuntimeError as error:\n    said = str(error)\nsaid",
            "get_order ended failed (no_order): There is no such order.",
        ),
        (
            "await asyncio.gather(get_order(order_id=1), get_order(order_id=-1), return_exceptions=True)",
            [{"id": 1, "late": False}, {"error": "get_order ended failed (no_order): There is no such order."}],
        ),
    ],
)
async def test_programs_as_models_write_them(case, code, value):
    assert (await case.run(code)).unwrap()["value"] == value


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("x = (1 +)", "Expected an expression"),
        ("await get_order(order_id='7')", "Expected `int`"),
        ("await get_order(7)", "`get_order`"),
        ("await get_order(order_id=7, colour=1)", "colour"),
        ("(await get_order(order_id=7))['lat']", 'did you mean "late"'),
        ("await get_orders(order_id=7)", "`get_orders` used when not defined"),
        ("await run_code(code='1')", "`run_code` used when not defined"),
        ("pay(what='b')", "not awaited"),
        ("import socket", "`socket`"),
        ("def each(): yield 1", "yield"),
    ],
)
async def test_a_fault_is_told_with_its_line_before_anything_runs(case, line, said):
    result = await case.run(f"await pay(what='a')\n{line}\n3")
    assert (result.status, result.error.code, result.in_doubt) == ("failed", "invalid_program", False)
    assert f"Line 2, `{line}`: " in result.error.message and said in result.error.message
    assert case.paid() == []


async def test_a_program_has_no_files_or_environment(case, tmp_path):
    (tmp_path / "note").write_text("private")
    note = repr(str(tmp_path / "note"))
    for code in (
        f"open({note}).read()",
        f"import pathlib; pathlib.Path({note}).write_text('')",
        "import os; os.environ",
    ):
        assert (await case.run(code)).error.code == "program_error"
    assert (tmp_path / "note").read_text() == "private"


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("while True:\n    try:\n        pass\n    except BaseException:\n        pass", "0.2 s of computing"),
        ("'x' * 10**9", "16 MB of memory"),
        ("while True:\n    await get_order(order_id=1)", "more than 20 calls"),
        ("await asyncio.gather(*[pay(what='a') for _ in range(21)])", "more than 20 calls"),
        ("'x' * 1001", "the limit is 1,000"),
        ("twice: list = [1]\nfor _ in range(50):\n    twice = [twice, twice]\ntwice", "over 1,000 bytes"),
        ("while True:\n    print('x' * 100_000)", "printed over"),
        ("def deeper(): deeper()\ndeeper()", "RecursionError"),
        ("await asyncio.sleep(10**6)", "over 7 days"),
        ("await pay(what='x' * 2_000_000)", "arguments of pay()"),
        ("[pay(what='a')]", "without awaiting pay()"),
    ],
)
async def test_a_limit_ends_that_program_alone(case, code, said):
    over, beside = await asyncio.gather(case.run(code, tool="run_small"), case.run("6 * 7", tool="run_small"))
    assert (over.status, over.attempts, case.paid()) == ("failed", 1, [])
    assert said in over.error.message and over.error.message.endswith("No write happened.")
    assert beside.unwrap()["value"] == 42


async def test_too_much_code_is_rejected_and_too_much_printing_is_cut(case):
    assert (await case.run("#" * 50_001)).error.code == "invalid_arguments"
    assert (await case.run("print('x' * 30_000)")).output["printed"].endswith("x… [10,001 more characters]\n")


async def test_a_read_only_run_can_read_through_a_program_and_cannot_write(case):
    run = case.client.run(case.name, read_only=True)
    assert (await case.run("(await get_order(order_id=3))['late']", run)).unwrap()["value"] is True
    assert "`pay` used when not defined" in (await case.run("await pay(what='a')", run)).error.message
    assert not (await case.run("await eval('p' + 'ay')(what='a')", run)).ok
    assert case.paid() == []


async def test_rights_that_are_narrowed_while_it_waits_hold_for_its_next_call(case):
    program = await case.submit("await linger()\nawait pay(what='a')", case.client.run(case.name))
    await asyncio.to_thread(wait_for, lambda: case.traces("lingers"))
    await case.client.run(case.name, allow=["run_code", "linger"]).tools("anthropic")
    case.pool.release(case.name)
    assert "pay ended rejected (forbidden)" in (await program.result(60)).error.message
    assert case.paid() == []


async def test_a_failure_halfway_tells_which_writes_happened_and_undo_reverses_them(case):
    run = case.client.run(case.name, budget=Budget(cost=2))
    result = await case.run("print('begun')\nfor what in 'abcd':\n    await pay(what=what)", run)
    assert (result.status, result.in_doubt) == ("failed", True)
    first, printed, happened = result.error.message.splitlines()
    assert first.startswith("Line 3, `await pay(what=what)`: RuntimeError: pay ended rejected (over_budget)")
    assert printed == "It printed last: begun"
    assert happened.startswith("These writes happened. Do not repeat them (2 of pay): pay(what='a') (what='b')")
    assert [undone.status for undone in await run.undo()] == ["succeeded"] * 2
    assert [each["what"] for each in case.traces("undone")] == ["b", "a"]


async def test_undo_reverses_the_writes_of_a_program_that_succeeded(case):
    run = case.client.run(case.name)
    (await case.run("await asyncio.gather(*[pay(what=str(n)) for n in range(70)])", run)).unwrap()
    assert [undone.status for undone in await run.undo()] == ["succeeded"] * 70
    assert [each["what"] for each in case.traces("undone")] == [str(n) for n in reversed(range(70))]


async def test_a_long_account_of_writes_keeps_its_count_and_its_ends(case):
    result = await case.run("await asyncio.gather(*[pay(what=f'order number {n}') for n in range(300)])\n[][0]")
    assert "(300 of pay): pay(what='order number 0')" in result.error.message
    assert "more, and last pay(what='order number 299')" in result.error.message


async def test_an_unknown_write_ends_the_program_whatever_it_catches(case):
    code = (
        "for _ in range(3):\n    try:\n        await pay(what='a', how='lost')\n    except BaseException:\n        pass"
    )
    result = await case.run(code)
    assert (result.error.code, result.in_doubt, case.paid()) == ("outcome_unknown", True, ["a"])
    assert "may have happened, or may yet. Do not repeat them (1 of pay)" in result.error.message


async def test_a_failure_cancels_the_calls_that_have_not_started(case):
    result = await case.run("await asyncio.gather(pay(what='big', amount=500), get_order(order_id=-1))")
    assert result.error.message.endswith("No write happened.") and not result.in_doubt
    assert await case.operator.actions(status="awaiting_approval") == []


async def test_a_failure_waits_for_the_writes_that_run_to_tell_of_them(case):
    code = (
        "await asyncio.gather(pay(what='slow', how='slowly'), pay(what='big', amount=500), pay(what='no', amount=600))"
    )
    program = await case.submit(code)
    await case.asked_by(program)
    waiting = [await case.operator.show(each.id) for each in await case.operator.actions(status="awaiting_approval")]
    big, refused = sorted(waiting, key=lambda each: each.arguments["amount"])
    await case.operator.deny(refused.id)
    assert (await case.client.handle(big.id).result(60)).status == "cancelled"
    case.pool.release(case.name)
    happened, left_out = (await program.result(60)).error.message.splitlines()[-2:]
    assert happened.endswith("(1 of pay): pay(what='slow', how='slowly')")
    assert left_out.startswith("These did not happen (2 of pay): pay(what='big', amount=500) (what='no', amount=600)")


async def test_a_program_that_ends_first_waits_for_the_calls_that_it_left_behind(case):
    both = "await asyncio.gather(pay(what='big', amount=500), get_order(order_id=-1))"
    program = await case.submit(f"try:\n    {both}\nexcept RuntimeError:\n    pass\n7")
    await case.operator.deny(await case.asked_by(program), reason="too much")
    output = (await program.result(60)).unwrap()
    assert output == {"value": 7, "printed": "[pay ended rejected (denied): A person denied this call: too much]\n"}


async def test_the_model_hears_of_arguments_that_an_approver_changed(case):
    program = await case.submit("await pay(what='big', amount=500)")
    await case.operator.approve(await case.asked_by(program), arguments={"amount": 200})
    assert '{"amount":200}' in (await program.result(60)).unwrap()["printed"]


async def test_the_model_hears_of_an_output_that_was_not_kept_whole(case):
    assert "of book, succeeded, but the program did not get all" in (await case.run("await book()")).output["printed"]


@pytest.mark.parametrize("when", ["running", "queued"])
async def test_cancelling_stops_the_calls_that_have_not_started(case, when):
    program = await case.submit("await asyncio.gather(*[one_by_one(what=str(n)) for n in range(100)])")
    await asyncio.to_thread(wait_for, case.paid)

    async def has_come_to_it():
        return (await program.state()).status in (when, "queued")

    async def are_all_over():
        return not any([await case.operator.actions(status=status) for status in ("queued", "running")])

    await until(has_come_to_it)
    await program.cancel()
    case.pool.release(case.name)
    result = await program.result(60)
    await until(are_all_over)
    assert (result.status, result.in_doubt, case.paid()) == ("cancelled", True, ["0"])


async def test_a_cancelled_program_tells_which_writes_happened(case):
    program = await case.submit("""await pay(what='a"{', amount=-2**60 - 1)\nawait pay(what='b', amount=500)""")
    await case.asked_by(program)
    await program.cancel()
    message = (await program.result(60)).error.message
    assert r'happened. Do not repeat them: pay({"what":"a\"{","amount":-1152921504606846977}) Calls' in message
    assert case.name not in message and "500" not in message


async def test_many_more_programs_than_slots_and_processes_all_end(case):
    results = await asyncio.gather(
        *[case.run(f"await get_order(order_id=1)\nawait pay(what='{n}')") for n in range(40)]
    )
    assert [result.unwrap()["value"] for result in results] == [f"paid {n}" for n in range(40)]


async def test_a_tool_that_runs_a_program_is_in_doubt_only_if_that_wrote(case):
    for code, in_doubt in (("await get_order(order_id=-1)", False), ("await pay(what='a')\n[][0]", True)):
        result = await case.run(code, tool="delegate")
        inner = [
            each
            for each in await case.operator.actions(tool="run_code", status="failed")
            if each.parent_id == result.id
        ]
        assert {(await case.client.handle(each.id).result()).in_doubt for each in inner} == {in_doubt}
    assert case.paid() == ["a"]


async def test_a_model_is_shown_signatures_also_through_the_search(case):
    signature = "In a program: async def get_order(*, order_id: int) -> {'id': int, 'late': bool}"
    run = case.client.run(case.name)
    shown = {tool["name"]: tool["description"] for tool in await run.tools("anthropic")}
    assert shown["get_order"] == f"Look an order up.\n\n{signature}"
    assert "how: Literal['well', 'slowly', 'lost'] = ...) -> str" in shown["pay"]
    assert "run_code" in [tool["name"] for tool in await run.tools("anthropic", max_tools=4)]
    found = await run.execute(Reply(calls=[ToolCall("pool_find_tools", {"query": "order"})]), turn=1)
    assert found.results[0].output["tools"][0]["description"].endswith(signature)
    without = await case.client.run(f"{case.name}-2", allow=["get_order"]).tools("anthropic")
    assert without[0]["description"] == "Look an order up."


async def test_five_hundred_calls_add_little_to_the_prompt(case):
    code = "orders = await asyncio.gather(*[get_order(order_id=n) for n in range(500)])\n"
    code += "len([order for order in orders if order['late']])"
    model = Scripted(Reply(calls=[ToolCall("run_code", {"code": code})]), lambda prompt: prompt.messages[-1].text)
    told = (await case.client.run(case.name).start(Agent(model), "Count the late orders.")).answer
    assert json.loads(told)["output"]["value"] == 167 and len(code + told) < 500


async def test_an_agent_pauses_while_its_program_waits_for_a_person(case):
    code = "[await pay(what=what, amount=500) for what in 'ab']"
    # With this lease, a resume that missed the second request would hear of it too late.
    agent = Agent(Scripted(Reply(calls=[ToolCall("run_code", {"code": code})]), "Done."), lease_seconds=600)
    run = case.client.run(case.name, metadata={"case": case.name})
    state = await run.start(agent, "Pay.")
    for what in "ab":
        assert state.stop == Stop.AWAITING_APPROVAL
        (asker,) = state.pending
        assert (await case.operator.show(asker)).arguments["what"] == what
        await case.operator.approve(asker)
        state = await asyncio.wait_for(run.resume(agent), 60)
    assert (state.answer, case.paid()) == ("Done.", ["a", "b"])


@pytest.mark.parametrize("options", [{"effect": "read"}, {"undo": print}, {"max_calls": 0}])
def test_options_that_make_no_sense_for_a_program_are_refused(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        toolkit.run_code(Registry(), **options)
