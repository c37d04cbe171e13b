import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from executor_pool import Registry
from executor_pool.testing import LocalPool
from planner_client import ConfigError, Progress, Result, Status
from planner_client.providers.names import Names
from planner_client.providers.wording import describe
from tests.support.processes import eventually

from .tools import ODD_NAMES
from .turns import calling, chat, replies


async def test_every_call_gets_one_reply_in_order(run):
    message = chat(("echo", '{"value": 1}'), ("refuse", ""), ("ecko", "{}"), ("book", '{"seat": "1'), ("crash", "{}"))
    turn = await run.execute(message, turn=1)

    told = replies(turn)
    assert [result.status for result in turn.results] == ["succeeded", "failed", "rejected", "rejected", "unknown"]
    assert told[0] == {"tool": "echo", "status": "succeeded", "output": 1}
    assert "Did you mean 'echo'" in told[2]["error"]["message"]
    assert all(reply["next"] for reply in told[1:])
    assert told[4]["next"].startswith("Do not repeat")
    blocks = turn.to_messages("anthropic")[0]["content"]
    assert [block["is_error"] for block in blocks] == [False, True, True, True, True]


@pytest.mark.parametrize("label", ["", None, "reused"])
async def test_a_saved_turn_repeats_nothing_whatever_its_ids(served, client, run, effects, label):
    message = chat(("book", '{"seat": "1A"}'), ("book", '{"seat": "1A"}'), label=label)
    first = await run.execute(message, turn=1)
    respelled = chat(("book", {"seat": "1A"}), ("book", '{ "seat":"1A" }'), label="other")
    async with served.client(client.planner) as other:
        again = await other.run(run.id).execute(respelled, turn="1")
    assert effects() == ["1A", "1A"]
    assert [result.id for result in again.results] == [result.id for result in first.results]
    assert replies(again) == replies(first)

    await run.execute(message, turn=2)
    await run.execute(chat(("book", '{"seat": "2B"}'), label=label), turn=2)
    assert effects() == ["1A"] * 4 + ["2B"]


def test_a_saved_turn_repeats_nothing_days_later():
    registry, booked = Registry(), []

    @registry.tool
    def book(seat: str):
        booked.append(seat)

    with LocalPool(registry) as pool:
        run = pool.sync_client().run("slow-burn")
        first = run.execute(calling("book", seat="1A"), turn=1)
        pool.advance(6 * 86400)
        assert run.execute(calling("book", seat="1A"), turn=1).results[0].id == first.results[0].id
    assert booked == ["1A"]


@pytest.mark.parametrize(
    ("arguments", "output"),
    [
        ('```json\n{"seat": "1A"}\n```', {"count": 1, "extras": []}),
        (json.dumps('{"seat": "1A", "count": null}'), {"count": 1, "extras": []}),
        ('{"seat": "1A", "count": "2", "extras": "[\\"meal\\"]"}', {"count": 2, "extras": ["meal"]}),
        ('{"seat": "1A", "count": 2', None),
        ('{"seat": "\ud800"}', None),
        ({"seat": "\ud800"}, None),
        ({"seat": "1A", "count": float("nan")}, None),
        ("[" * 5000, None),
        (7, None),
    ],
    ids=range(9),
)
async def test_odd_arguments_are_mended_or_rejected(run, arguments, output):
    turn = await run.execute(chat(("book", arguments), label="\udc00"), turn=1)
    json.dumps(turn.to_messages(), ensure_ascii=False).encode()
    if output:
        assert turn.results[0].output == {"booked": "1A", **output}
    else:
        assert turn.results[0].error.code == "invalid_arguments"


@pytest.mark.parametrize(
    "response",
    [
        {"stop_reason": "max_tokens", "content": [{"type": "tool_use", "id": "a", "name": "crash", "input": {}}]},
        {"choices": [{"finish_reason": "length", "message": chat(("crash", ""))}]},
        {"output": [{"type": "function_call", "status": "incomplete", "name": "crash", "arguments": ""}]},
    ],
)
async def test_a_call_that_the_model_could_not_finish_does_not_run(run, effects, response):
    assert (await run.execute(response, turn=1)).results[0].error.code == "invalid_arguments"
    assert effects() == []


