"""A run's events: how a loop tells them, and how others follow them."""

import re
from collections.abc import AsyncGenerator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from .._link import Link
from .._stored_run import StoredRun
from ..core.codec import clean, dumps, present
from ..core.errors import ConfigError, NotFound
from ..core.masking import Mask
from ..core.results import Status
from ..ledger.loops import NewEvent
from ..providers.formats import ToolCall, arguments_text
from ..turns.search import unwrapped
from .agent import ASK_USER
from .steps import CallOutcome, Step, Stop, Thought, calls_of
from .trace import outcome_text, respelled

START = "0"
_END = f"{10**18}-0"

_CURSOR = re.compile(r"0|[0-9]{1,18}-[0-9]{1,18}")
_SHOWN_CHARS = 2000
_SUMMARY_CHARS = 65_536  # a tool's own is never longer; a whole call may be, and its handle's state has all of it


@dataclass(frozen=True, slots=True)
class RunEvent:
    """Something that happened in a run. The fields that its kind does not use are None."""

    cursor: str
    """Pass it as `after` to go on from here."""
    kind: Literal["message", "text", "reset", "call", "progress", "result", "stop"]
    text: str = ""
    turn: int | None = None
    """The model's turn that a piece of text belongs to, or whose text a `reset` takes back."""
    key: str | None = None
    """The one that a message was sent with."""
    call_id: str | None = None
    """The same in a call's `call`, `progress` and `result`."""
    tool: str | None = None
    status: Status | None = None
    action_id: str | None = None
    stop: Stop | None = None
    user: str | None = None
    """Who sent a message; or whom a call asks for something, in the fields below."""
    request: int | None = None
    """The number of the request for approval that a call has begun to wait for."""
    role: str | None = None
    """It is "user" if the call's own user is to decide that request, through `client.approve` or `client.deny`."""
    summary: str | None = None
    """What that user is asked to confirm."""
    account: str | None = None
    """The account that the call's user has yet to connect."""
    connect_url: str | None = None
    """Where to send them for that, unless the account takes an API key. Show it to that user only."""


def run_event_of(cursor: str, told: dict[str, Any]) -> RunEvent:
    known = {name: value for name, value in told.items() if name in RunEvent.__dataclass_fields__}
    kinds: dict[str, Any] = {"status": Status, "stop": Stop}
    typed = {name: kind(known[name]) for name, kind in kinds.items() if name in known}
    return RunEvent(cursor, **known | typed)


async def follow(link: Link, run: StoredRun, after: str | None) -> AsyncGenerator[RunEvent]:
    cursor = after or START
    if not (isinstance(cursor, str) and _CURSOR.fullmatch(cursor)):
        raise ConfigError("after must be the cursor of an earlier event, or that of run.messages().")
    if "tenant" not in run.specs[-1] and (ref := (await link.follow(run.specs, _END)).get("ref")):
        run.pin(ref)
    with link.bell(f"events {run.ref}") as bell:
        while True:
            page = await link.follow(run.specs, cursor)
            if page.get("gone"):
                raise _gone(cursor)
            page["events"].reverse()
            while page["events"]:  # emptied on the way, since a follower may then be idle for hours
                place, previous, told = page["events"].pop()
                if cursor not in (START, previous):
                    raise _gone(cursor)
                cursor = place
                yield run_event_of(place, told)
            if not page["more"]:
                await bell.rung()


def _gone(cursor: str) -> NotFound:
    return NotFound(f"The events after {cursor} are no longer kept. Read run.messages(), and go on from its cursor.")


def event(kind: str, text: str = "", *, once: str | None = None, **fields: Any) -> NewEvent:
    """As the ledger takes it. Of the events with one `once`, only the first is told."""
    json = dumps(present(kind=kind, text=text, **fields))
    return NewEvent(json=json, once=once) if once else NewEvent(json=json)


def call_id(turn: int, position: int) -> str:
    return f"{turn}.{position + 1}"


def shown_calls(thought: Thought) -> Iterator[tuple[str, ToolCall]]:
    """A question to the user is shown as text, and not as a call."""
    for position, call in enumerate(map(unwrapped, calls_of(thought))):
        if call.name != ASK_USER.name:
            yield call_id(thought["turn"], position), call


def shown_arguments(call: ToolCall, mask: Mask) -> str:
    return clean(mask(respelled(arguments_text(call))), _SHOWN_CHARS)


def shown_outcome(seen: CallOutcome, mask: Mask) -> str:
    return clean(mask(outcome_text(seen)), _SHOWN_CHARS)


def standing(seen: CallOutcome, mask: Mask) -> list[NewEvent]:
    """The call's `result`, or the `progress` that says what it waits for; also for each call that has repeated it."""
    if seen["name"] == ASK_USER.name:
        return []
    kind = "result" if Status(seen["status"]).ended or not seen["action_id"] else "progress"
    text, status, request = shown_outcome(seen, mask), seen["status"], seen.get("request")
    about = {"tool": seen["name"], "action_id": seen["action_id"] or None, "status": status, "request": request}
    later = f" {request}" if (request or 1) > 1 else ""
    if asks := seen.get("asks"):
        about |= {name: value for name, value in asks.items() if name != "wait"}
        about["summary"] = clean(mask(asks["summary"]), _SUMMARY_CHARS) if "summary" in asks else None
        later = f" {asks['wait']}"
    return [event(kind, text, once=f"{name} {status}{later}", call_id=name, **about) for name in ids_of(seen)]


def ids_of(seen: CallOutcome) -> list[str]:
    return [seen["id"], *seen.get("repeats", ())]


def events_of(steps: Sequence[Step], written: str, turn: int, mask: Mask) -> Iterator[NewEvent]:
    """What saving these steps tells. `written` is the text that was streamed in this turn."""
    for step in steps:
        if step["kind"] == "thought":
            if not step["text"].startswith(written):
                yield event("reset", turn=turn)
                written = ""
            if rest := step["text"][len(written) :]:
                yield event("text", rest, turn=turn)
            for name, call in shown_calls(step):
                yield event("call", shown_arguments(call, mask), turn=turn, call_id=name, tool=call.name)
        elif step["kind"] == "observation" or step["kind"] == "outcome":
            yield from (told for seen in step["seen"] for told in standing(seen, mask))
        elif step["kind"] == "user" and "sent" not in step:
            yield event("message", step["text"], user=step.get("user"))
        elif step["kind"] == "stop":
            if question := step.get("question"):
                yield event(
                    "text", question, turn=turn, once=f"{call_id(turn, step['position'])} {clean(question, 200)}"
                )
            once = "cancelled" if step["reason"] == Stop.CANCELLED else None  # the ledger may have told these two
            once = f"interrupted {step['interrupt']}" if "interrupt" in step else once
            yield event("stop", mask(step["detail"]), stop=step["reason"], once=once)
