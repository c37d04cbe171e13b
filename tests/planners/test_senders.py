"""A call has the user and metadata of the message that it answers, and no message breaks a chat."""

import pytest

from planner_client import Agent, ConfigError, Refused, Stop
from planner_client.models import Scripted

from .chats import ask, parrot, said, serving
from .turns import calling, last_reply, repeat_output


def booker(prompt):
    last = prompt.messages[-1]
    return calling("book", seat=last.text) if last.role == "user" else "Booked."


def made(served, run):
    return [(each["what"], each["user"], each["metadata"]) for each in served.effects("done") if each["run"] == run.id]


@pytest.mark.parametrize("has_users", [True, False], ids=["by user", "by metadata alone"])
async def test_messages_that_wait_together_are_each_answered_for_their_own_sender(served, client, run, has_users):
    senders = [(name, name if has_users else None, {name: True}) for name in ("ann", "bob")]
    for text, user, metadata in senders:
        await client.run(run.id, metadata=metadata).send(text, user=user)
    async with serving(client, Agent(booker)):
        await run.wait(30)
    assert made(served, run) == senders
    assert [each.user for each in await run.messages() if each.role == "user"] == [user for _, user, _ in senders]


async def test_a_message_without_a_user_is_not_answered_as_the_one_before(served, client, run):
    await client.run(run.id, user="ann", metadata={"admin": True}).start(Agent(booker), "1A")
    await client.run(run.id, user="ann").resume(Agent(booker), "2B")
    await run.resume(Agent(booker), "3C")
    assert made(served, run) == [("1A", "ann", {"admin": True}), ("2B", "ann", {"admin": True}), ("3C", None, {})]


async def test_what_follows_a_pending_call_is_for_its_own_user_and_no_other_withdraws_it(served, client, run, operator):
    def withdraw(prompt):
        return calling("cancel_call", id=last_reply(prompt)["id"])

    script = Scripted(calling("refund", order="A1"), withdraw, repeat_output, calling("book", seat="then"), "Done.")
    async with serving(client, Agent(script)):
        pending = (await ask(run, "Refund it", user="ann")).pending
        assert (await ask(run, "Cancel that", user="bob")).answer == "invalid_arguments"
        await operator.approve(*pending)
        await run.wait(30)
    assert made(served, run) == [("A1", "ann", {}), ("then", "ann", {})]


async def test_only_the_user_who_was_asked_answers_a_question(client, run):
    async with serving(client, Agent(Scripted(calling("ask_user", question="Where?"), repeat_output), ask_user=True)):
        await ask(run, "Book", user="ann")
        assert (await ask(run, "Oslo", user="bob")).answer == "not_started"


async def test_a_key_belongs_to_one_text_of_one_user(run):
    cursor = await run.send("one", key="k", user="ann")
    with pytest.raises(Refused, match="another text"):
        await run.send("two", key="k", user="ann")
    assert await run.send("one", key="k", user="ann") == cursor != await run.send("two", key="k", user="bob")
    assert await said(run) == [("user", "one"), ("user", "two")]


async def test_metadata_that_no_call_could_have_is_refused(client, run):
    large = client.run(run.id, metadata={"notes": "x" * 70_000})
    for sending in (large.send("Hi"), large.start(Agent(parrot), "Hi")):
        with pytest.raises(ConfigError, match="metadata"):
            await sending
    assert await run.messages() == []


async def test_a_run_of_any_depth_is_served_under_its_ancestors_rules(client):
    run = client.run("0", allow=["echo"])
    for depth in range(1, 18):
        await (run := run.child(str(depth))).remember(depth=depth)
        run = client.run(run.id)
    async with serving(client, Agent(Scripted(calling("book", seat="1A"), repeat_output))):
        state = await ask(run, "Go")
    assert (state.stop, state.answer) == (Stop.FINAL_ANSWER, "forbidden")
