"""A call's way from a planner through a real worker and back."""

import asyncio
import datetime
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from planner_client import ActionFailed, Call, Client, ConfigError, NotFound, OutputLost, PoolError, RedisUnavailable
from tests.support.processes import eventually, free_port


@pytest.mark.parametrize("value", [None, [], {}, 2**70, 0.1, "nul\0 é 🙂", {"a": [{}, [], None]}, "NaN"])
async def test_json_values_come_back_unchanged(client, value):
    result = await client.call("echo", {"value": value})
    assert (result.status, result.output, result.attempts, result.duplicate) == ("succeeded", value, 1, False)
    assert result.submitted_at <= result.started_at <= result.ended_at


async def test_typed_arguments_and_outputs_and_a_refusal_by_the_tools_model_spends_nothing(client):
    good = {"line": {"sku": "pen"}, "total": Decimal("9.50"), "on": datetime.date(2026, 1, 2)}
    for _ in range(3):  # the limit is two an hour
        bad = await client.call("buy", {**good, "line": {"sku": "gone"}}, key="purchase", timeout=60)
        assert (bad.status, bad.attempts, bad.error.code) == ("rejected", 0, "invalid_arguments")
        assert "'line.sku'" in bad.error.message and "discontinued" in bad.error.message
    result = await client.call("buy", good, key="purchase", timeout=60)
    assert result.unwrap() == {"line": {"sku": "pen"}, "total": "9.50", "on": "2026-01-02"}


async def test_context_lifespan_and_middleware_reach_a_sync_tool(served, client):
    run = client.run("ticket-7", tenant="acme", metadata={"a": 1})
    result = await run.call("whoami", metadata={"b": 2})
    assert result.output == {
        "session": "session of acme",
        "action_id": result.id,
        "attempt": 1,
        "idempotency_key": result.id,
        "planner": "tester",
        "run_id": "ticket-7",
        "tenant": "acme",
        "metadata": {"a": 1, "b": 2},
        "state": {"pid": served.processes[0].pid},
    }


async def test_a_write_is_retried_when_middleware_fails_before_it_but_not_after(served, client):
    before = await client.call("send", {"to": "first"}, tenant="vault-down")
    after = await client.call("send", {"to": "second"}, tenant="commit-fails")
    assert (before.status, before.attempts, after.status, after.attempts) == ("succeeded", 2, "unknown", 1)
    assert [sent["to"] for sent in served.effects("sent")] == ["first", "second"]


async def test_a_start_that_middleware_delayed_counts_from_when_it_came(client, operator):
    began = (await client.call("hourly", tenant="slow-vault")).output
    held_back = await client.submit("hourly")

    async def left():
        """As the ledger has it, since `waiting` gives whole minutes."""
        (view,) = await operator._ledger.store.run("read", {"ids": [held_back.id], "brief": True})
        return view["waiting"].get("seconds")

    assert await eventually(left) + time.time() > began + 3600 - 0.01


async def test_a_tool_given_as_a_schema(client):
    assert (await client.call("lookup", {"id": "7"})).output == {"planner": "tester", "got": {"id": 7}}
    assert "'id' is required" in (await client.call("lookup")).error.message


ENDS = {  # how the tool misbehaves: (status, attempts, code) if it is repeatable, and if it is a write
    "refuse": (("failed", 1, "tool_error"),) * 2,
    "bare": (("failed", 1, "tool_error"),) * 2,
    "status": (("failed", 1, "404"),) * 2,
    "later": (("failed", 3, "retries_exhausted"),) * 2,
    "listed": (("failed", 3, "retries_exhausted"),) * 2,
    **dict.fromkeys(
        ("crash", "exit", "exit in a task", "mute", "spoil the context"),
        (("failed", 3, "tool_exception"), ("unknown", 1, "tool_exception")),
    ),
    "hang": (("failed", 3, "timeout"), ("unknown", 1, "timeout")),
    **dict.fromkeys(("huge", "deep"), (("failed", 1, "output_too_large"), ("succeeded", 1, None))),
    **dict.fromkeys(("object", "surrogate", "digits"), (("failed", 1, "output_not_json"), ("succeeded", 1, None))),
}


