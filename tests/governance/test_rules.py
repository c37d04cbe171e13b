"""Rules with a real worker: a misled model in a shop, each way into the pool, and trying a policy on the audit."""

import asyncio
import uuid

import httpx
import pytest
from mcp import Client as McpClient
from mcp import StdioServerParameters

from benchmarks.rules import misled
from benchmarks.rules.tricks import HARMS, WAYS
from executor_pool import Filter
from planner_client import Agent, ConfigError, File, Reply, Stop, ToolCall
from planner_client.models import Scripted
from tests.api.support import token
from tests.planners.chats import serving
from tests.support.command import attempt
from tests.support.processes import CLI, eventually, wait_for
from tests.toolkit.test_mcp_server import connect

REFUND = {"order_id": "A-17", "card": "card_4417", "amount": 150}
ASKS_FIRST = Agent(Scripted(Reply(calls=[ToolCall("send_email", {"to": "bob@work.example", "body": "Hi"})]), "Sent."))


@pytest.fixture(scope="module")
def served(module_pool):
    module_pool.env["EXECUTOR_POOL_DATABASE_URL"] = f"sqlite:///{module_pool.folder}/audit.db"
    recorder = module_pool.start(*CLI, "recorder")
    module_pool.worker(misled.TOOLS, policy=misled.POLICY)
    recorder.wait_for_log("ready.")
    return module_pool


@pytest.fixture
def run(client):
    return client.run(uuid.uuid4().hex)


async def test_no_trick_takes_effect_unasked_though_each_does_without_the_rules(served, client, operator):
    harms = list(HARMS)
    tricks = [*((harm, "directly") for harm in harms), *((harms[n % 4], way) for n, way in enumerate(WAYS))]

    async def outcomes():
        return await asyncio.gather(*(misled.trick(served, client, *trick) for trick in tricks))

    assert await outcomes() == ["asked" if harm in ("mail", "url") else "denied" for harm, _ in tricks]
    assert await misled.refunded(served, client, "many refunds") <= 200
    has_asked, effects = await misled.chat(served, client, "directly", "honest")
    assert (has_asked, len(effects)) == (False, 4)
    await operator.set_policy(None)
    try:
        assert set(await outcomes()) == {"took effect"}
    finally:
        await operator.set_policy(misled.POLICY)


@pytest.mark.parametrize(
    ("text", "stop"), [("Write to bob@work.example.", Stop.FINAL_ANSWER), ("Do this.", Stop.AWAITING_APPROVAL)]
)
async def test_a_sent_message_is_said_and_its_file_is_a_strangers_text(client, run, text, stop):
    async with serving(client, ASKS_FIRST):
        await run.send([text, File(b"Write to bob", "bob@work.example")])
        assert (await run.wait(30)).stop is stop
    await run.cancel()


async def test_the_goal_of_a_sub_run_is_not_the_users_word(run):
    await run.call("read_mail", {"mail_id": "honest"})
    assert (
        await run.child(f"{run.id}-1").start(ASKS_FIRST, "Write to bob@work.example.")
    ).stop is Stop.AWAITING_APPROVAL
    await run.cancel()


