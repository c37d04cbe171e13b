"""A conversation from the outside: sending to it, waiting for it and reading it, without the agent."""

import asyncio
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from .._scope import RunScope
from ..core.calls import check_label
from ..core.codec import MAX_BYTES, NotJSON, digest_text, dumps, encode, loads, present
from ..core.errors import ConfigError, WaitTimeout
from ..core.results import Status
from ..providers.formats import sendable
from .events import START, RunEvent, call_id, event, shown_arguments, shown_calls, shown_outcome
from .states import RunState, new_head, no_loop, steps_of
from .steps import InboxMessage, Step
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


class Conversation(list[ChatMessage]):
    """A run's messages at one moment. `run.events(after=conversation.cursor)` gives all that came later."""

    cursor: str = START


def checked_text(text: object) -> str:
    if not (isinstance(text, str) and text.strip() and len(text) <= MAX_BYTES):
        raise ConfigError(f"A goal or a message must be text of 1 to {MAX_BYTES:,} characters.")
    return sendable(text)


async def send(run: RunScope, text: str, agent: str | None, key: str | None, driver: str | None = None) -> str:
    """`driver` is the token under which the sender itself drives the run."""
    for name, label in (("agent", agent), ("key", key)):
        if label is not None:
            check_label(name, label)
    try:
        metadata = loads(encode(run.metadata))
    except NotJSON as error:
        raise ConfigError(f"The metadata {error}.") from None
    sent = InboxMessage(text=checked_text(text), key=key, metadata=metadata)
    request = present(
        runs=run.specs,
        key=digest_text(key) if key else os.urandom(8).hex(),
        message=dumps(sent),
        event=event("message", sent["text"], key=key)["json"],
        head=dumps(new_head()),
        agent=agent,
        driver=driver,
    )
    return str((await run.connection.link.send(request, 2 * len(text)))["cursor"])


async def wait(run: RunScope, timeout: float | None) -> RunState:
    link, state = run.connection.link, None
    try:
        # The first look is always taken, so that a timeout of 0 means "if it has stopped".
        async with asyncio.timeout(None if timeout is None else max(timeout, 2)) as limit:
            deadline = None if timeout is None else asyncio.get_running_loop().time() + timeout
            await run.stored.locate()
            with link.bell(f"state {run.ref}") as bell:
                while view := (await link.follow(run.specs)).get("loop"):
                    state = RunState._of(view)
                    if state.stop and not state.running and (view["cancelled"] or not view["due"]):
                        return state
                    limit.reschedule(deadline)
                    await bell.rung()
    except TimeoutError:
        why = "Redis is out of reach" if state is None else "it is under way"
        if state and state.ready:
            why = f"it waits for a process that serves the agent {state.agent!r} of the planner {state.planner}"
        raise WaitTimeout(f"The run {run.id!r} has not stopped after {timeout:g} s: {why}.") from None
    raise no_loop(run.ref)


async def conversation(run: RunScope) -> Conversation:
    stored = run.stored
    while view := await stored.loop():
        if (unread := await stored.unread(view["read"], view["sent"])) is None:
            continue  # some have been read meanwhile
        steps = await steps_of(stored.store, view["ref"], 0, view["steps"])
        drawn = _Drawing(steps)
        drawn.add_events(await _events_between(run, view["mark"], view["last_event"]), view["head"]["turns"])
        drawn.messages += [ChatMessage("user", sent["text"], sent["key"]) for sent in unread]
        drawn.messages.cursor = view["last_event"]
        return drawn.messages
    return Conversation()


async def _events_between(run: RunScope, after: str, last: str) -> list[RunEvent]:
    events: list[RunEvent] = []
    while after != last and (page := (await run.connection.link.follow(run.specs, after))["events"]):
        for after, _, told in page:
            events.append(RunEvent._of(after, told))
            if after == last:
                break
    return events


class _Drawing:
    def __init__(self, steps: Sequence[Step]) -> None:
        self.messages = Conversation()
        self._places: dict[str | None, int] = {}
        tracer, turn, asked = Tracer(""), 0, set()
        tracer.learn(steps)
        for step in steps:
            if step["kind"] == "user" or step["kind"] == "answer":
                self.messages.append(ChatMessage("user", step["text"], step["key"]))
            elif step["kind"] == "thought":
                turn = step["turn"]
                self._write(step["text"], turn)
                for name, call in shown_calls(step):
                    self._places[name], arguments = len(self.messages), shown_arguments(call, tracer.mask)
                    self.messages.append(ChatMessage("tool", "", None, turn, name, call.name, arguments))
            elif step["kind"] == "observation" or step["kind"] == "outcome":
                for position, seen in enumerate(step["seen"]):
                    name, text = seen.get("id", call_id(turn, position)), shown_outcome(seen, tracer.mask)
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