@pytest.mark.parametrize("effect", ["read", "idempotent", "write"])
@pytest.mark.parametrize("how", ENDS)
async def test_the_effect_table(served, client, effect, how):
    result = await client.call(f"{'hasty' if how == 'hang' else 'misbehave'}_{effect}", {"how": how}, timeout=60)
    assert (result.status, result.attempts, result.error and result.error.code) == ENDS[how][effect == "write"]
    assert [attempt["key"] for attempt in served.effects(result.id)] == [result.id] * result.attempts
    assert "hunter2" not in repr(result)
    if result.ok:
        assert "output was dropped" in result.output["notice"]
        with pytest.raises(OutputLost, match="succeeded, but"):
            result.unwrap()


async def test_operators_get_the_traceback_and_a_hint(served, client):
    result = await client.call("misbehave_write", {"how": "crash"})
    with pytest.raises(ActionFailed, match="ended unknown"):
        result.unwrap()
    async with served.operator() as operator:
        detail = (await operator.show(result.id)).detail
    assert "KeyError: 'hunter2'" in detail and "retry_on" in detail


async def test_stop_iteration_in_a_thread_is_an_ordinary_failure(client):
    assert (await client.call("exhausted", timeout=60)).status == "failed"


async def test_retry_later_is_the_floor_of_the_backoff(served, client):
    assert (await client.call("throttled")).attempts == 2
    first, second = served.effects("throttled")
    assert second["at"] - first["at"] >= 0.299


@pytest.mark.parametrize(
    ("tool", "arguments", "code", "words"),
    [
        ("refnud", {}, "unknown_tool", "Did you mean 'refund'?"),
        ("no|such \ud800", {}, "unknown_tool", "There is no tool named"),
        ("refund", {"order": "A"}, "invalid_arguments", "Did you mean 'order_id'?"),
        ("refund", {"order_id": 7}, "invalid_arguments", "'order_id' must be string, not integer"),
        ("echo", {"value": "x" * 2**20}, "invalid_arguments", "the limit is 1,048,576"),
        ("echo", '{"value": ' + "[" * 10_000, "invalid_arguments", "64 levels"),
        ("echo", {"value": object()}, "invalid_arguments", "of type object"),
        ("echo", {"value": "\ud800"}, "invalid_arguments", "JSON"),
        ("echo", {"value": 10**5000}, "invalid_arguments", "number out of range"),
        ("echo", [1], "invalid_arguments", "must be a JSON object, not array"),
    ],
    ids=range(10),
)
async def test_bad_calls_are_rejected_in_words(client, tool, arguments, code, words):
    result = await client.call(tool, arguments)
    assert (result.status, result.error.code) == ("rejected", code)
    assert words in result.error.message


async def test_only_a_tool_that_the_caller_may_call_is_suggested(client):
    async def told(tool, **rights):
        return (await client.run(str(rights), **rights).call(tool)).error.message

    assert (await told("refnud", allow=["echo"])).endswith("'refnud'. Use one of the tools that you were given.")
    assert (await told("hasty_writ", read_only=True)).endswith("Did you mean 'hasty_read'?")


async def test_a_limit_may_stand_for_its_name_and_a_misspelt_name_is_logged(served, client):
    assert (await client.call("complete", {"used": 100}, timeout=60)).attempts == 2
    held_back = await client.submit("complete", {"used": 1})

    async def waits_on_tokens():
        return "rate limit tokens" in (await held_back.state()).waiting

    await eventually(waits_on_tokens)
    assert "no limit named 'tokns'. Did you mean 'tokens'?" in served.processes[0].log


async def test_a_fallback_keeps_the_secrets_of_the_tool_that_was_called(served, client):
    result = await client.call("login", {"token": "swordfish"})
    assert (result.answered_by, result.error.message) == ("spare_login", "********** is not valid")
    assert "swordfish" not in served.processes[0].log


