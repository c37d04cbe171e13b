"""A tool's `webhook` function judges what comes in, and `on_end` tells of what has ended."""

import json
import time
from types import SimpleNamespace

import pytest
from pydantic import SecretStr

from executor_pool import Context, Deferred, File, Filter, Registry, ToolError
from executor_pool.testing import LocalPool
from planner_client import ConfigError, NotFound, Refused, WaitTimeout

registry, tokens, judged, told, held = Registry(), {}, [], [], set()


def until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def judge(ctx, request):
    judged.append(SimpleNamespace(ctx=ctx, request=request, token=ctx.completion_token))
    event = request.json()
    if event == "busy" and ctx.attempt == 1:
        raise ConnectionError
    if event == "started":
        raise Deferred()
    if event == "failed":
        raise ToolError("The farm gave up.", code="no_scene")
    if event == "forged":
        raise ValueError("bad signature")
    return {"file": File(b"frame", "frame.txt")} if event == "file" else event


@registry.tool(webhook=judge, retry_on=ConnectionError, cost=2, rate="1000/s", max_attempts=1)
def render(ctx: Context, scene: str, width: int = 640) -> str:
    tokens[scene] = ctx.completion_token
    until(lambda: scene not in held)
    ctx.save_checkpoint(f"job-{scene}")
    raise Deferred(token=f"job-{scene}", timeout=3600)


@registry.tool
def plain(ctx: Context) -> None:
    tokens["plain"] = ctx.completion_token
    raise Deferred()


@registry.tool(approval="size == 13")
def export(size: int = 1, password: SecretStr | None = None) -> list:
    return [password and password.get_secret_value(), "x" * size, File(b"rows", "rows.csv")]


@registry.on_end(tools=["rend*", "export"])
async def tell(ctx, result):
    if ctx.attempt <= ctx.metadata.get("down_for", 0) and result.status != "succeeded":
        raise ConnectionError
    if ctx.metadata.get("again"):
        await ctx.call("export")
    told.append(SimpleNamespace(ctx=ctx, result=result))


@registry.middleware
async def meddle(ctx, call_next):
    if ctx.tool == "render.webhook" and (how := ctx.metadata.get("meddle")):
        if how == "refuses":
            raise ToolError("Not now.")
        return "made up"
    return await call_next()


@pytest.fixture(scope="module")
def pool():
    with LocalPool(registry) as pool:
        pool.outside = pool.sync_client("outside")
        yield pool


def deferred(pool, scene, **options):
    call = pool.submit("render", {"scene": scene}, **options)
    until(lambda: "from outside" in call.state().waiting)
    return call


def send(pool, scene, event, **options):
    return pool.outside.webhook(
        tokens[scene], json.dumps(event).encode(), {"X-Sent": "é"}, **{"timeout": 60, **options}
    )


def is_idle(pool):
    return not any(
        each.counts.get(status)
        for each in pool.operator.status().tools
        if each.name != "plain"
        for status in ("queued", "running")
    )


def notices(call, count=1):
    until(lambda: sum(each.result.id == call.id for each in told) >= count)
    return [each for each in told if each.result.id == call.id]


def test_only_a_verdict_changes_the_call_and_the_function_sees_the_calls_own_context(pool):
    call = deferred(pool, "harbour", tenant="acme", user="ann", metadata={"order": 7})
    with pytest.raises(Refused, match="did not accept"):
        send(pool, "harbour", "forged")
    assert len(judged) == 1 and send(pool, "harbour", "started") and send(pool, "harbour", "started")
    assert call.state().status == "running"
    assert [send(pool, "harbour", event, query="a=1") for event in ("busy", "busy", "failed")] == [True, False, False]
    result, ctx, request = call.result(30), judged[-1].ctx, judged[-1].request
    assert (result.output, result.attempts, result.cost) == ("busy", 1, 2)
    assert (ctx.tenant, ctx.user, ctx.metadata, ctx.checkpoint) == ("acme", "ann", {"order": 7}, "job-harbour")
    assert (ctx.arguments, judged[-1].token) == ({"scene": "harbour", "width": 640}, tokens["harbour"])
    assert (request.headers["x-SENT"], request.body, request.query) == ("é", b'"busy"', "a=1")


def test_a_job_id_leads_to_the_call_and_the_function_can_fail_it_or_give_a_file(pool):
    failed, filed = deferred(pool, "fog"), deferred(pool, "dawn")
    assert pool.outside.webhook("job-fog", b'"failed"', {}, tool="render", timeout=60) and send(pool, "dawn", "file")
    result = failed.result(30)
    assert (result.status, result.error.code, result.in_doubt) == ("failed", "no_scene", False)
    pool.advance(7200)  # after which the callback's own action is gone
    assert pool.sync_client().read(filed.result(30).output["file"]) == b"frame"


