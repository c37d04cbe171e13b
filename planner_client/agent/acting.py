"""Carrying out a saved thought: calls to the pool, questions to the user, and goals for delegates."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property

from .._handle import Handle
from ..core.codec import digest
from ..core.errors import NotFound, RedisUnavailable, WaitTimeout
from ..core.results import Error, Result, Status
from ..providers.formats import ToolCall
from ..turns.search import unwrapped
from ..turns.turn import Answer, Execution, as_it_stands, own_answer, own_arguments, signature
from .agent import ASK_USER, CANCEL_CALL, Agent, Delegate
from .events import call_id
from .guards import result_digest
from .states import PAUSES, RunState
from .steps import Answered, CallOutcome, Stop, Stopped, Thought, calls_of, is_in_doubt
from .waiting import Waits, first_of, until_held

HandOver = Callable[[Delegate, str, str | None, Answered | None], Awaitable[RunState]]
"""Drives a sub-run, given its delegate, its id, its goal unless it has begun, and the user's latest answer to it."""

_LONGEST_ID = 200
_STOPPING_SECONDS = 5
_UNANSWERED = "The user has not answered this. Read what follows, and ask again if you still need to."


@dataclass
class Acting:
    """It starts from the top after each pause or crash. Whatever was done before is joined, not repeated."""

    agent: Agent
    execution: Execution
    hand_over: HandOver
    answers: dict[int, Answered]
    earlier: Sequence[CallOutcome]
    """The calls since the user's latest request."""
    aside: Sequence[CallOutcome]
    """Those of any earlier turn that are still pending."""
    can_cancel: bool
    sub_runs: list[RunState] = field(default_factory=list)
    """Those that have ended."""
    waits: Waits = field(default_factory=Waits)
    waiting: dict[int, bool] = field(default_factory=dict)
    """The positions of the calls that `waits` is for, and whether each is a delegate's."""
    _questions: dict[int, str] = field(default_factory=dict)

    @cached_property
    def _doubts(self) -> dict[str, CallOutcome]:
        return {seen["call"]: seen for seen in self.earlier if is_in_doubt(seen) and seen["action_id"]}

    async def one(self, position: int, call: ToolCall) -> Answer:
        if self.agent.ask_user and call.name == ASK_USER.name:
            return self._ask(position, call)
        if self.can_cancel and call.name == CANCEL_CALL.name:
            return await self._cancel(call)
        if answer := await self._still_pending(call):
            return answer
        for delegate in self.agent.delegates:
            if call.name == delegate.name:
                return await self._delegate(position, call, delegate)
        return await self._in_doubt(call) or await self._execute(position, call)

    def pause(self, others: Waits) -> Stopped | None:
        """`others` are what the calls that were set aside wait for."""
        if self._questions:
            position, question = min(self._questions.items())
            asking = Stopped(kind="stop", reason=Stop.NEEDS_INPUT, detail="", question=question, position=position)
            return others.waking({**asking, "pending": sorted(self.waits.decisions)})
        return (self.waits | others).pause() if self.waits else None

    async def look(self, seen: CallOutcome) -> Answer:
        """How a call that was set aside stands now. If it is pending, `waits` gains what it waits for."""
        run, name = self.execution.run, seen["name"]
        try:
            if not seen.get("delegated"):
                result = await as_it_stands(run.handle(seen["action_id"]))
                if not result.status.ended:
                    self.waits.add(result)
                return self.execution.answer(result)
            for delegate in self.agent.delegates:
                if delegate.name == name:
                    state = await self.hand_over(delegate, seen["action_id"], None, None)
                    return self._of_delegate(delegate, state, may_ask=False)
        except NotFound:
            pass
        error = Error("outcome_unknown", "How this call ended is no longer known.")
        return own_answer(Result("", name, Status.UNKNOWN, error=error, in_doubt=True))

    async def _execute(self, position: int, call: ToolCall) -> Answer:
        """Waits until the call ends, or comes to wait for something that may take days."""
        submitted: asyncio.Future[Handle] = asyncio.get_running_loop().create_future()
        run = copy(self.execution.run)
        run.on_submit = submitted.set_result

        async def held() -> Answer:
            handle = await asyncio.shield(submitted)
            while True:
                with suppress(RedisUnavailable):  # the wait for the result rides out any outage
                    result = await until_held(handle)
                    self.waiting[position] = False
                    return self.execution.answer(result)

        answer = await first_of(replace(self.execution, run=run).one(position, call), held())
        if answer.result.status.ended:
            self.waiting.pop(position, None)
        elif position in self.waiting or answer.result.status is Status.AWAITING_APPROVAL:
            self.waiting[position] = False
            self.waits.add(answer.result)
        return answer

    async def _still_pending(self, call: ToolCall) -> Answer | None:
        """A model that repeats a call which was set aside is told of that call, and no second one is made."""
        for seen in self.aside:
            if seen["call"] == signature(call):
                if seen.get("delegated"):
                    return self._own(call.name, Status.QUEUED, action_id=seen["action_id"])
                return self.execution.answer(await as_it_stands(self.execution.run.handle(seen["action_id"])))
        return None

    async def _in_doubt(self, call: ToolCall) -> Answer | None:
        """A model that repeats a call which may have taken effect gets that call's result, not a second effect."""
        if not (seen := self._doubts and self._doubts.get(signature(call))):
            return None
        result = await self.execution.run.handle(seen["action_id"]).result()
        did_not_happen = result.status is Status.FAILED and (seen["status"] == Status.UNKNOWN or not result.in_doubt)
        return None if did_not_happen else self.execution.answer(result)

    async def _cancel(self, call: ToolCall) -> Answer:
        arguments = own_arguments(CANCEL_CALL, call)
        if isinstance(arguments, Answer):
            return arguments
        run, reason = self.execution.run, "the agent withdrew it"
        if not (seen := next((seen for seen in self.aside if seen["action_id"] == arguments["id"]), None)):
            error = Error("invalid_arguments", "'id' is not that of a call in this run that is still pending.")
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
        arguments = own_arguments(delegate._tool, call)
        if isinstance(arguments, Answer):
            return arguments
        parent = self.execution.run.id
        run_id = f"{parent if len(parent) < _LONGEST_ID else digest(parent)}/{self.execution.turn}.{position + 1}"
        state = await self.hand_over(delegate, run_id, arguments["goal"], self.answers.get(position))
        if state.stop in PAUSES:
            self.waiting[position] = True
            if state.question:
                self._questions[position] = state.question
                self.waits.decisions.update(state.pending)
        return self._of_delegate(delegate, state, may_ask=True)

    def _of_delegate(self, delegate: Delegate, state: RunState, *, may_ask: bool) -> Answer:
        if state.stop in PAUSES and (may_ask or not state.question):
            self.waits.add_delegate(state)
            return self._own(delegate.name, Status.QUEUED, action_id=state.id)
        self.sub_runs.append(state)
        if state.stop in (Stop.FINAL_ANSWER, Stop.SUCCESS):
            return self._own(delegate.name, Status.SUCCEEDED, state.answer or state.detail)
        cause = f"it needs an answer to: {state.question}" if state.question else state.detail
        message = f"It stopped early, because {cause}. Calls that it made may have taken effect."
        message += f" It said: {state.answer}" if state.answer else ""
        error = Error(str(state.stop), message)
        return own_answer(Result("", delegate.name, Status.FAILED, error=error, in_doubt=not delegate.read_only))

    def _own(self, name: str, status: Status, output: str | None = None, action_id: str = "") -> Answer:
        return own_answer(Result(action_id, name, status, output))


def outcomes_of(thought: Thought, answers: Sequence[Answer], agent: Agent) -> list[CallOutcome]:
    pairs = enumerate(zip(map(unwrapped, calls_of(thought)), answers, strict=True))
    return [call_outcome(call_id(thought["turn"], position), call, answer, agent) for position, (call, answer) in pairs]


def call_outcome(name: str, call: ToolCall, answer: Answer, agent: Agent) -> CallOutcome:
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