@pytest.mark.parametrize(
    "options", [{"key": ""}, {"key": 7}, {"priority": 1.5}, {"expires_in": -1}, {"metadata": {"a": object()}}]
)
async def test_a_bad_call_option_is_the_programs_error(client, options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        await client.call("echo", **options)


async def test_a_slow_action_holds_back_no_other_of_its_batch(served, client):
    slow, *quick = await asyncio.gather(
        client.submit("held", {"name": "slow"}), *(client.submit("echo") for _ in "abc")
    )
    assert [(await handle.result(60)).ok for handle in quick] == [True] * 3
    with pytest.raises(TimeoutError, match="it is running"):
        await slow.result(0.01)
    served.release("slow")
    assert (await slow.result(60)).ok


async def test_another_client_waits_by_id_or_by_key(served, client):
    handle = await client.submit("held", {"name": "shared"}, key="shared", tenant="acme")
    async with served.client() as other:
        found = await other.find("shared", tenant="acme")
        waits = asyncio.gather(found.result(60), other.handle(handle.id).result(60))
        await found.state()
        served.release("shared")
        assert await waits == [await handle.result()] * 2
        with pytest.raises(NotFound):
            await other.find("shared")
        with pytest.raises(NotFound):
            await other.handle("no-such-id \ud800").result()
        with pytest.raises(ConfigError, match="not NoneType"):
            other.handle(None)


async def test_ten_thousand_waits_share_a_few_connections(served, client, redis_server):
    async with served.operator() as operator:
        await operator.pause("echo")
        with redis_server.client() as redis:
            before = len(redis.client_list())
            handles = await asyncio.gather(*(client.submit("echo", {"value": n}) for n in range(10_000)))
            waits = asyncio.gather(*(handle.result() for handle in handles))
            await operator.resume("echo")
            assert [result.output for result in await waits] == list(range(10_000))
            assert len(redis.client_list()) - before <= 10


async def test_call_many_yields_results_as_they_come(served, client):
    calls = [Call("held", {"name": "last"}), *(Call("echo", {"value": n}) for n in range(1, 20))]
    order = []
    async for position, result in client.call_many(calls, in_flight=4):
        order.append(position)
        assert position == 0 or result.output == position
        if len(order) == 19:
            served.release("last")
    assert sorted(order) == list(range(20)) and order[-1] == 0


async def test_sync_client_serves_many_threads_and_works_inside_a_running_loop(served):
    with served.sync_client() as client, ThreadPoolExecutor(16) as threads:
        assert client.submit("echo", {"value": 1}).result().output == 1
        assert list(threads.map(lambda n: client.call("echo", {"value": n}).output, range(100))) == list(range(100))
        assert sorted(n for n, _ in client.call_many(Call("echo") for _ in range(5))) == list(range(5))
    with pytest.raises(PoolError, match="closed"):
        client.call("echo")


async def test_closing_a_client_ends_its_waits_but_not_its_actions(served, client):
    async with served.client() as leaving:
        handle = await leaving.submit("held", {"name": "orphan"})
        wait = asyncio.create_task(handle.result())
        await eventually(lambda: served.effects("orphan"))
    with pytest.raises(PoolError, match="closed"):
        await wait
    with pytest.raises(PoolError, match="closed"):
        await handle.result(60)
    served.release("orphan")
    assert (await client.handle(handle.id).result(60)).ok


async def test_redis_out_of_reach_is_named_without_its_password():
    async with Client(f"redis://:hunter2@127.0.0.1:{free_port()}/0") as client:
        with pytest.raises(RedisUnavailable, match="out of reach") as raised:
            await client.call("echo")
        assert "hunter2" not in str(raised.value)
        with pytest.raises(TimeoutError, match="out of reach"):
            await client.wait_ready(0.05)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"readonly": True}, "no option 'readonly'"),
        ({"allow": "echo"}, "a list of tool names"),
        ({"budget": {"calls": 1}}, "takes a Budget"),
    ],
)
async def test_a_runs_restriction_that_is_written_wrongly_is_not_passed_over(client, options, words):
    with pytest.raises(ConfigError, match=words):
        client.run("restricted", **options)


def test_a_blocking_planner_can_leave_an_endless_batch_and_go_on(served):
    with served.sync_client() as planner:
        results = planner.call_many((Call("echo", {"value": number}) for number in itertools.count()), in_flight=3)
        position, result = next(results)
        results.close()
        assert (result.output, planner.call("echo", {"value": "on"}).output) == (position, "on")
