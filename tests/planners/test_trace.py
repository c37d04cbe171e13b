import asyncio
import json
import time
from urllib.parse import quote

import pytest
from typer.testing import CliRunner

from executor_pool import Context, Registry
from executor_pool.testing import LocalPool
from planner_client import Agent, ConfigError, Delegate, NotFound, Reply, ToolCall
from planner_client.models import Scripted
from tests.support.command import app
from tests.support.processes import eventually, wait_for

from .turns import calling, repeat_output


@pytest.fixture
def cli(served):
    async def cli(*arguments):
        words = [*arguments, "--redis-url", served.url, "--namespace", served.namespace]
        return (await asyncio.to_thread(CliRunner().invoke, app, words, catch_exceptions=False)).output

    return cli


async def test_the_trace_is_the_same_live_and_afterwards(run, cli, client):
    live = []
    thinking = Reply("[red]Let me\nsee.\x1b[2J", [ToolCall("priced", {"n": 5})], input_tokens=7)
    await run.start(Agent(Scripted(thinking, Reply("Five.", output_tokens=3))), "Go", trace=live.append)
    assert live == [line async for line in run.trace()]

    *lines, _, summary = (await cli("trace", run.id)).splitlines()
    assert [" ".join(line.split()[1:]) for line in lines] == [
        "0 USER Go",
        "1 THOUGHT [red]Let me\\nsee.\\x1b[2J",
        '1 ACTION priced {"n":5}',
        "1 OBSERVATION priced succeeded: 5",
        "2 ANSWER Five.",
        "2 STOP final_answer",
    ]
    assert summary.startswith("final_answer: 2 turns")
    assert summary.endswith("10 tokens, cost 0.5")
    assert json.loads(await cli("trace", run.id, "--json"))["lines"][1]["text"] == thinking.text
    (listed,) = json.loads(await cli("runs", "--planner", client.planner, "--json"))
    assert (listed["id"], listed["stop"], listed["turns"], listed["cost"]) == (run.id, "final_answer", 2, 0.5)
    assert run.id in await cli("runs")
    assert "No run is ready" in await cli("runs", "--ready", "--planner", client.planner)


async def test_a_trace_can_be_followed_until_the_run_stops(served, run, effects):
    driving = asyncio.create_task(run.start(Agent(Scripted(calling("slow", gate=run.id), "Done.")), "Go"))
    await eventually(effects)
    kinds = []
    async for line in run.trace(follow=True):
        kinds.append(line.kind)
        served.release(run.id)
    await driving
    assert kinds == ["USER", "ACTION", "OBSERVATION", "ANSWER", "STOP"]


async def test_a_trace_masks_secret_arguments(run, cli):
    secret = 'hun"ter2'
    await run.start(Agent(Scripted(calling("login", password=secret), repeat_output)), f"Log in with {secret}")
    for shown in (await cli("trace", run.id), await cli("trace", run.id, "--json"), await cli("runs", "--json")):
        assert "ter2" not in shown


async def shown(run):
    return "\n".join([line.text async for line in run.trace()])


async def test_a_trace_masks_a_secret_in_any_spelling_and_across_a_cut(run):
    secret = 'ä"Zq7/Zq7+Zq7\nZq7 Zq7 Zq7' * 3
    spellings = [json.dumps(secret), json.dumps(json.dumps(secret)), repr(secret.encode()), quote(secret), secret[:20]]
    echoes = Reply(" ".join(spellings), [ToolCall("echo", {"value": {"text": spelling}}) for spelling in spellings])
    await run.start(Agent(Scripted(calling("login", password=secret), echoes, "Done."), output_chars=100), "Go")
    assert "Zq7" not in await shown(run)


@pytest.mark.parametrize(
    "call",
    [
        ToolCall("login", {"password": "Zq7-hunter2"}),
        ToolCall("logn", {"password": "Zq7-hunter2"}),
        ToolCall("login", '{"password": "Zq7-hunter2'),
        ToolCall("pool_call_tool", {"name": "login", "arguments": '{"password": "Zq7-hunter2"}'}),
    ],
    ids=["forbidden", "mistyped", "cut", "found"],
)
async def test_a_trace_masks_the_secret_of_a_call_that_was_refused(client, call):
    run = client.run("r", allow=["echo"])
    await run.start(Agent(Scripted(Reply(calls=[call]), "Done.")), "Use Zq7-hunter2")
    assert "Zq7" not in await shown(run)


async def test_a_trace_masks_the_secrets_of_its_delegates(run):
    helper = Delegate("helper", "Helps.", Agent(Scripted(calling("login", password="Zq7"), repeat_output)))
    await run.start(Agent(Scripted(calling("helper", goal="Use Zq7"), repeat_output), delegates=[helper]), "Go")
    assert "Zq7" not in await shown(run)


async def test_the_command_asks_which_planner_is_meant(served, run, cli):
    with pytest.raises(NotFound):
        await cli("trace", run.id)
    await run.start(Agent(Scripted("Mine.")), "Go")
    async with served.client("other") as other:
        await other.run(run.id).start(Agent(Scripted("Theirs.")), "Go")
    with pytest.raises(ConfigError, match="--planner"):
        await cli("trace", run.id)
    assert "Theirs." in await cli("trace", run.id, "--planner", "other", "--follow")


def test_a_report_that_arrives_twice_is_traced_once():
    registry, reports = Registry(), []

    @registry.tool
    def send(ctx: Context) -> None:
        ctx.progress("Sending")
        wait_for(lambda: reports)
        ctx.progress("Sending")
        time.sleep(0.2)  # or the next report would replace it
        ctx.progress("Sent")
        wait_for(lambda: "send Sent" in reports)

    def trace(line):
        if line.kind == "PROGRESS":
            reports.append(line.text)

    with LocalPool(registry) as pool, pool.sync_client() as client:
        client.run("mail").start(Agent(Scripted(calling("send"), "Done.")), "Go", trace=trace)
    assert reports == ["send Sending", "send Sent"]
