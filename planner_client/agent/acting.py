"""Carrying out a saved thought: calls to the pool, questions to the user, and goals for delegates."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from .._handle import Handle, current_view
from ..core.codec import digest, present
from ..core.errors import NotFound, WaitTimeout
from ..core.files import is_stowed
from ..core.results import USER, Error, Result, Status, result_of
from ..providers.formats import ToolCall
from ..turns.search import unwrapped
from ..turns.turn import Answer, Execution, as_it_stands, own_answer, own_arguments, signature
from .agent import ASK_USER, CANCEL_CALL, Agent, Delegate, delegate_tool
from .events import call_id
from .guards import result_digest
from .states import PAUSES, RunState, run_state_of
from .steps import Answered, CallOutcome, Head, Stop, Stopped, Thought, calls_of
from .waiting import MOVING, Waits, first_of, may_ask_user, request_in

_LONGEST_ID = 200
_STOPPING_SECONDS = 5
_ASKED = ("user", "role", "request", "summary", "account", "connect_url")
_FORGOTTEN = "How this call ended is no longer known."
_REMOVED = "a deploy has removed or replaced this delegate"
_UNANSWERED = "The user has not answered this. Read what follows, and ask again if you still need to."


class Delegated(NamedTuple):
    """How far a sub-run has got."""

    state: RunState
    head: Head
    waits: Waits


HandOver = Callable[[Delegate, str, str | None, Answered | None], Awaitable[Delegated]]
"""Drives a sub-run, given its delegate, its id, its goal unless it has begun, and the user's latest answer to it."""


