"""A conversation from the outside: sending to it, waiting for it and reading it, without the agent."""

import asyncio
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, cast

from .._scope import RunScope
from ..core.calls import check_label
from ..core.codec import MAX_BYTES, digest_text, dumps, present, valid_text
from ..core.errors import ConfigError, WaitTimeout
from ..core.refs import Ref
from ..core.results import Status
from ..core.tracing import current_trace
from ..judging.submission import checked_metadata
from ..ledger.loops import LoopView, SendRequest
from ..turns.hearing import heard_in
from .events import START, RunEvent, event, ids_of, run_event_of, shown_arguments, shown_calls, shown_outcome
from .states import RunState, is_at_rest, new_head, no_loop, run_state_of, steps_of
from .steps import InboxMessage, Sender, Step
from .trace import Tracer


@dataclass(frozen=True)
class ChatMessage:
    """The user's words, the agent's, or one call of a tool with its outcome as `text`."""

    role: Literal["user", "assistant", "tool"]
    text: str
    key: str | None = None
    turn: int | None = None
    call_id: str | None = None
    tool: str | None = None
    arguments: str | None = None
    status: Status | None = None
    """None while nothing is known of the call."""
    action_id: str | None = None
    user: str | None = None
    """Who sent it."""


class Conversation(list[ChatMessage]):
    """A run's messages at one moment. `run.events(after=conversation.cursor)` gives all that came later."""

    cursor: str = START


def checked_text(text: object) -> str:
    if not (isinstance(text, str) and text.strip() and len(text) <= MAX_BYTES):
        raise ConfigError(f"A goal or a message must be text of 1 to {MAX_BYTES:,} characters.")
    return valid_text(text)


def sender_in(run: RunScope, user: str | None = None) -> Sender:
    """Who sends a message through this `Run`. It refuses metadata that no call could be made with."""
    return Sender(user=user or run.user, metadata=checked_metadata(run.metadata), trace=current_trace())


async def send(
    run: RunScope,
    text: str,
    *,
    agent: str | None = None,
    key: str | None = None,
    user: str | None = None,
    by_driver: bool = False,
) -> str:
    for name, label in (("agent", agent), ("key", key), ("user", user)):
        if label is not None:
            check_label(name, label)
    text, sender = checked_text(text), sender_in(run, user)
    request = SendRequest(
        runs=run.specs,
        key=message_key(key, sender["user"]) if key else os.urandom(8).hex(),
        text_digest=digest_text(text),
        message=dumps(InboxMessage(text=text, key=key, **sender)),
        event=event("message", text, key=key, user=sender["user"])["json"],
        head=dumps(new_head()),
    )
    request.update(cast(SendRequest, present(agent=agent, user=sender["user"], by_driver=by_driver or None)))
    sent = await run.connection.link.send(request, partial(heard_in, text))
    run.stored.pin(sent["ref"])
    return sent["cursor"]


def message_key(key: str, user: str | None = None) -> str:
    """The digest under which a message's key is stored. Each user has their own keys."""
    return digest_text(f"{key}\n{user}" if user else key)


async def wait(run: RunScope, timeout: float | None) -> RunState:
    link, view = run.connection.link, None
    try:
        # The first look is always taken, so that a timeout of 0 means "if it has stopped".
        async with asyncio.timeout(None if timeout is None else max(timeout, 2)) as limit:
            deadline = None if timeout is None else asyncio.get_running_loop().time() + timeout
            await run.stored.locate()
            with link.bell(f"state {run.ref}") as bell:
                while view := (await link.follow(run.specs)).get("loop"):
                    if is_at_rest(view):
                        return run_state_of(view)
                    limit.reschedule(deadline)
                    if (news := await bell.rung()) and news["seen_at"] > view["seen_at"] and is_at_rest(news):
                        return run_state_of(news)
    except TimeoutError:
        why = _why_not_stopped(view) if view else "Redis is out of reach, or it has yet to come back from the audit"
        raise WaitTimeout(f"The run {run.id!r} has not stopped after {timeout:g} s: {why}.") from None
    raise no_loop(run.ref)


def _why_not_stopped(view: LoopView) -> str:
    agent = f"the agent {view['agent']!r} of the planner {Ref.read(view['ref']).planner}"
    reasons = {
        "ready": f"it waits for a process that serves {agent}",
        "model": "it waits on its model's limits",
        "backoff": "it backs off after a failure",
    }
    return reasons.get(view["state"], "it is under way")


async def conversation(run: RunScope) -> Conversation:
    stored = run.stored
    while view := await stored.loop():
        if (unread := await stored.unread(view["read"], view["sent"])) is None:
            continue  # some have been read meanwhile
        steps = await steps_of(stored.store, view["ref"], 0, view["steps"])
        drawn = _Drawing(steps)
        drawn.add_events(await _events_between(run, view["mark"], view["last_event"]), view["head"]["turns"])
        drawn.messages += [ChatMessage("user", sent["text"], sent["key"], user=sent.get("user")) for sent in unread]
        drawn.messages.cursor = view["last_event"]
        return drawn.messages
    return Conversation()


async def _events_between(run: RunScope, after: str, last: str) -> list[RunEvent]:
    events: list[RunEvent] = []
    while after != last and (page := (await run.connection.link.follow(run.specs, after))["events"]):
        for after, _, told in page:
            events.append(run_event_of(after, told))
            if after == last:
                break
    return events


class _Drawing:
    """Builds a `Conversation` out of a run's saved steps and its later events."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.messages = Conversation()
        self._places: dict[str | None, int] = {}
        tracer, turn, asked = Tracer(""), 0, set()
        tracer.learn(steps)
        for step in steps:
            if step["kind"] == "user" or step["kind"] == "answer":
                self.messages.append(ChatMessage("user", step["text"], step["key"], user=step.get("user")))
            elif step["kind"] == "thought":
                turn = step["turn"]
                self._write(step["text"], turn)
                for name, call in shown_calls(step):
                    self._places[name], arguments = len(self.messages), shown_arguments(call, tracer.mask)
                    self.messages.append(ChatMessage("tool", "", None, turn, name, call.name, arguments))
            elif step["kind"] == "observation" or step["kind"] == "outcome":
                for seen in step["seen"]:
                    text = shown_outcome(seen, tracer.mask)
                    for name in ids_of(seen):
                        self._update(name, text, Status(seen["status"]), seen["action_id"] or None)
            elif (
                step["kind"] == "stop"
                and "question" in step
                and (turn, step["position"], step["question"]) not in asked
            ):
                asked.add((turn, step["position"], step["question"]))
                self._write(step["question"], turn)

    def add_events(self, events: Iterable[RunEvent], saved_turns: int) -> None:
        """What was told since the latest saved turn: how its calls stand, and the text of the next so far."""
        draft: list[str] = []
        for told in events:
            if told.status:
                self._update(told.call_id, told.text, told.status, told.action_id)
            elif told.kind == "text" and (told.turn or 0) > saved_turns:
                draft.append(told.text)
            elif told.kind == "reset":
                draft.clear()
        self._write("".join(draft), saved_turns + 1)

    def _write(self, text: str, turn: int) -> None:
        if text:
            self.messages.append(ChatMessage("assistant", text, turn=turn))

    def _update(self, name: str | None, text: str, status: Status, action_id: str | None) -> None:
        if (at := self._places.get(name)) is not None:
            self.messages[at] = replace(self.messages[at], text=text, status=status, action_id=action_id)
