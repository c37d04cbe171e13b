"""Each tenant has its own runs, schedules, job ids and subjects."""

import pytest

from executor_pool import Filter, Registry
from planner_client import Budget, ConfigError, NotFound, Refused
from planner_client._handle import current_view
from planner_client.agent.agent import Agent
from planner_client.models import Scripted
from tests.ledger.rig import DAY, Rig
from tests.support.processes import eventually

TENANTS = ("acme", "globex")


def keys_of(desk):
    return list(desk.redis.scan_iter(desk.store.key(f"run*{desk.name}*"), count=5000))


async def deferred(desk, tool, job, **options):
    handle = await desk.client.submit(tool, {"job": job}, **options)

    async def is_deferred():
        return (await current_view(handle)).get("waiting", {}).get("reason") == "deferred"

    await eventually(is_deferred)
    return handle


async def test_an_id_alone_finds_the_only_tenants_run_and_never_takes_over_the_one_without(desk):
    run = desk.client.run
    await run("t", tenant="acme").remember(whose="acme")
    assert await run("t").memory() == {"whose": "acme"}
    await run("t", tenant="globex").remember(whose="globex")
    with pytest.raises(Refused, match="Several tenants have a run t"):
        await run("t").memory()

    await run("plain").remember(whose=None, first=True)
    await run("plain", tenant="acme").remember(whose="acme")
    assert (await run("plain").memory(), await run("plain", tenant="acme").memory()) == (
        {"first": True},
        {"whose": "acme"},
    )


async def test_naming_a_tenant_lifts_no_rule_that_was_stated_without_one(desk):
    await desk.client.run("t", allow=["mailbox", "send"], read_only=True, budget=Budget(calls=1)).catalog()
    run = desk.client.run("t", tenant="acme")
    assert [spec.name for spec in await run.catalog()] == ["mailbox"]
    results = [
        await run.call(tool, metadata={"n": n}) for n, tool in enumerate(("send", "prices", "mailbox", "mailbox"))
    ]
    assert [each.error and each.error.code for each in results] == ["forbidden", "forbidden", None, "over_budget"]


async def test_reading_a_run_does_not_create_it(desk):
    run = desk.client.run("t", **{"tenant": "acme", "user": "ann"}).child("sub")
    assert ((await run.spent()).calls, await run.memory(), await run.messages()) == (0, {}, [])
    assert await run.tools("openai-chat")
    with pytest.raises(NotFound):
        await run.state()
    assert keys_of(desk) == []


def test_an_erased_run_frees_its_id_and_leaves_nothing(redis_server):
    registry = Registry()
    registry.add(lambda: None, name="tool")
    with redis_server.client(db=9) as redis:
        rig = Rig(redis, registry)
        for tenant in TENANTS:
            child = {"planner": "agent", "id": "sub", "tenant": tenant, "user": "ann"}
            rig.change_run([{"planner": "agent", "id": "top"}, child], close=tenant == "acme")
        assert "error" in rig.change_run([{"planner": "agent", "id": "sub"}])
        rig.store.send("erase_runs", {"ids": ["agent/sub\tacme"], "records": True, "by": "privacy"})
        rig.pass_time(2 * DAY)
        assert "error" not in rig.change_run([{"planner": "agent", "id": "sub"}])
        rig.pass_time(40 * DAY)
        assert rig.leaks() == []
        rig.clear()


async def test_the_audit_keeps_two_tenants_runs_of_one_id_apart(desk):
    operator, planner = desk.operator, desk.name
    for tenant in TENANTS:
        await desk.client.run("t", tenant=tenant).start(Agent(Scripted("Done.")), f"I am {tenant}")
        await desk.client.run("t", tenant=tenant).child("sub").call("send")
        await desk.record()
        if tenant == "acme":
            assert (await operator.recorded_trace("t", planner=planner))[0].text == "I am acme"
            assert len((await operator.run_summary("t", planner=planner)).actions) == 1
    for read in (operator.recorded_trace, operator.run_summary):
        with pytest.raises(Refused, match="acme, globex"):
            await read("t", planner=planner)

    await operator.erase(Filter(planner=planner, tenant="acme"))
    assert await operator.recorded_trace("t", planner=planner, tenant="acme") == []
    assert (await operator.recorded_trace("t", planner=planner))[0].text == "I am globex"
    (action,) = (await operator.run_summary("t", planner=planner, tenant="globex")).actions
    assert (await operator.show(action.id)).output == ["globex", None]
    assert "I am globex" in (await desk.cli("trace", "t", "--planner", planner, "--tenant", "globex"))


