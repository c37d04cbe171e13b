"""A driver's moves that concern calls: making a turn's, waiting for them, and hearing how earlier ones ended."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from copy import copy

from .._handle import Handle
from ..core.errors import NotFound, RedisUnavailable
from ..core.results import Progress, Status
from ..providers.formats import ToolCall
from ..turns.turn import Answer, Execution, together
from . import guards
from .acting import Acting, HandOver, calls_in, sub_run_id, turn_name
from .agent import Agent, invoke
from .caps import Caps
from .events import event, standing
from .interrupting import actions_of, withdraw
from .moves import Look, News, calls_to_see_out, outcomes_to_hear
from .steps import (
    CallOutcome,
    Head,
    LateOutcome,
    Observed,
    Step,
    Stop,
    Stopped,
    Thought,
    answers_given,
    last_step,
    observations,
    open_thought,
    without_secrets,
)
from .thinking import Thinker
from .trace import OnTrace
from .transcript import Transcript
from .waiting import MOVING, UNSEEN, Waits, first_of, is_open, is_pending, is_unsettled, may_ask_user, unsettled_calls

_QUICK_SECONDS = 0.1  # most calls have ended by then, and need not be followed
_PATIENCE_SECONDS = 0.25  # more, before a run that waits for a call gives its place to another
_CARRIED = ("call", "sender", "repeats", "interrupted")  # from an unsettled call to its outcome


class Calls:
    """Makes, follows and withdraws the calls of one driver's run."""

    def __init__(
        self,
        saved: Transcript,
        agent: Agent,
        caps: Caps,
        thinker: Thinker,
        hand_over: HandOver,
        crowded: asyncio.Event | None,
        trace: OnTrace | None,
    ) -> None:
        self._saved, self._agent, self._caps, self._thinker = saved, agent, caps, thinker
        self._hand_over, self._crowded, self._trace = hand_over, crowded, trace
        self.latest: Look | None = None
        self._view_at_look = saved.view
        self._ended_sub_runs: dict[str, Head] = {}
        """Those among `latest.ended`."""
        self._submits: Sequence[asyncio.Task[Handle | Answer]] = ()
        self._progress_told: dict[str, str] = {}

    @property
    def waits(self) -> Waits:
        return self.latest.waits if self.latest else Waits()

    def latest_if_fresh(self) -> Look | None:
        """The latest look, unless a call has changed since."""
        if self._saved.view is not self._view_at_look and not self.waits.is_busy:
            now = self._saved.view["standings"]
            if any(now.get(action_id, seen) != seen for action_id, seen in self.waits.standings.items()):
                self.latest = None
        return self.latest

    async def act(self) -> None:
        """Carries out the open thought. It adds how the calls came out, or the stop with which the run pauses."""
        saved, thought = self._saved, open_thought(self._saved.steps)
        assert thought
        acting = await self._acting(thought)
        self._submits = acting.submits

        async def one(position: int, call: ToolCall) -> Answer:
            answer = await acting.one(position, named := acting.with_call_id(position, call))
            is_slow = acting.waits.is_busy and not answer.result.status.ended
            # The observation of a lone call is saved at once, and tells how it came out.
            is_told = (len(thought["calls"]) > 1 or position in acting.waiting) and not is_slow
            if await acting.asks_user(answer) or is_told:
                saved.tell(*standing(acting.outcome(named.id, call, answer), saved.tracer.mask))
            return answer

        answers = await acting.execution.all(calls_in(thought), one)
        if acting.waits.is_busy:
            return self._note(Look(acting.waits))
        if acting.has_paused or any(each.result.status in (Status.CANCELLED, Status.REJECTED) for each in answers):
            await saved.sync()
            if saved.view["cancelled"] or saved.is_interrupted:  # or its calls could pass for a reason of their own
                return None
        if acting.has_paused and await self._pause(acting, answers):
            return None
        return await self._observe(thought, acting, answers)

    async def look(self) -> None:
        """Finds out how the unsettled calls stand, and drives on the delegates that were set aside."""
        self._note(await self._look())

    def hear(self, news: News) -> None:
        """Adds the outcomes of unsettled calls that have ended. The next turn is for whoever they were made for."""
        saved, ended = self._saved, outcomes_to_hear(self._saved.steps, news)
        outcome = LateOutcome(kind="outcome", seen=ended, used=saved.used())
        if not ended[0].get("interrupted"):
            saved.act_for(ended[0].get("sender", news.sender))
        heard = {seen["of"] for seen in ended}
        self._add([outcome], {name: head for name, head in self._ended_sub_runs.items() if name in heard})

    async def see_out(self) -> None:
        """Waits until an approved call has ended or is not worth waiting for, or a message has come."""
        saved, stop, waits = self._saved, last_step(self._saved.steps), self.waits
        assert stop
        assert stop["kind"] == "stop"
        saved.head["stop"] = None

        async def until_ended(seen: CallOutcome) -> None:
            call = ToolCall(seen["name"], id=seen["id"])
            with suppress(NotFound):
                await saved.run.handle(seen["action_id"]).result(on_progress=lambda p: self._tell_progress(call, p))

        async def until_idle(seen: CallOutcome) -> None:
            waits.is_busy = await self._until_idle(saved.run.handle(seen["action_id"])) == MOVING

        calls = calls_to_see_out(saved.steps, stop, waits)
        await first_of(*map(until_ended, calls), *map(until_idle, calls), saved.until(lambda: saved.unread))
        if not waits.is_busy:
            self.latest = None
            await saved.sync()

    async def withdraw(self) -> bool:
        """For an interrupt: cancels the open thought's calls and adds how they stand. False if there is none."""
        saved = self._saved
        if not (thought := open_thought(saved.steps)):
            if self.latest is None or self.waits.is_busy:
                self._note(await self._look(drives_delegates=False))
            return False
        await asyncio.gather(*self._submits, return_exceptions=True)
        action_ids, sub_runs = await withdraw(saved.run, saved.view["ref"], saved.head, thought)
        acting = await self._acting(thought)
        answers = await together(
            acting.after_interrupt(at, call, action_ids[at], sub_runs.get(sub_run_id(saved.run.id, acting.turn, at)))
            for at, call in enumerate(calls_in(thought))
        )
        seen = acting.outcomes(thought, answers)
        for position in acting.waiting:
            seen[position]["interrupted"] = True
        self._add([Observed(kind="observation", seen=seen)], sub_runs)
        return True

    async def write_off(self) -> None:
        """For a planner that gives up: adds how the open thought's calls stand, and sets aside those that go on."""
        saved = self._saved
        if not (thought := open_thought(saved.steps)):
            return
        await asyncio.gather(*self._submits, return_exceptions=True)
        action_ids = await actions_of(saved.run, saved.view["ref"], saved.head, thought)
        acting = await self._acting(thought)
        answers = await together(
            acting.after_failure(at, call, action_ids[at]) for at, call in enumerate(calls_in(thought))
        )
        self._add([Observed(kind="observation", seen=acting.outcomes(thought, answers))], acting.sub_runs)

    async def _pause(self, acting: Acting, answers: Sequence[Answer]) -> bool:
        """False if there is news for the model, in which case the turn's pending calls are to be set aside."""
        saved, look = self._saved, await self._look()
        if saved.unread or any(not seen.get("interrupted") for seen in look.ended):
            return False
        # The model hears of these only once the turn goes on, but the run's followers do at once.
        saved.tell(*(told for seen in look.ended for told in standing(seen, saved.tracer.mask)))
        unknown = (each.result for each in answers if each.result.id and each.result.status is Status.UNKNOWN)
        look.waits.watched |= {result.id: result.status for result in unknown}
        look.waits.add(acting.waits)
        self._note(Look(look.waits))
        if not look.waits.is_busy and (pause := acting.pause(look.waits)) != without_secrets(saved.steps[-1]):
            saved.add(pause)
            await saved.sync()  # at once, since only a message that comes after a question answers it
        return True

    async def _observe(self, thought: Thought, acting: Acting, answers: Sequence[Answer]) -> None:
        saved, agent = self._saved, self._agent
        observed = Observed(kind="observation", seen=acting.outcomes(thought, answers))
        if acting.has_paused:
            observed["makes_way"] = True
        steps: list[Step] = [observed]
        results = [answer.result for answer in answers]
        if agent.check and await invoke(agent.check, results, await saved.run.stored.memory()):
            steps.append(Stopped(kind="stop", reason=Stop.SUCCESS, detail="the success check was met"))
        elif not saved.unread and (note := guards.verdict([*observations(saved.steps), observed["seen"]], agent)):
            steps.append(note)
        self._add(steps, acting.sub_runs)

    def _add(self, steps: Sequence[Step], sub_runs: dict[str, Head]) -> None:
        """Adds an observation or an outcome, and the steps that follow from it."""
        saved, step = self._saved, steps[0]
        assert step["kind"] == "observation" or step["kind"] == "outcome"
        for run_id, head in sub_runs.items():
            self._caps.absorb(run_id, head)
        for seen in filter(is_unsettled, step["seen"]):
            seen.setdefault("sender", saved.sender)
        saved.add(*steps)
        saved.unfollow()
        self.latest = None
        saved.head["standings"] = {seen["action_id"]: UNSEEN for seen in unsettled_calls(saved.steps)}

    def _note(self, look: Look) -> None:
        """Keeps the look, and notes in the head what the run waits for, so that any driver can let go at once."""
        self.latest, self._view_at_look = look, self._saved.view
        self._saved.head["standings"] = look.waits.standings | {seen["of"]: UNSEEN for seen in look.ended}

    async def _look(self, *, drives_delegates: bool = True) -> Look:
        saved, look = self._saved, Look()
        unsettled = unsettled_calls(saved.steps)
        own = [seen["action_id"] for seen in unsettled if not seen.get("delegated")]
        standings, before = saved.view["standings"], saved.head.get("standings", {})
        if not saved.follows(own):
            standings = await saved.follow(own)

        async def one(seen: CallOutcome) -> None:
            action_id, now = seen["action_id"], standings.get(seen["action_id"], "")
            is_as_it_was = is_open(now) if seen.get("aside") else now in (Status.UNKNOWN, "missing")
            if seen.get("delegated"):
                if not drives_delegates:
                    return look.waits.add(Waits(watched={action_id: UNSEEN}))
            elif is_as_it_was:
                is_awaited = seen.get("aside") and not seen.get("interrupted")
                (look.waits.pending if is_awaited else look.waits.watched)[action_id] = now
                was_told = before.get(action_id) == now or (before.get(action_id) == UNSEEN and not may_ask_user(now))
                if was_told or not is_pending(now):
                    return None
            acting = await self._acting(None, seen)
            acting.waits.watched |= {action_id: now} if now else {}
            asks_user = await acting.asks_user(answer := await acting.look(seen))
            fresh = acting.outcome(seen["id"], ToolCall(seen["name"]), answer)
            fresh |= {name: seen[name] for name in _CARRIED if name in seen}  # type: ignore[literal-required,typeddict-item]
            if answer.result.status.ended and not is_as_it_was:
                self._ended_sub_runs |= acting.sub_runs
                look.ended.append(fresh | {"of": action_id})
            elif seen.get("delegated"):
                look.waits.add(acting.waits)
                saved.tell(*(standing(fresh, saved.tracer.mask) if asks_user else ()))
            elif not answer.result.status.ended:  # it has begun to wait for something else
                saved.tell(*standing(fresh, saved.tracer.mask))
            return None

        await together(map(one, unsettled))
        look.ended.sort(key=lambda seen: [int(part) for part in seen["id"].split(".")])
        return look

    async def _acting(self, thought: Thought | None, seen: CallOutcome | None = None) -> Acting:
        """For a thought's calls; or else to look at an earlier one, in the name of its own user."""
        saved, agent, run = self._saved, self._agent, self._saved.run
        if seen and "sender" in seen:
            run = copy(run)
            run.user = seen["sender"]["user"]
        execution = Execution(
            run=run,
            names=await self._thinker.names(),
            turn=thought and turn_name(saved.head, thought),
            stop_reason=thought.get("stop_reason") if thought else None,
            timeout=self._caps.seconds_left(),
            in_order=agent.in_order,
            stop_on_failure=agent.stop_on_failure,
            output_chars=agent.output_chars,
            on_progress=self._tell_progress,
        )
        acting = Acting(
            agent=agent,
            execution=execution,
            hand_over=self._hand_over,
            until_idle=self._until_idle,
            can_cancel=self._thinker.can_cancel(),
            epoch=saved.head["epoch"],
        )
        if thought:
            acting.turn, acting.answers = thought["turn"], answers_given(saved.steps)
            acting.delegates = thought.get("delegates", {})
            acting.earlier = [seen for turn in observations(saved.steps) for seen in turn]
            aside = (seen for seen in unsettled_calls(saved.steps) if seen.get("aside"))
            acting.aside = [seen for seen in aside if seen.get("sender", saved.sender)["user"] == run.user]
        return acting

    async def _until_idle(self, handle: Handle) -> str:
        """Returns the call's standing once it is pending, or once it is slow and another run could use the place."""
        await asyncio.sleep(_QUICK_SECONDS)
        while True:
            with suppress(RedisUnavailable):  # the wait for the result rides out any outage
                followed = handle.id
                if is_open(now := await self._until_change(followed)):
                    return now
                await handle.state()  # a call that was found to be a repeat has ended, and its handle goes on
                if handle.id == followed:
                    await asyncio.Future()

    async def _until_change(self, action_id: str) -> str:
        saved = self._saved
        await saved.follow([action_id])  # anew, since the ledger tells a follower of one change only
        self._caps.end_turn()

        def now() -> str:
            return saved.view["standings"].get(action_id, MOVING)

        async def until_crowded(crowded: asyncio.Event) -> None:
            await asyncio.sleep(_PATIENCE_SECONDS)
            await crowded.wait()

        await first_of(saved.until(lambda: now() != MOVING), *map(until_crowded, filter(None, [self._crowded])))
        return now()

    def _tell_progress(self, call: ToolCall, progress: Progress) -> None:
        saved = self._saved
        count = "/".join(f"{number:g}" for number in (progress.done, progress.total) if number is not None)
        text = " ".join(filter(None, (count, progress.message)))
        if self._progress_told.get(call.id) == text:  # a report can arrive both by the stream and by a look
            return
        self._progress_told[call.id] = text
        saved.tell(event("progress", saved.tracer.mask(text), call_id=call.id, tool=call.name))
        if self._trace:
            self._trace(saved.tracer.line("PROGRESS", f"{call.name} {text}".strip()))