async def test_a_bounded_wait_says_what_is_pending_and_can_come_back(served, run, effects):
    message = chat(("slow", {"gate": run.id}), ("book", {"seat": "1A"}))
    await run.execute(message, turn=1, timeout=0)
    await eventually(lambda: len(effects()) == 2)  # the second did not wait for the first

    turn = await run.execute(message, turn=1, timeout=0.2)
    assert turn.pending[0].tool == "slow"
    assert "it is running" in turn.pending[0].error.message
    assert replies(turn)[0]["next"].startswith("Do not repeat")

    served.release(run.id)
    turn = await run.execute(message, turn=1)
    assert (turn.pending, turn.results[0].output, len(effects())) == ([], "released", 2)


async def test_in_order_a_call_waits_for_the_one_before(served, run, effects):
    message = chat(("slow", {"gate": run.id}), ("refuse", {}), ("book", {"seat": "1A"}))
    turn = await run.execute(message, turn=1, in_order=True, timeout=0.1)
    assert [result.error.code for result in turn.pending] == ["pending", "not_started", "not_started"]
    assert (await run.spent()).calls == 1

    served.release(run.id)
    await run.execute(message, turn=1, in_order=True)
    assert effects() == [run.id, "1A"]


async def test_progress_reaches_the_planner(served, run):
    heard = []

    def hear(call, progress):
        heard.append((call.name, progress))
        served.release(run.id)

    await run.execute(calling("slow", gate=run.id), turn=1, on_progress=hear)
    assert heard[0] == ("slow", Progress("waiting", 1, 2))


async def test_forbidden_names_are_mapped_there_and_back(client):
    run = client.run("names", allow=ODD_NAMES)
    shown = [tool["name"] for tool in await run.tools("anthropic")]
    turn = await run.execute(chat(*((name, "") for name in shown)), turn=1)
    assert sorted(result.output for result in turn.results) == sorted(ODD_NAMES)
    assert [reply["tool"] for reply in replies(turn)] == shown
    assert (await run.tools("anthropic", pager=True))[-1]["name"] == "read_output"

    (mistyped,) = replies(await run.execute(chat(("files.rea", "")), turn=2))
    assert re.search("mean '(.*)'", mistyped["error"]["message"])[1] in shown


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.sets(st.text("ab._é", min_size=1, max_size=3) | st.text("a.", min_size=63, max_size=66)))
def test_shown_names_are_allowed_and_never_collide(tools):
    tools |= set(Names(tools).changed.values())  # tools that bear the very names which others would get
    names = Names(tools)
    for tool in tools:
        assert re.fullmatch("[A-Za-z0-9_-]{1,64}", names.shown(tool))
        assert names.tool(names.shown(tool)) == tool


async def test_a_long_output_is_cut_and_read_on_in_pages(client, run):
    (reply,) = replies(await run.execute(calling("text", unit='a"é\n', times=100), turn=0, output_chars=200))
    read, page = reply["output"], None
    while "next" in reply:
        page = calling("read_output", id=reply["cut"]["id"], offset=reply["cut"]["to"])
        (reply,) = replies(await run.execute(page, turn=len(read), output_chars=200))
        read += reply["output"]
    assert read == 'a"é\n' * 100
    assert (await run.spent()).calls == 1

    (stranger,) = replies(await client.run("another").execute(page, turn=1))
    assert stranger["status"] == "rejected"


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.text('a"\0😀', min_size=101, max_size=400), st.integers(100, 150))
def test_pages_keep_the_budget_and_lose_nothing(output, most):
    result, read = Result("id", "tool", Status.SUCCEEDED, output), ""
    while len(read) < len(output):
        page = json.loads(describe(result, "tool", most, len(read)))["output"]
        assert 2 < len(json.dumps(page, ensure_ascii=False)) <= most
        read += page
    assert read == output


async def test_a_turn_without_calls_needs_no_messages(run):
    for message in ({"role": "assistant", "content": "Hi"}, {"content": [{"type": "text", "text": "Hi"}]}, []):
        assert (await run.execute(message, turn=1)).to_messages() == []


async def test_mistakes_are_named(run):
    with pytest.raises(ConfigError, match="Did you mean 'openai-chat'"):
        await run.tools("openai_chat")
    for wrong in (
        "text",
        None,
        {"role": "user", "content": "Hi"},
        [chat(("echo", ""))],
        chat(("echo", ""))["tool_calls"],
    ):
        with pytest.raises(ConfigError, match="Pass "):
            await run.execute(wrong, turn=1)
    with pytest.raises(ConfigError, match="turn must be"):
        await run.execute(calling("echo"), turn=None)
