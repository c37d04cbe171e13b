"""Drives a run from its last saved step until it stops."""

import logging
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple

from .._link import Json
from .._scope import RunScope
from ..core.calls import check_label
from ..core.codec import clean
from ..core.errors import ConfigError, Refused
from ..core.masking import Mask
from ..core.results import Error, Progress, Result, Status
from ..providers.formats import ToolCall
from ..turns.search import unwrapped
from ..turns.turn import Answer, Execution, names_for, own_answer, together
from . import guards
from .acting import Acting, call_outcome, outcomes_of
from .aftermath import aftermath, last_word
from .agent import Agent, Delegate, invoke
from .asking import Attempt
from .chat import checked_text, send
from .events import call_id, event, standing
from .failures import Backoff, is_of_the_pool, will_pass
from .states import PAUSES, RunState, no_loop
from .steps import (
    Answered,
    CallOutcome,
    Note,
    Observed,
    Outcome,
    Step,
    Stop,
    Stopped,
    Thought,
    UserMessage,
    answers_given,
    calls_of,
    observations,
    open_thought,
    since,
)
from .thinking import Thinker
from .trace import TraceLine
from .transcript import Transcript
from .waiting import Waits, first_of, set_aside, until_held

OnTrace = Callable[[TraceLine], object]

_log = logging.getLogger("planner_client")

_LAST_WORD_SECONDS = 60


class _Look(NamedTuple):
    """How the calls that were set aside stand."""

    ended: list[CallOutcome]
    waits: Waits
    sub_runs: list[RunState]


