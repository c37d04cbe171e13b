"""Each guard, tried by each way into the pool."""

import asyncio
import json
import uuid
from contextlib import contextmanager
from typing import NamedTuple

import httpx
import pytest

from executor_pool import SyncOperator
from planner_client import File, PoolError
from tests.api.support import token
from tests.monitor.support import address_of, start_flower
from tests.support.processes import CLI, wait_for
from tests.toolkit.test_mcp_server import NO_WAIT, connect

from ..support.command import attempt

POLICY = """
[approvers]
finance = ["treasurer"]

[planners.Researcher]
read_only = true

[planners."*"]
tools = ["*"]
"""
PLANNERS, PEOPLE = ("support", "Researcher", "researcher"), ("treasurer", "intern")


class Answer(NamedTuple):
    ok: bool
    text: str


class Door:
    """`call` gives what the planner is told, and `decide` what the approver is."""

    def __init__(self, pool):
        self.pool = pool


class Python(Door):
    def call(self, planner, tool, arguments):
        with self.pool.sync_client(planner) as client:
            handle = client.submit(tool, arguments)
            return repr(handle.result(30) if handle.state().status.ended else handle.state())

    def decide(self, verb, action_id, by, **options):
        try:
            return Answer(True, repr(getattr(self.pool.ops, verb)(action_id, by=by, reason="seen", **options)))
        except PoolError as error:
            return Answer(False, str(error))


class Commands(Door):
    def call(self, planner, tool, arguments):
        pairs = [f"{name}={value}" for name, value in arguments.items()]
        return attempt("call", tool, *pairs, "--planner", planner, "--timeout", 0.2, env=self.pool.env)[1]

    def decide(self, verb, action_id, by, **options):
        flags = [word for name, value in options.items() for word in (f"--{name}", json.dumps(value))]
        return Answer(*attempt(verb, action_id, "--by", by, *flags, env=self.pool.env))


class Flower(Door):
    def decide(self, verb, action_id, by, **options):
        form = {"_xsrf": "ab" * 16, "reason": "seen"} | {name: json.dumps(value) for name, value in options.items()}
        url, cookie = f"{self.pool.flower}/pool/actions/{action_id}/{verb}", {"Cookie": f"_xsrf={form['_xsrf']}"}
        reply = self.pool.http.post(url, data=form, auth=(by, "secret"), headers=cookie)
        return Answer(reply.is_success, reply.text)


class Http(Door):
    def send(self, who, method, path, body=None):
        headers = {"Authorization": f"Bearer {token(who)}"}
        return self.pool.http.request(method, self.pool.api + path, json=body, headers=headers)

    def call(self, planner, tool, arguments):
        return self.send(planner, "POST", "/v1/calls", {"tool": tool, "arguments": arguments, "wait": 0}).text

    def decide(self, verb, action_id, by, **options):
        reply = self.send(by, "POST", f"/v1/approvals/{action_id}/{verb}", options)
        return Answer(reply.is_success, reply.text)


class Mcp(Door):
    def call(self, planner, tool, arguments):
        async def call():
            async with connect(self.pool.api + "/mcp", token=token(planner)) as client:
                return await client.call_tool(tool, arguments, meta=NO_WAIT)

        return repr(asyncio.run(call()))


deciding = pytest.mark.parametrize("door", [Python, Commands, Flower, Http], indirect=True)
calling = pytest.mark.parametrize("door", [Python, Commands, Http, Mcp], indirect=True)


@pytest.fixture(scope="module")
def pool(module_pool):
    pool, folder = module_pool, module_pool.folder
    (folder / "policy.toml").write_text(POLICY)
    planners, people = ("".join(f'{name} = "{token(name)}"\n' for name in names) for names in (PLANNERS, PEOPLE))
    (folder / "tokens.toml").write_text(f"[tokens]\n{planners}[approvers]\n{people}")
    settings = {"policy": folder / "policy.toml", "files_url": (folder / "files").as_uri()}
    worker = pool.worker("tests.governance.door_tools", wait=False, **settings)
    api = pool.start(*CLI, "api", "--mcp", "--port", 0, "--tokens", folder / "tokens.toml")
    logins = {"FLOWER_BASIC_AUTH": ",".join(f"{name}:secret" for name in PEOPLE)}
    pool.flower = address_of(start_flower(pool, "--approvers", "*", env=logins))
    pool.api = api.wait_for_log("openapi.json").log.partition("the API at ")[2].partition(",")[0]
    worker.wait_for_log(" ready.")
    with (
        httpx.Client(timeout=60, trust_env=False, verify=False) as pool.http,
        SyncOperator(pool.url, namespace=pool.namespace) as pool.ops,
        pool.sync_client("support") as pool.planner,
    ):
        yield pool


@pytest.fixture
def door(request, pool):
    return request.param(pool)


@contextmanager
def asking(pool, tool, arguments):
    handle = pool.planner.submit(tool, arguments)
    wait_for(lambda: handle.state().request == 1)
    yield handle
    handle.cancel()