@pytest.mark.parametrize("name", [{"subject": "customer:17"}, {"run_id": "t"}, {"user": "ann"}], ids=str)
async def test_a_command_that_could_reach_several_tenants_is_refused(desk, name):
    made = {}
    for tenant in (None, *TENANTS):
        run = desk.client.run("t", tenant=tenant, user="ann", subject="customer:17")
        made[tenant] = (await run.call("send", {"text": "private"})).id
    await desk.record()
    operator, which = desk.operator, Filter(planner=desk.name, **name)

    async def left():
        return {tenant for tenant, action in made.items() if (await operator.show(action)).arguments}

    for command in (operator.erase, operator.purge, operator.cancel_many, operator.replay_many):
        with pytest.raises(Refused, match=r"\(no tenant\), acme, globex"):
            await command(which)
    assert await left() == {None, *TENANTS}
    await operator.erase(which, without_tenant=True)
    assert await left() == set(TENANTS)
    await operator.erase(Filter(planner=desk.name, tenant="acme", **name))
    assert await left() == {"globex"}


async def test_erasing_a_user_takes_their_conversation_also_if_it_made_no_call(desk):
    for user in ("ann", "bob"):
        await desk.client.run(f"of {user}", tenant="acme", user=user).start(Agent(Scripted("Hi.")), f"I am {user}")
    await desk.record()
    report = await desk.operator.erase(Filter(planner=desk.name, user="ann"))
    assert report.runs == [f"{desk.name}/of ann"]
    for user, count in (("ann", 0), ("bob", 2)):
        assert len(await desk.client.run(f"of {user}").messages()) == count
        assert bool(await desk.operator.recorded_trace(f"of {user}", planner=desk.name)) == bool(count)


async def test_a_schedules_name_alone_means_the_only_tenants(desk):
    for tenant in TENANTS:
        await desk.client.schedule("weekly", "send", cron="@weekly", tenant=tenant)
    for dropping in (desk.client.unschedule, lambda name: desk.operator.unschedule(name, planner=desk.name)):
        with pytest.raises(Refused, match="Several tenants"):
            await dropping("weekly")
    await desk.operator.unschedule("weekly", planner=desk.name, tenant="acme")
    assert [await desk.client.unschedule("weekly") for _ in range(2)] == [True, False]

    registry = Registry()
    for tenant in TENANTS:
        registry.schedule("weekly", "send", cron="@weekly", tenant=tenant)
    with pytest.raises(ConfigError, match="Another schedule"):
        registry.schedule("weekly", "send", cron="@daily", tenant="acme")


async def test_a_repeated_webhook_does_not_complete_another_providers_job(desk):
    job, complete = desk.name, desk.client.complete
    first = await deferred(desk, "render", job)
    assert await complete(job, "a film")
    desk.forget(first.id)
    assert not await complete(job, "a film")

    second = await deferred(desk, "transcribe", job)
    with pytest.raises(Refused, match="Name the tool"):
        await complete(job, "a film")
    assert not await complete(job, "a film", tool="render")
    assert await complete(job, "a text", tool="transcribe")
    assert (await second.result(60)).output == "a text"


async def test_an_early_completion_waits_for_its_own_tool_and_tenant(desk):
    assert await desk.client.complete(desk.name, "acme's", tool="render", tenant="acme")
    others = [
        await deferred(desk, "render", desk.name, tenant="globex"),
        await deferred(desk, "transcribe", desk.name, tenant="acme"),
    ]
    assert (await desk.client.call("render", {"job": desk.name}, tenant="acme", timeout=60)).output == "acme's"
    assert [(await each.state()).status for each in others] == ["running"] * 2


async def test_a_run_without_a_tenant_reads_no_tenants_file(desk):
    file = (await desk.client.run("t", tenant="acme").call("export", {"text": "acme's"})).output["file"]
    assert await desk.client.run("t").read(file) == b"acme's"
    for run in (desk.client.run("other"), desk.client.run("t", tenant="globex")):
        with pytest.raises(NotFound):
            await run.read(file)


async def test_erasing_a_tenant_takes_its_early_completions_and_no_others(desk):
    leaving, staying = f"{desk.name}-1", f"{desk.name}-2"
    for tenant in (leaving, staying):
        await desk.client.complete("42", "private", tenant=tenant)
    await desk.operator.erase(Filter(tenant=leaving))
    await deferred(desk, "render", "42", tenant=leaving)
    assert (await desk.client.call("render", {"job": "42"}, tenant=staying, timeout=60)).output == "private"


async def test_a_users_conversation_is_erased_from_the_audit_after_redis_has_forgotten_who_spoke(desk):
    await desk.client.run("t", tenant="acme", user="ann").start(Agent(Scripted("Hi.")), "I am Ann")
    await desk.record()
    desk.redis.delete(*keys_of(desk))
    await desk.operator.erase(Filter(planner=desk.name, user="ann"))
    assert await desk.operator.recorded_trace("t", planner=desk.name) == []