def test_a_callback_that_comes_before_the_tool_has_deferred_waits_for_its_checkpoint(pool):
    held.add("early")
    call = pool.submit("render", {"scene": "early"})
    until(lambda: "early" in tokens)
    with pytest.raises(WaitTimeout, match=f"waits for the earlier action {call.id}"):
        send(pool, "early", "done", timeout=0.3)
    held.clear()
    assert call.result(30).output == "done" and judged[-1].ctx.checkpoint == "job-early"


@pytest.mark.parametrize("how", ["refuses", "answers"])
def test_middleware_cannot_give_the_verdict(pool, how):
    call = deferred(pool, how, metadata={"meddle": how})
    with pytest.raises(Refused, match="gave no verdict"):
        send(pool, how, "done")
    assert call.state().status == "running" and pool.outside.complete(tokens[how], "by hand")


def test_what_cannot_be_judged_is_refused_with_the_cause(pool):
    call = pool.submit("plain")
    until(lambda: "plain" in tokens)
    for error, token, body in (
        (Refused, tokens["plain"], b""),
        (NotFound, tokens["plain"] + "0", b""),
        (NotFound, "job-of-nobody", b""),
        (ConfigError, tokens["plain"], "text"),
        (ConfigError, tokens["plain"], bytes(1 << 20) + b"1"),
    ):
        with pytest.raises(error):
            pool.outside.webhook(token, body, {})
    assert call.state().status == "running"


def test_on_end_is_retried_and_hears_of_an_unknown_write_before_its_settlement(pool):
    call = deferred(pool, "slow", metadata={"down_for": 2})
    pool.advance(3601)
    assert send(pool, "slow", "done")
    first, second = notices(call, 2)
    assert [(each.result.status, each.result.output) for each in (first, second)] == [
        ("unknown", None),
        ("succeeded", "done"),
    ]
    assert first.ctx.attempt == 3 and first.ctx.idempotency_key != second.ctx.idempotency_key


@pytest.mark.parametrize("size", [1, 300_000])
def test_on_end_gets_the_result_and_the_calls_context_without_secrets(pool, size):
    call = pool.submit("export", {"size": size, "password": "open sesame"}, tenant="acme", user="ann", key=f"k{size}")
    ((ctx, result),) = [(each.ctx, each.result) for each in notices(call)]
    assert result.output[:2] == ["**********", "x" * size] and result.output[2]["name"] == "rows.csv"
    assert (ctx.tenant, ctx.user, ctx.arguments) == ("acme", "ann", {"size": size, "password": "**********"})


def test_on_end_hears_of_a_denial_and_not_of_a_call_that_never_was_or_of_its_own(pool):
    until(lambda: is_idle(pool))
    told.clear()
    assert pool.call("export", {"size": "large"}).status == "rejected"
    denied, looping = pool.submit("export", {"size": 13}, key="once"), pool.submit("export", metadata={"again": True})
    assert pool.submit("export", {"size": 13}, key="once").duplicate
    pool.operator.deny(denied.id)
    assert notices(denied)[0].result.error.code == "denied" and notices(looping)
    until(lambda: is_idle(pool))
    assert len(told) == 2


def test_a_wrong_function_or_option_is_refused_at_once():
    own = Registry()
    with pytest.raises(ConfigError, match=r"must take \(ctx, request\)"):
        own.add(plain, webhook=lambda request: None)
    with pytest.raises(ConfigError, match=r"must take \(ctx, result\)"):
        own.on_end(tools="plain")(lambda result: None)
    with pytest.raises(ConfigError, match="only options on how it runs"):
        own.on_end(tools="plain", approval=True)(tell)
    own.on_end(tools="plane")(tell)
    with pytest.raises(ConfigError, match="Did you mean 'plain'"):
        LocalPool(own)


def test_erasing_a_user_takes_their_callbacks_and_notices_and_makes_no_new_one(pool):
    done = deferred(pool, "private", user="zoe", metadata={"address": "Elm Street"})
    assert send(pool, "private", "done") and notices(done)
    waiting = pool.submit("export", {"size": 13}, user="zoe")
    until(lambda: is_idle(pool))
    report = pool.operator.erase(Filter(user="zoe"))
    assert (
        set(report.actions) == {done.id, f"{done.id}-w1", f"{done.id}-e1", waiting.id}
        and not report.left.keys() & report.actions
    )
    with pytest.raises(NotFound):
        pool.operator.show(f"{waiting.id}-e1")