@deciding
def test_a_decision_answers_one_request_and_passes_every_guard(pool, door):
    account = uuid.uuid4().hex
    with asking(pool, "close_account", {"account": account}) as handle:

        def refusal(verb, by="treasurer", **options):
            answer = door.decide(verb, handle.id, by, **options)
            assert not answer.ok, answer.text
            return answer.text

        for verb in ("approve", "deny"):
            assert "role finance" in refusal(verb, "intern")
            assert "made no request 2" in refusal(verb, request=2)
            assert "request" in refusal(verb, request=0)
        assert "amount" in refusal("approve", arguments={"account": account, "amount": "lots"})

        first = door.decide("approve", handle.id, "treasurer")
        assert first.ok and "Refund 5" in first.text and "Delete" not in first.text
        wait_for(lambda: handle.state().request == 2)

        # Somebody else had "Refund 5" on the screen too.
        for verb, options in (("approve", {}), ("deny", {}), ("approve", {"arguments": {"account": "other"}})):
            assert "decide request 2" in refusal(verb, **options)
        assert not pool.effects(account)

        second = door.decide("approve", handle.id, "treasurer", request=2)
        assert second.ok and "Delete the account" in second.text
        assert handle.result(30).ok and [line["amount"] for line in pool.effects(account)] == [5]
        assert "already approved by treasurer" in refusal("deny", request=2)

    def told():
        return sorted((line["request"], line["summary"]) for line in pool.effects("notices") if line["id"] == handle.id)

    wait_for(lambda: told() == [(1, "Refund 5"), (2, "Delete the account")])


@calling
def test_a_call_passes_every_guard(door):
    assert "is read-only" in door.call("Researcher", "send_letter", {"text": "Hello"})
    assert "It has one for Researcher" in door.call("researcher", "send_letter", {"text": "Hello"})
    assert "Invalid arguments" in door.call("support", "send_letter", {"text": "Hello", "approval": "false"})
    assert "approval" in door.call("support", "send_letter", {"text": "Hello"})
    assert "no tool named" in door.call("support", "tell_people", {})


@pytest.mark.parametrize("name", ["X-Idempotency-Key", "Idempotency_Key"])
def test_a_near_miss_of_the_header_for_a_key_is_refused(pool, name):
    headers = {"Authorization": f"Bearer {token('support')}", name: "once"}
    reply = pool.http.post(f"{pool.api}/v1/calls", json={"tool": "look"}, headers=headers)
    assert reply.status_code == 422 and "called Idempotency-Key" in reply.text


async def test_a_near_miss_of_an_option_over_mcp_is_refused(pool):
    async with connect(pool.api + "/mcp", token=token("support")) as client:
        for name, meant in (
            ("executor_pool/tenant", "tenant"),
            ("ExecutorPool.key", "key"),
            ("Idempotency-Key", "key"),
        ):
            assert f"executor-pool/{meant}" in repr(await client.call_tool("look", {}, meta={name: "x"}))


def test_a_planner_cannot_decide_and_an_approver_cannot_call(pool):
    with asking(pool, "send_letter", {"text": "Hello"}) as handle:
        assert not Http(pool).decide("approve", handle.id, "support").ok
        assert "no tool named" in Mcp(pool).call("support", "approve", {"id": handle.id})
        assert Http(pool).send("treasurer", "POST", "/v1/calls", {"tool": "look"}).status_code == 403
        assert Http(pool).send("treasurer", "POST", "/mcp", {}).status_code == 401
        assert handle.state().status == "awaiting_approval"


def test_a_policy_that_stops_a_schedule_says_so(pool):
    pool.planner.schedule("often", "look", cron="* * * * * *")
    (pool.folder / "tight.toml").write_text(POLICY.replace('"*"]\ntools', "other]\ntools"))
    try:
        for words in (("policy", "apply", pool.folder / "tight.toml"), ("schedules",), ("doctor",)):
            assert "each call of the schedule often" in " ".join(attempt(*words, env=pool.env)[1].split())
        pool.processes[0].wait_for_log("The call of the schedule often was rejected")
    finally:
        pool.planner.unschedule("often")
        pool.ops.set_policy(pool.folder / "policy.toml")


def seen_at_each_door(pool, action_id):
    yield repr(pool.ops.show(action_id))
    yield "".join(attempt("show", action_id, env=pool.env)[1].split())
    yield pool.http.get(f"{pool.flower}/pool/actions/{action_id}", auth=("intern", "secret")).text
    yield Http(pool).send("intern", "GET", f"/v1/approvals/{action_id}").text


def test_an_approver_sees_the_whole_summary(pool):
    with asking(pool, "recite", {"length": 5000}) as handle:
        assert all("everything" in seen for seen in seen_at_each_door(pool, handle.id))
    result = pool.planner.call("recite", {"length": 70_000}, timeout=30)
    assert (result.status, result.error.code) == ("failed", "summary_too_long")


def test_an_approver_sees_large_arguments_and_files(pool):
    letter = {"text": "a" * 300_000 + "smallprint", "enclosure": File(b"the terms", "terms.txt")}
    with asking(pool, "send_letter", letter) as handle:
        assert all("smallprint" in seen for seen in seen_at_each_door(pool, handle.id))
        http = Http(pool)
        listed = http.send("intern", "GET", "/v1/approvals").json()["approvals"][0]
        assert (listed["id"], listed["abridged"]) == (handle.id, True)
        files = f"/v1/approvals/{handle.id}/files/"
        assert http.send("intern", "GET", files + listed["arguments"]["enclosure"]["file_id"]).content == b"the terms"
        assert http.send("intern", "GET", files + "file_other").status_code == 404