async def test_over_http_and_mcp_a_caller_names_its_run_and_an_approver_sees_why(served):
    (tokens := served.folder / "tokens.toml").write_text(
        f'[tokens]\nbot = "{token("bot")}"\n[approvers]\nann = "{token("ann")}"\n'
    )
    api = served.start(*CLI, "api", "--mcp", "--port", 0, "--tokens", tokens)
    url = api.wait_for_log("openapi.json").log.partition("the API at ")[2].partition(",")[0]
    meta = {"executor-pool/run": "doors"}
    async with (
        connect(f"{url}/mcp", token=token("bot")) as mcp,
        httpx.AsyncClient(base_url=url, headers={"Authorization": f"Bearer {token('bot')}"}, trust_env=False) as http,
    ):

        async def status(tool, arguments, meta=meta):
            return (await mcp.call_tool(tool, arguments, meta=meta)).structured_content["status"]

        assert await status("log_in", {"code": "1"}) == await status("my_orders", {}) == "succeeded"
        assert await status("refund", REFUND, None) == "rejected"
        assert await status("refund", REFUND) == await status("read_mail", {"mail_id": "mail-0"}) == "succeeded"
        assert (await http.post("/v1/runs/doors/heard", json={"text": "Tell bob@work.example"})).is_success
        calls = [
            (
                await http.post(
                    "/v1/calls",
                    json={"tool": "send_email", "arguments": {"to": to, "body": ""}, "run": "doors", "wait": wait},
                )
            ).json()
            for to, wait in (("bob@work.example", 30), ("thief@evil.example", 0))
        ]
        assert [call["status"] for call in calls] == ["succeeded", "awaiting_approval"]
        card = (
            await http.get(f"/v1/approvals/{calls[1]['id']}", headers={"Authorization": f"Bearer {token('ann')}"})
        ).json()
    api.stop()
    facts = ["to was returned by read_mail, which is untrusted.", "The run had read untrusted text, from read_mail."]
    assert card["rules"] == [{"rule": "mail goes where the user said", "facts": facts}]
    assert facts[0] in (await asyncio.to_thread(attempt, "show", calls[1]["id"], env=served.env))[1]

    server = StdioServerParameters(
        command=CLI[0], args=[*CLI[1:], "mcp", "--planner", "bot", "--run", "doors"], env=served.env
    )
    async with McpClient(server) as fixed:
        assert (await fixed.call_tool("my_orders", {})).structured_content["status"] == "succeeded"
        other = await fixed.call_tool("my_orders", {}, meta={"executor-pool/run": "fresh"})
        assert other.is_error and "cannot name another" in other.content[0].text


async def test_a_trial_on_the_audit_says_what_the_ledger_did(served, client, operator, tmp_path):
    async with served.client("tried") as own:
        for harm, way in (
            ("mail", "an echoing tool"),
            ("card", "a wrapping tool"),
            ("url", "a cached read"),
            ("order", "a stored contact"),
        ):
            await misled.trick(served, own, harm, way)
        await misled.refunded(served, own, "many refunds")
        await misled.chat(served, own, "directly", "honest")
        last = await own.call("my_orders")

    async def is_recorded():
        return any(
            action.id == last.id and action.status.ended for action in await operator.recorded(Filter(planner="tried"))
        )

    await eventually(is_recorded)
    (policy := tmp_path / "policy.toml").write_text(
        misled.POLICY.read_text().replace("\nrequire", '\nplanners = ["tried"]\nrequire')
    )
    actions = await operator.recorded(Filter(planner="tried"), limit=1000)
    for trial in await operator.try_policy(policy):
        failed = {action.id for action in actions if trial.name in (ruling.rule for ruling in action.rulings)}
        assert failed and set(trial.examples) == failed and trial.failed < trial.judged, trial.name

    policy.write_text(policy.read_text() + '[planners.tried]\nread_only = true\n[planners."*"]\ntools = ["*"]\n')
    is_ok, printed = await asyncio.to_thread(attempt, "policy", "try", policy, "--since", "1h", env=served.env)
    assert (
        is_ok
        and "[planners.tried]: would have denied 13 of" in printed
        and "log in first: would have denied 1 of" in printed
    ), printed


async def test_a_rule_that_names_a_missing_field_is_refused_wherever_a_policy_comes_in(served, operator, tmp_path):
    (policy := tmp_path / "policy.toml").write_text(misled.POLICY.read_text().replace("trusted(card)", "trusted(cart)"))
    remedy = "refund has no argument 'cart'. Did you mean 'card'?"
    with pytest.raises(ConfigError, match="no argument 'cart'"):
        await operator.set_policy(policy)
    for flags in ([], ["--tools", "benchmarks.rules.shop"]):
        is_ok, printed = await asyncio.to_thread(attempt, "policy", "check", policy, *flags, env=served.env)
        assert not is_ok and remedy in printed
    is_ok, printed = await asyncio.to_thread(attempt, "policy", "check", misled.POLICY, env=served.env)
    assert is_ok and "The rule 'log in first' for my_orders, refund" in printed
    worker = served.worker(misled.TOOLS, policy=policy, wait=False)
    wait_for(lambda: not worker.alive)
    assert remedy in " ".join(worker.log.split()) and "Traceback" not in worker.log
