"""What a run's events ask of the user, and what its model gets to see of that."""

import asyncio
from contextlib import aclosing

import pytest

from executor_pool import Account, Context, CredentialRefused, Registry, toolkit
from executor_pool.testing import LocalPool
from planner_client import Agent, Delegate, Reply, ToolCall

from .provider import diary_at

registry = Registry()
toolkit.run_code(registry)
ANN = {"tenant": "acme", "user": "ann"}


@registry.tool(account=Account("crm"), approval=True, approvers="user")
def add_contact(ctx: Context, name: str) -> str:
    if ctx.credential == "a-wrong-key":
        raise CredentialRefused
    return f"added {name}"


@registry.tool(account=diary_at("https://diary.example", "https://app.example/connected"))
def add_event() -> None:
    pass


@pytest.fixture(scope="module")
def local():
    with LocalPool(registry) as pool:
        yield pool


def calling(call, name="helper", heard=None, **options):
    """An agent that makes this call when it is told to go, and otherwise repeats what it was last told."""

    async def model(prompt):
        (heard if heard is not None else []).append(repr(prompt.messages))
        last = prompt.messages[-1]
        return Reply("", [call]) if last.text == "Go" else Reply(last.text)

    return Agent(model, "Help.", name=name, **options)


ADD = ToolCall("add_contact", {"name": "Bo"})
AGENTS = {
    "own call": lambda: calling(ADD),
    "set aside": lambda: calling(ADD),
    "program": lambda: calling(ToolCall("run_code", {"code": "await add_contact(name='Bo')"})),
    "delegate": lambda: calling(
        ToolCall("clerk", {"goal": "Go"}), delegates=[Delegate("clerk", "A clerk.", calling(ADD, "clerk"))]
    ),
}


async def next_with(events, field):
    async with asyncio.timeout(60):
        while not getattr(event := await anext(events), field):
            pass
    return event


@pytest.mark.parametrize("way", AGENTS)
async def test_events_ask_for_a_confirmation_and_then_for_a_key_until_it_is_right(local, way):
    async with local.client() as app:
        await app.disconnect("crm", **ANN)
        serving, run = asyncio.create_task(app.serve([AGENTS[way]()])), app.run(way, **ANN)
        await run.send("Go", agent="helper")
        async with aclosing(run.events()) as events:
            asked = await next_with(events, "request")
            assert (asked.kind, asked.user, asked.role, asked.summary) == (
                "progress",
                "ann",
                "user",
                'add_contact(name="Bo")',
            )
            if way == "set aside":
                await run.send("Meanwhile, hello")
                await run.wait(60)
            await app.approve(asked.action_id, request=asked.request, **ANN)
            for key in ("a-wrong-key", "the-right-key"):
                assert (await next_with(events, "account")).account == "crm"
                await app.set_credential("crm", key, **ANN)
            while (event := await next_with(events, "stop")).stop != "final_answer":
                assert event.stop in ("awaiting_approval", "waiting")
        assert "added Bo" in (await run.state()).answer
        serving.cancel()
        await asyncio.wait([serving])


async def test_a_link_is_on_the_event_and_never_in_a_prompt(local):
    agent = calling(ToolCall("add_event", {}), heard=(heard := []))
    async with local.client() as app:
        run = app.run("link", **ANN)
        assert (await run.start(agent, "Go")).stop == "waiting"
        async with aclosing(run.events()) as events:
            assert (await next_with(events, "connect_url")).connect_url.startswith("https://diary.example/oauth/auth?")
        await run.resume(agent, "What now?")
    assert "connect their diary account" in heard[-1]
    assert "diary.example" not in "".join(heard)