@dataclass(kw_only=True)
class Acting:
    """Carries out one thought's calls. After a pause or a crash it starts over, and joins what was done before."""

    agent: Agent
    execution: Execution
    hand_over: HandOver
    until_idle: Callable[[Handle], Awaitable[str]]
    """Returns a call's standing once it is not worth waiting for in this process."""
    can_cancel: bool
    epoch: str
    turn: int = 0
    delegates: dict[str, str | None] = field(default_factory=dict)
    """As the thought has them."""
    answers: dict[int, Answered] = field(default_factory=dict)
    earlier: Sequence[CallOutcome] = ()
    """The calls since the user's latest request."""
    aside: Sequence[CallOutcome] = ()
    """Those of the same user that are still pending, from any earlier turn."""
    sub_runs: dict[str, Head] = field(default_factory=dict)
    """Those that have ended, by id."""
    waits: Waits = field(default_factory=Waits)
    waiting: dict[int, bool] = field(default_factory=dict)
    """The positions of the calls that have not ended and are to be set aside, and whether each is a delegate's."""
    submits: list["asyncio.Task[Handle | Answer]"] = field(default_factory=list)
    """They go on when the turn is cut short, so that an interrupt can wait for them before it cancels their calls."""
    _questions: dict[int, str] = field(default_factory=dict)
    _has_paused: bool = False
    _within: dict[str, list[str]] = field(default_factory=dict)
    """The pending calls of each delegate, by its sub-run's id."""
    _asks: dict[str, dict[str, Any]] = field(default_factory=dict)

    @cached_property
    def _doubts(self) -> dict[str, CallOutcome]:
        return {seen["call"]: seen for seen in self.earlier if seen["in_doubt"] and seen["action_id"]}

    async def one(self, position: int, call: ToolCall) -> Answer:
        if self.agent.ask_user and call.name == ASK_USER.name:
            return self._ask(position, call)
        if self.can_cancel and call.name == CANCEL_CALL.name:
            return await self._cancel(call)
        if answer := await self._still_pending(position, call):
            return answer
        delegate = next((each for each in self.agent.delegates if each.name == call.name), None)
        is_gone = call.name in self.delegates and not (delegate and delegate.planner == self.delegates[call.name])
        if is_gone and (answer := await self._call_off(call.name, self._sub_run_id(position), _REMOVED)):
            return answer
        if delegate:
            return await self._delegate(position, call, delegate)
        return await self._in_doubt(call) or await self._execute(position, call)

    @property
    def has_paused(self) -> bool:
        return self._has_paused or bool(self._questions)

    def pause(self, waits: Waits) -> Stopped:
        """`waits` are this turn's, and those of the calls that were set aside."""
        if not self._questions:
            return waits.pause()
        position, question = min(self._questions.items())
        asking = Stopped(kind="stop", reason=Stop.NEEDS_INPUT, detail="", question=question, position=position)
        return waits.noted_in({**asking, "pending": self.waits.to_decide})

    async def look(self, seen: CallOutcome) -> Answer:
        """How an unsettled call stands now. A delegate is driven on, and `waits` gains what it then waits for."""
        with suppress(NotFound):
            if not seen.get("delegated"):
                return self.execution.answer(await as_it_stands(self.execution.run.handle(seen["action_id"])))
            for delegate in self.agent.delegates:
                if delegate.name == seen["name"]:
                    sub_run = await self.hand_over(delegate, seen["action_id"], None, None)
                    return self._of_delegate(delegate, sub_run, may_ask=False)
        called_off = await self._call_off(seen["name"], seen["action_id"], _REMOVED) if seen.get("delegated") else None
        return called_off or _unknown(seen["name"], _FORGOTTEN)

    async def after_interrupt(self, position: int, call: ToolCall, action_id: str, sub_run: Head | None) -> Answer:
        """How a call stands whose action or sub-run has just been cancelled, if it had one."""
        if action_id:
            return await self._set_aside_if_open(position, self.execution.run.handle(action_id))
        if repeated := await self._still_pending(position, call):
            return repeated
        message = "Calls that it made may have taken effect." if sub_run else "This call did not run."
        error = Error("cancelled", f"The user interrupted the turn. {message}")
        return own_answer(Result("", call.name, Status.CANCELLED, error=error, in_doubt=bool(sub_run)))

    async def after_failure(self, position: int, call: ToolCall, action_id: str) -> Answer:
        """How a call stands whose planner gives up. A large output stays unread, since it may be the cause."""
        if not action_id:
            called_off = await self._call_off(call.name, self._sub_run_id(position), "its planner failed")
            return called_off or _unknown(call.name, "The planner failed before it learned how this call came out.")
        view = await current_view(handle := self.execution.run.handle(action_id))
        if is_stowed(view.get("output")):
            return self.execution.answer(replace(result_of(view), output=None, output_lost=True))
        return await self._set_aside_if_open(position, handle)

    async def _set_aside_if_open(self, position: int, handle: Handle) -> Answer:
        answer = self.execution.answer(await as_it_stands(handle))
        if not answer.result.status.ended:
            self.waiting[position] = False
        return answer

    async def _execute(self, position: int, call: ToolCall) -> Answer:
        """Waits until the call ends, or is not worth waiting for."""
        self.submits.append(submit := asyncio.create_task(self.execution.begin(position, call)))
        submit.add_done_callback(lambda task: task.cancelled() or task.exception())  # nobody may be left to ask
        if isinstance(handle := await asyncio.shield(submit), Answer):
            return handle
        waited: Sequence[Awaitable[Answer | str]] = self.execution.finish(handle, call), self.until_idle(handle)
        if isinstance(standing := await first_of(*waited), Answer):
            return standing
        if (result := await as_it_stands(handle)).status.ended:
            return await self.execution.finish(handle, call)
        self.waiting[position], self._has_paused = False, True
        self.waits.add(Waits({handle.id: standing}, is_busy=standing == MOVING))
        return self.execution.answer(result)

    async def _still_pending(self, position: int, call: ToolCall) -> Answer | None:
        """A model that repeats a call which was set aside is told of that call, and no second one is made."""
        if not (seen := next((seen for seen in self.aside if seen["call"] == signature(call)), None)):
            return None
        if seen.get("delegated"):
            answer = self._own(call.name, Status.QUEUED, action_id=seen["action_id"])
        else:
            answer = await self.look(seen)
        if not answer.result.status.ended:
            self.waiting[position] = bool(seen.get("delegated"))
        return answer

    async def _in_doubt(self, call: ToolCall) -> Answer | None:
        """A model that repeats a call which may have taken effect gets that call's result, not a second effect."""
        if not (seen := self._doubts and self._doubts.get(signature(call))):
            return None
        try:
            result = await self.execution.run.handle(seen["action_id"]).result()
        except NotFound:  # the run has been paused for longer than Redis keeps the calls of its earlier turns
            return _unknown(call.name, _FORGOTTEN)
        did_not_happen = result.status is Status.FAILED and (seen["status"] == Status.UNKNOWN or not result.in_doubt)
        return None if did_not_happen else self.execution.answer(result)

    async def _cancel(self, call: ToolCall) -> Answer:
        arguments = own_arguments(CANCEL_CALL, call)
        if isinstance(arguments, Answer):
            return arguments
        run, reason = self.execution.run, "the agent withdrew it"
        if not (seen := next((seen for seen in self.aside if seen["action_id"] == arguments["id"]), None)):
            error = Error("invalid_arguments", "'id' is not that of a call of this user's that is still pending.")
            return own_answer(Result("", call.name, Status.REJECTED, error=error))
        if seen.get("delegated"):
            planner = next((each.planner for each in self.agent.delegates if each.name == seen["name"]), None)
            await run.child(seen["action_id"], planner=planner).stored.cancel(reason)
            return self._own(call.name, Status.SUCCEEDED, "It was told to stop. Its outcome follows.")
        handle = run.handle(seen["action_id"])
        await handle.cancel(reason)
        with suppress(WaitTimeout):
            await handle.result(_STOPPING_SECONDS)
        status = (await handle.state()).status
        if status is Status.CANCELLED:
            return self._own(call.name, Status.SUCCEEDED, "The call was withdrawn.")
        error = Error("not_withdrawn", f"The call could not be withdrawn, and is {status}. Its outcome follows.")
        return own_answer(Result("", call.name, Status.FAILED, error=error))

    def _ask(self, position: int, call: ToolCall) -> Answer:
        arguments = own_arguments(ASK_USER, call)
        if isinstance(arguments, Answer):
            return arguments
        if position in self.answers:
            return self._own(call.name, Status.SUCCEEDED, self.answers[position]["text"])
        self._questions[position] = arguments["question"]
        return own_answer(Result("", call.name, Status.QUEUED, error=Error("not_started", _UNANSWERED)))

    async def _delegate(self, position: int, call: ToolCall, delegate: Delegate) -> Answer:
        arguments = own_arguments(delegate_tool(delegate), call)
        if isinstance(arguments, Answer):
            return arguments
        sub_run = await self.hand_over(
            delegate, self._sub_run_id(position), arguments["goal"], self.answers.get(position)
        )
        answer = self._of_delegate(delegate, sub_run, may_ask=True)
        if not answer.result.status.ended:
            self.waiting[position], self._has_paused = True, True
            if sub_run.state.question:
                self._questions[position] = sub_run.state.question
        return answer

    def _of_delegate(self, delegate: Delegate, sub_run: Delegated, *, may_ask: bool) -> Answer:
        state = sub_run.state
        if state.stop is None or (state.stop in PAUSES and (may_ask or not state.question)):
            self.waits.add(sub_run.waits)
            self._within[state.id] = sorted(sub_run.waits.pending)
            return self._own(delegate.name, Status.QUEUED, action_id=state.id)
        cause = f"it needs an answer to: {state.question}" if state.question else state.detail
        return self._of_ended(delegate.name, state, sub_run.head, cause, in_doubt=not delegate.read_only)

    async def _call_off(self, name: str, run_id: str, cause: str) -> Answer | None:
        """Cancels a sub-run that nobody will drive on, so that no call of it starts unheard of. None if none began."""
        async for sub_run in self.execution.run.stored.children():
            view = await sub_run.loop() if sub_run.specs[-1]["id"] == run_id else None
            if view and view["head"]["epoch"] == self.epoch:
                if (state := run_state_of(view)).stop in (None, *PAUSES):
                    await sub_run.cancel(cause)
                    state = replace(state, stop=Stop.CANCELLED, detail=cause)
                return self._of_ended(name, state, view["head"], state.detail, in_doubt=True)
        return None

    def _of_ended(self, name: str, state: RunState, head: Head, cause: str, *, in_doubt: bool) -> Answer:
        self.sub_runs[state.id] = head
        if state.stop in (Stop.FINAL_ANSWER, Stop.SUCCESS):
            return self._own(name, Status.SUCCEEDED, state.answer or state.detail)
        message = f"It stopped early, because {cause}. Calls that it made may have taken effect."
        message += f" It said: {state.answer}" if state.answer else ""
        error = Error(str(state.stop), message)
        return own_answer(Result("", name, Status.FAILED, error=error, in_doubt=in_doubt))

    def _sub_run_id(self, position: int) -> str:
        return sub_run_id(self.execution.run.id, self.turn, position)

    def _own(self, name: str, status: Status, output: str | None = None, action_id: str = "") -> Answer:
        return own_answer(Result(action_id, name, status, output))

    async def asks_user(self, answer: Answer) -> bool:
        """Whether a pending call, or one of a delegate's, asks something of the user. Its outcome then says what."""
        run, own = self.execution.run, answer.result.id
        for action_id in self._within.get(own, [own]) if run.user and not answer.result.status.ended else ():
            if not may_ask_user(standing := self.waits.standings.get(action_id, "")):
                continue
            with suppress(NotFound):
                state = await run.connection.handle(action_id).state()
                if state.user == run.user and (state.account or state.role == USER):
                    asked = {name: getattr(state, name) for name in _ASKED}
                    self._asks[own] = present(**asked, action_id=action_id, wait=f"{action_id} {standing}")
                    return True
        return False

    def outcome(self, name: str, call: ToolCall, answer: Answer) -> CallOutcome:
        """`name` is the call's turn and position."""
        seen, result = _call_outcome(name, call, answer, self.agent), answer.result
        if result.status is Status.AWAITING_APPROVAL and (
            number := request_in(self.waits.standings.get(result.id, ""))
        ):
            seen["request"] = number
        if result.id in self._asks:
            seen["asks"] = self._asks[result.id]
        return seen

    def outcomes(self, thought: Thought, answers: Sequence[Answer]) -> list[CallOutcome]:
        """How each of the thought's calls came out. Those in `waiting` are marked as set aside."""
        pairs = enumerate(zip(calls_in(thought), answers, strict=True))
        seen = [self.outcome(call_id(thought["turn"], position), call, answer) for position, (call, answer) in pairs]
        for position, is_delegated in self.waiting.items():
            seen[position] |= {"aside": True, "delegated": is_delegated}
        return seen

    def with_call_id(self, position: int, call: ToolCall) -> ToolCall:
        """Progress is told under the call's turn and position, and not under the provider's id."""
        return replace(call, id=call_id(self.turn, position))


def _unknown(name: str, message: str) -> Answer:
    return own_answer(Result("", name, Status.UNKNOWN, error=Error("outcome_unknown", message), in_doubt=True))


def _call_outcome(name: str, call: ToolCall, answer: Answer, agent: Agent) -> CallOutcome:
    result = answer.result
    return CallOutcome(
        id=name,
        label=call.id,
        name=call.name,
        action_id=result.id,
        status=result.status,
        code=result.error.code if result.error else None,
        is_error=answer.is_error,
        text=answer.text,
        call=signature(call),
        outcome=result_digest(result, agent),
        in_doubt=result.in_doubt,
    )


def calls_in(thought: Thought) -> list[ToolCall]:
    return [unwrapped(call) for call in calls_of(thought)]


def turn_name(head: Head, thought: Thought) -> str:
    """What the keys of a thought's calls are made from. The epoch keeps them from those of an earlier conversation."""
    return f"{head['epoch']}t{thought['turn']}"


def sub_run_id(parent: str, turn: int, position: int) -> str:
    return f"{parent if len(parent) < _LONGEST_ID else digest(parent)}/t{call_id(turn, position)}"


def turn_of_sub_run(run_id: str) -> str:
    return run_id.rpartition("/t")[2].partition(".")[0]