class Driver:
    def __init__(self, run: RunScope, agent: Agent, trace: OnTrace | None, *, parent: "Driver | None" = None) -> None:
        """A delegate's driver shares its parent's mask, since goals and answers carry secrets between the two."""
        if not isinstance(agent, Agent):
            raise ConfigError("The first argument must be an Agent, as in Agent(model, 'instructions').")
        self._run, self._agent, self._trace = copy(run), agent, trace
        self._root: Driver = parent._root if parent else self
        self.saved: Transcript = Transcript(
            self._run, agent, self._tell, listed=not parent, mask=parent._mask if parent else None
        )
        self._mask: Mask = self.saved.tracer.mask
        self._thinker = Thinker(self.saved, agent)
        self._is_served = False
        self._progress_told: dict[str | None, str] = {}
        self.leaving = False
        """Set to have it let go of the run after the step that is under way."""

    async def drive(self, *, goal: str | None = None, message: str | None = None, key: str | None = None) -> RunState:
        """For `start` and `resume`, whose caller gets any exception."""
        goal, message = (None if text is None else checked_text(text) for text in (goal, message))
        if key is not None:
            check_label("key", key)
        saved = self.saved
        await saved.take(create=goal is not None)
        try:
            await saved.load()
            await self._hear(goal, message, key)
            await self._under_lease()
        except BaseException:
            await saved.abandon()
            raise
        return await saved.release()

    async def serve(self, view: Json, token: str) -> None:
        """For a run that `serve` has taken. The caller lets go of it if this raises."""
        saved, self._is_served = self.saved, True
        saved.adopt(view, token)
        await saved.load()
        try:
            if view["tries"] > self._agent.max_attempts:
                await self._give_up(f"it was taken up {view['tries'] - 1} times, and its planner failed each time")
            await self._under_lease()
        except Exception as error:
            if isinstance(error, Backoff) or is_of_the_pool(error):
                raise
            _log.exception("The run %r stops, because its planner raised %s.", self._run.id, type(error).__name__)
            await self._give_up(f"its planner raised {self._cause(error)}")
        await saved.release()

    async def _hear(self, goal: str | None, message: str | None, key: str | None) -> None:
        saved, steps = self.saved, self.saved.steps
        if not (steps or saved.unread):
            if not goal:
                raise no_loop(self._run.ref)
            await saved.add(UserMessage(kind="user", text=goal, key=None, used=saved.used()))
        heard = [(step["text"], step["key"]) for step in steps if step["kind"] == "user" or step["kind"] == "answer"]
        heard += [(sent["text"], sent["key"]) for sent in saved.unread]
        if goal and goal != heard[0][0]:
            raise Refused(f"The run {self._run.id!r} has another goal. Use a new id, or resume() with a follow-up.")
        if not message or saved.cancelled or (key and any(known == key for _, known in heard)):
            return
        stop = saved.head["stop"]
        is_unfinished = not stop or stop["reason"] in (Stop.AWAITING_APPROVAL, Stop.WAITING)
        if key or message != heard[-1][0] or not is_unfinished:  # otherwise the caller is only trying again
            await send(self._run, message, None, key, saved.token)
            await saved.refresh()

    async def _under_lease(self) -> None:
        """Works until the run stops. A cancellation or a lost lease interrupts whatever it waits for."""
        saved = self.saved
        await first_of(self._work(), saved.renew())
        if saved.cancelled:
            await saved.reload()  # the work may have been interrupted in the middle of a save
            if not (stop := saved.head["stop"]) or stop["reason"] in PAUSES:
                await saved.add(Stopped(kind="stop", reason=Stop.CANCELLED, detail="the run was cancelled"))

    async def _work(self) -> None:
        saved = self.saved
        while not (saved.cancelled or self.leaving):
            last = saved.steps[-1] if saved.steps else None
            if self._is_served and saved.view["agent"] != self._agent.name:
                return  # a message has handed the run to another agent
            if last and last["kind"] == "stop" and last["reason"] == Stop.NEEDS_INPUT and saved.unread:
                sent = saved.unread[0]
                answer = Answered(kind="answer", text=sent["text"], key=sent["key"], position=last["position"])
                await saved.add(answer, read=1)
            elif thought := open_thought(saved.steps):
                if not await self._act(thought):
                    return
            elif last and last["kind"] == "note" and "ends" in last:
                await self._conclude(last)
            elif await self._take_news(look := await self._look()):
                continue
            elif not last or (last["kind"] == "stop" and await self._rest(last, look.waits)):
                return
            elif last["kind"] == "stop":
                continue
            elif cap := guards.cap_reached(self.saved.used_lately(), self._agent):
                await saved.add(cap)
            else:
                await self._reason(look.waits)

    async def _take_news(self, look: _Look) -> bool:
        """Saves the outcomes of calls that were set aside, and the messages that have come."""
        saved, steps = self.saved, list[Step]()
        if look.ended:
            outcome = Outcome(kind="outcome", seen=look.ended, used=saved.used())
            self._account_for(look.sub_runs, outcome)
            steps.append(outcome)
        unread = saved.unread
        for sent in unread:
            self._run.metadata = saved.head["metadata"] = {**self._run.metadata, **sent["metadata"]}
            steps.append(UserMessage(kind="user", text=sent["text"], key=sent["key"], used=saved.used(), sent=True))
        if steps:
            await saved.add(*steps, read=len(unread))
        return bool(steps)

    async def _look(self) -> _Look:
        if not (aside := set_aside(self.saved.steps)):
            return _Look([], Waits(), [])
        acting = await self._acting(None, [])
        answers = await together(map(acting.look, aside))
        ended = [
            call_outcome(seen["id"], ToolCall(seen["name"]), answer, self._agent)
            | {"call": seen["call"], "of": seen["action_id"]}
            for seen, answer in zip(aside, answers, strict=True)
            if answer.result.status.ended
        ]
        return _Look(ended, acting.waits, acting.sub_runs)

    async def _rest(self, stop: Stopped, waits: Waits) -> bool:
        """Whether a run that has stopped stays so. It first sees out the calls that a person has just approved."""
        saved = self.saved
        approved = set(stop.get("decisions", ())) - waits.decisions
        for seen in set_aside(saved.steps):
            if seen["action_id"] in approved:
                await first_of(self._see_out(seen), saved.until_unread())
        if approved:
            if await self._take_news(look := await self._look()):
                return False
            waits = look.waits
        if (waits or approved) and (now := self._stopping(stop, waits)) != stop:
            await saved.add(now)
        return not saved.unread

    async def _see_out(self, seen: CallOutcome) -> None:
        handle, call = self._run.handle(seen["action_id"]), ToolCall(seen["name"], id=seen["id"])
        await first_of(handle.result(on_progress=lambda told: self._tell_progress(call, told)), until_held(handle))

    def _stopping(self, stop: Stopped, waits: Waits) -> Stopped:
        """A run with pending calls is not over, whatever the model has said."""
        if not waits:
            return stop
        if stop["reason"] in (Stop.FINAL_ANSWER, Stop.AWAITING_APPROVAL, Stop.WAITING):
            return {**waits.pause(), "answer": stop.get("answer")}
        return waits.waking(stop)

    async def _reason(self, waits: Waits) -> None:
        saved, root = self.saved, self._root
        tries = root.saved.view["tries"] if root._is_served else 0
        attempt = Attempt(tries, is_last=not root._is_served or tries + 1 >= root._agent.max_attempts)
        try:
            if summary := await self._thinker.summary(self._seconds_left()):
                return await saved.add(summary)
            thought = await self._thinker.think(self._seconds_left(), attempt, must_answer=False)
        except Exception as error:
            if not root._is_served or is_of_the_pool(error):
                raise
            if will_pass(error) and not attempt.is_last:
                raise Backoff(error, tries) from error
            _log.warning("The run %r stops, because its model raised %s.", self._run.id, type(error).__name__)
            stop = Stopped(kind="stop", reason=Stop.MODEL_ERROR, detail=f"the model raised {self._cause(error)}")
            return await saved.add(self._stopping(stop, waits))
        if thought is not None:
            self._mask.add(thought["secrets"])
            steps = aftermath([*since(saved.steps, "user", "outcome"), thought], self._mask, self._agent)
            await saved.add(thought, *(self._stopping(s, waits) if s["kind"] == "stop" else s for s in steps))

    async def _conclude(self, note: Note) -> None:
        try:
            thought = await self._thinker.think(_LAST_WORD_SECONDS, Attempt(), must_answer=True)
        except Exception as error:
            _log.warning("The run %r stops with no answer: its model raised %s.", self._run.id, type(error).__name__)
            thought = None
        seen = [seen for turn in observations(self.saved.steps) for seen in turn]
        pending = [one["action_id"] for one in seen if one["action_id"] and not Status(one["status"]).ended]
        answer = last_word(thought, self._agent) if thought else None
        stop = Stopped(kind="stop", reason=note["ends"], detail=note["detail"], answer=answer, pending=pending)
        await self.saved.add(*([thought] if thought else []), stop)

    async def _give_up(self, detail: str) -> None:
        """Stops so that nothing but a new message takes the run up again."""
        saved = self.saved
        await saved.reload()
        if thought := open_thought(saved.steps):
            error = Error("outcome_unknown", "The planner failed before it learned how this call came out.")
            lost = [own_answer(Result("", call.name, Status.UNKNOWN, error=error)) for call in calls_of(thought)]
            await saved.add(Observed(kind="observation", seen=outcomes_of(thought, lost, self._agent)))
        await self._take_news(_Look([], Waits(), []))
        await saved.add(Stopped(kind="stop", reason=Stop.MODEL_ERROR, detail=detail))
        self.leaving = True

    async def _acting(self, thought: Thought | None, earlier: Sequence[CallOutcome]) -> Acting:
        agent, saved = self._agent, self.saved
        own = [tool.name for tool in self._thinker.own_tools()]
        execution = Execution(
            run=self._run,
            names=await names_for(self._run, own),
            turn=thought and f"t{thought['turn']}",
            stop_reason=thought.get("stop_reason") if thought else None,
            timeout=self._seconds_left(),
            in_order=agent.in_order,
            stop_on_failure=agent.stop_on_failure,
            wait_for_approval=False,
            output_chars=agent.output_chars,
            on_progress=self._tell_progress,
        )
        answers = answers_given(saved.steps) if thought else {}
        aside, can_cancel = set_aside(saved.steps), self._thinker.can_cancel()
        return Acting(agent, execution, self._hand_over, answers, earlier, aside, can_cancel)

    async def _act(self, thought: Thought) -> bool:
        """False if the run pauses."""
        agent, saved, earlier = self._agent, self.saved, observations(self.saved.steps)
        acting = await self._acting(thought, [seen for turn in earlier for seen in turn])

        async def one(position: int, call: ToolCall) -> Answer:
            name = call_id(thought["turn"], position)
            answer = await acting.one(position, replace(call, id=name))
            # Otherwise the observation is saved at once, and tells it.
            if len(thought["calls"]) > 1 or position in acting.waiting:
                saved.tell(*standing(call_outcome(name, call, answer, agent), self._mask))
            return answer

        answers = await acting.execution.all([unwrapped(call) for call in calls_of(thought)], one)
        await saved.refresh()
        if saved.cancelled:  # or the cancelled calls could pass for a reason of their own
            return True
        seen = outcomes_of(thought, answers, self._agent)
        observed = Observed(kind="observation", seen=seen)
        if acting.pause(Waits()):
            look = await self._look()
            if not (saved.unread or look.ended) and (pause := acting.pause(look.waits)):
                if pause != saved.steps[-1]:
                    await saved.add(pause)
                return bool(saved.unread)
            for position, is_delegated in acting.waiting.items():
                seen[position] |= {"aside": True, "delegated": is_delegated}

        self._account_for(acting.sub_runs, observed)
        steps: list[Step] = [observed]
        if agent.check and await invoke(
            agent.check, [answer.result for answer in answers], await self._run.stored.memory()
        ):
            steps.append(Stopped(kind="stop", reason=Stop.SUCCESS, detail="the success check was met"))
        elif not saved.unread and (note := guards.verdict([*earlier, seen], agent)):
            steps.append(note)
        await saved.add(*steps)
        return True

    def _account_for(self, sub_runs: Sequence[RunState], step: Observed | Outcome) -> None:
        head = self.saved.head
        for state in sub_runs:
            head["tokens"] += state.tokens
            head["model_cost"] += state._view["head"]["model_cost"]
        if self._agent.delegates:
            step["secrets"] = sorted(self._mask.secrets)

    async def _hand_over(self, delegate: Delegate, run_id: str, goal: str | None, answer: Answered | None) -> RunState:
        child = self._run.child(
            run_id, planner=delegate.planner, allow=delegate.allow, read_only=delegate.read_only, budget=delegate.budget
        )
        agent = guards.within_caps_of(self._agent, self.saved.used_lately(), delegate.agent)
        driver = Driver(child, agent, self._trace, parent=self)
        if answer is None:
            return await driver.drive(goal=goal)
        place = next(at for at, step in enumerate(self.saved.steps) if step is answer)
        return await driver.drive(goal=goal, message=answer["text"], key=f"step {place}")

    def _seconds_left(self) -> float | None:
        return guards.cap_left(None, self._agent.max_seconds, self.saved.used_lately()["seconds"])

    def _cause(self, error: Exception) -> str:
        return clean(self._mask(f"{type(error).__name__}: {error}"), 1000)

    def _tell(self, steps: list[Step]) -> None:
        if self._trace:
            for line in self.saved.tracer.lines(steps):
                self._trace(line)

    def _tell_progress(self, call: ToolCall, progress: Progress) -> None:
        count = "/".join(f"{number:g}" for number in (progress.done, progress.total) if number is not None)
        text = " ".join(filter(None, (count, progress.message)))
        if self._progress_told.get(call.id) != text:  # a report can arrive both by the stream and by a look
            self._progress_told[call.id] = text
            self.saved.tell(event("progress", self._mask(text), call_id=call.id, tool=call.name))
        if self._trace:
            self._trace(self.saved.tracer.line("PROGRESS", f"{call.name} {text}".strip()))
