"""Drives a run from its last saved step until it lets go. `moves` decides each move, and this carries it out."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from copy import copy
from functools import partial
from typing import assert_never, cast

from .._inbox import Bell
from .._scope import RunScope
from ..core.calls import check_label
from ..core.codec import clean
from ..core.errors import ConfigError, PoolError, RedisUnavailable, Refused
from ..core.results import Status
from ..ledger.loops import DriverView
from ..providers.attachments import mentioned_in
from ..turns.hearing import heard_in
from .acting import Delegated
from .aftermath import aftermath, last_word
from .agent import Agent, Delegate
from .asking import TurnTry
from .calling import Calls
from .caps import Caps
from .chat import checked_text, send, sender_in
from .failures import Backoff, is_of_the_pool, will_pass
from .limits import MustQueue
from .moves import Look, Move, News, next_move
from .spans import AgentSpan
from .states import PAUSES, RunState, no_loop, run_state_of
from .steps import (
    Answered,
    Note,
    Step,
    Stop,
    Stopped,
    UserMessage,
    last_step,
    observations,
    sender_of,
    since,
    without_secrets,
)
from .thinking import Thinker, said_so_far
from .trace import OnTrace
from .transcript import Transcript, new_lease
from .waiting import Waits, first_of

_log = logging.getLogger("planner_client")

_LAST_WORD_SECONDS = 60
_LEAVING_SECONDS = 2  # after which a driver that cannot reach Redis leaves its lease to lapse


class Driver:
    """Holds one run's lease, and makes its moves until it rests or is handed over."""

    def __init__(
        self,
        run: RunScope,
        agent: Agent,
        trace: OnTrace | None,
        *,
        lease: str | None = None,
        crowded: asyncio.Event | None = None,
        parent: "Driver | None" = None,
    ) -> None:
        """A run that is served has the `lease` of its claim. `crowded` is set while others wait for its place."""
        if not isinstance(agent, Agent):
            raise ConfigError("The first argument must be an Agent, as in Agent(model, 'instructions').")
        self._run, self.agent, self._trace = copy(run), agent, trace
        self.crowded: asyncio.Event | None = parent.crowded if parent else crowded
        self._parent = parent
        self.saved: Transcript = Transcript(
            self._run, agent, lease or new_lease(), trace, parent.saved if parent else None
        )
        self._thinker = Thinker(self.saved, agent, may_queue=self.crowded is not None)
        self._span = AgentSpan(agent.name, run.id, run.planner)
        self.leaving = False
        """Set to have it let go of the run after the move that is under way."""

    async def drive(self, *, goal: str | None = None, message: str | None = None, key: str | None = None) -> RunState:
        """For `start`, `resume` and delegates, whose caller gets any exception."""
        goal, message = (None if text is None else checked_text(text) for text in (goal, message))
        if key is not None:
            check_label("key", key)
        caller = copy(self._run)  # taking the run replaces its user and metadata
        sender_in(caller)
        await self.saved.take(create=goal is not None)
        await self._under_lease(lambda: self._hear(caller, goal, message, key))
        return run_state_of(self.saved.view)

    async def serve(self, view: DriverView, known: list[Step] | None) -> None:
        """For a run that `serve` has claimed. `known` are steps that the process has kept from an earlier claim."""
        self.saved.adopt(view)
        await self._under_lease(self._give_up_if_doomed, known)
        del self._calls  # it refers back to this driver, which would keep the run's steps until a garbage collection

    async def _under_lease(self, begin: Callable[[], Awaitable[None]], known: list[Step] | None = None) -> None:
        saved = self.saved
        self.caps: Caps = Caps(saved, self.agent, self._parent.caps if self._parent else None)
        self._calls = Calls(saved, self.agent, self.caps, self._thinker, self._hand_over, self.crowded, self._trace)
        try:
            with self._run.connection.link.leased(saved.holder["lease"], saved.holder["lease_ms"]) as bell:
                await saved.load(known)
                await begin()
                await self._make_moves(bell)
        except BaseException as error:
            if isinstance(error, Exception):
                self._span.end(error=type(error).__name__)
            await self._abandon(error)
            raise
        finally:
            self.caps.end_turn()
            stop = saved.head["stop"] and saved.head["stop"]["reason"]
            self._span.end(stop, stop if stop == Stop.MODEL_ERROR else None)

    async def _make_moves(self, bell: Bell) -> None:
        while not self.saved.is_released:
            news = self._news()
            move = next_move(self.saved.steps, news)
            if move not in (Move.SAVE, Move.ACT):
                self.caps.end_turn()
            try:
                await self._make(move, news, bell)
            except MustQueue as limits:
                self._calls.latest = Look(Waits(is_busy=True, uses=limits.uses))
            except Exception as error:
                if not self.is_served or self.leaving or isinstance(error, Backoff) or is_of_the_pool(error):
                    raise
                _log.exception("The run %r stops, because its planner raised %s.", self._run.id, type(error).__name__)
                await self._give_up(f"its planner raised {self._cause(error)}")

    async def _make(self, move: Move, news: News, bell: Bell) -> None:
        match move:
            case Move.READ:
                self._read()
            case Move.THINK:
                await self._unless_halted(self._think(), bell)
            case Move.SAVE:
                await self.saved.sync()
            case Move.ACT:
                await self._unless_halted(self._calls.act(), bell)
            case Move.REST:
                await self._rest()
            case Move.ANSWER:
                self._answer()
            case Move.LOOK:
                await self._unless_halted(self._calls.look(), bell)
            case Move.HEAR:
                self._calls.hear(news)
            case Move.SEE_OUT:
                await self._unless_halted(self._calls.see_out(), bell)
            case Move.WRAP_UP:
                self._add(*filter(None, [self.caps.reached()]))
            case Move.BLOCK:
                self._add(Stopped(kind="stop", reason=Stop.BLOCKED, detail=self.saved.view["over_budget"]))
            case Move.CONCLUDE:
                await self._unless_halted(self._conclude(), bell)
            case Move.RESTATE:
                self._add(*filter(None, [last_step(self.saved.steps)]))
            case Move.INTERRUPT:
                await self._interrupt()
            case Move.STEP_ASIDE:
                await self._step_aside()
            case Move.LEAVE:
                await self.saved.release(redo=True)
            case Move.CANCEL:
                await self._cancel()
            case _:
                assert_never(move)

    @property
    def root(self) -> "Driver":
        return self._parent.root if self._parent else self

    @property
    def is_served(self) -> bool:
        return self.crowded is not None and self._parent is None

    def _news(self) -> News:
        saved, last = self.saved, last_step(self.saved.steps)
        is_working = last is not None and last["kind"] != "stop"
        return News(
            sender=saved.sender,
            unread=saved.unread,
            look=self._calls.latest_if_fresh(),
            is_cancelled=saved.view["cancelled"],
            is_interrupted=saved.is_interrupted,
            must_leave=self.leaving or (self.is_served and saved.view["agent"] != self.agent.name),
            must_save=saved.must_save,
            must_redo=saved.view["redo"],
            is_capped=is_working and self.caps.reached() is not None,
            is_over_budget="over_budget" in saved.view,
        )

    async def _unless_halted(self, move: Awaitable[None], bell: Bell) -> None:
        """Makes a move that may take long. A cancellation or an interrupt cuts it short."""
        with self._span.current(self.saved.head):
            await first_of(move, self._until_halted(bell))

    async def _until_halted(self, bell: Bell) -> None:
        while not (self.saved.view["cancelled"] or self.saved.is_interrupted):
            await bell.rung()
            with suppress(RedisUnavailable):  # the bell rings again once Redis is back
                await self.saved.sync()

    async def _hear(self, caller: RunScope, goal: str | None, message: str | None, key: str | None) -> None:
        """Takes in what `start` or `resume` was given."""
        saved = self.saved
        if not (saved.steps or saved.unread):
            if not goal:
                raise no_loop(self._run.ref)
            await self._hear_goal(goal)
            saved.act_for(sender_in(caller))
            saved.add(UserMessage(kind="user", text=goal, key=None, user=caller.user, used=saved.used()))
        heard = [step["text"] for step in saved.steps if step["kind"] == "user" or step["kind"] == "answer"]
        heard += [sent["text"] for sent in saved.unread]
        if goal and goal != heard[0]:
            raise Refused(f"The run {self._run.id!r} has another goal. Use a new id, or resume() with a follow-up.")
        if not message or saved.view["cancelled"]:
            return
        stop = saved.head["stop"]
        is_unfinished = not saved.is_interrupted and (
            not stop or stop["reason"] in (Stop.AWAITING_APPROVAL, Stop.WAITING)
        )
        is_retry = not key and message == heard[-1] and is_unfinished and caller.user == saved.sender["user"]
        if not is_retry:
            await send(caller, message, key=key, by_driver=True)
            await saved.sync()

    async def _hear_goal(self, goal: str) -> None:
        """Tells the rules of the goal. Only a top run's counts as the user's words: a model may write another's."""
        is_top = len(self._run.specs) == 1
        if not self._parent and (mentioned_in(goal) or (is_top and self.saved.view.get("reads_past"))):
            words = goal if is_top else " ".join(mentioned_in(goal))
            await self._run.connection.link.hear(self._run.specs, partial(heard_in, words))

    def _read(self) -> None:
        saved = self.saved
        sent = saved.unread[0]
        saved.act_for(sender := sender_of(sent))
        step = UserMessage(kind="user", text=sent["text"], key=sent["key"], user=sender["user"], used=saved.used())
        saved.add({**step, "sent": True}, read=1)

    def _answer(self) -> None:
        saved, sent, stop = self.saved, self.saved.unread[0], self.saved.steps[-1]
        assert stop["kind"] == "stop"
        saved.act_for(sender := sender_of(sent))
        step = Answered(
            kind="answer", text=sent["text"], key=sent["key"], user=sender["user"], position=stop["position"]
        )
        saved.add(step, read=1)

    def _add(self, *steps: Step) -> None:
        """Adds steps to the transcript. A stop among them gets the calls that are still pending."""
        waits = self._calls.waits
        self.saved.add(*(waits.stopping(step) if step["kind"] == "stop" else step for step in steps))

    async def _think(self) -> None:
        saved, root = self.saved, self.root
        if not await self.caps.begin_turn():
            return
        failed = root.saved.view["failures"] if root.is_served else 0
        attempt = TurnTry(failed, is_last=not root.is_served or failed + 1 >= root.agent.max_attempts)
        try:
            if summary := await self._thinker.summary(self.caps.seconds_left()):
                return saved.add(summary)
            thought = await self._thinker.think(self.caps.seconds_left(), attempt, must_answer=False)
        except Exception as error:
            if not root.is_served or is_of_the_pool(error) or isinstance(error, MustQueue):
                raise
            if will_pass(error) and not attempt.is_last:
                raise Backoff(error, failed) from error
            _log.warning("The run %r stops, because its model raised %s.", self._run.id, type(error).__name__)
            return self._add(
                Stopped(kind="stop", reason=Stop.MODEL_ERROR, detail=f"the model raised {self._cause(error)}")
            )
        if thought is not None:
            mask = saved.tracer.mask
            mask.add(thought["secrets"])
            self._add(thought, *aftermath([*since(saved.steps, "user", "outcome"), thought], mask, self.agent))

    async def _conclude(self) -> None:
        note, thought = cast(Note, last_step(self.saved.steps)), None
        try:
            if "over_budget" not in self.saved.view and self.caps.may_conclude():
                thought = await self._thinker.think(_LAST_WORD_SECONDS, TurnTry(), must_answer=True)
        except MustQueue:
            raise
        except Exception as error:
            _log.warning("The run %r stops with no answer: its model raised %s.", self._run.id, type(error).__name__)
        answer = last_word(thought, self.agent) if thought else None
        self._add(*filter(None, [thought]), _stop_at(note, self.saved.steps, answer))

    async def _interrupt(self) -> None:
        """Each go ends one thing: the turn, a message that came before the interrupt, and last the run."""
        saved = self.saved
        if text := saved.written:
            saved.add(said_so_far(text, saved.head["turns"] + 1))
        elif await self._calls.withdraw():
            pass
        elif saved.read < saved.view["interrupted"]:
            self._read() if saved.unread else await saved.sync()
        else:
            last = last_step(saved.steps)
            answer = last.get("text") if last and last["kind"] == "thought" else None
            stop = Stopped(kind="stop", reason=Stop.INTERRUPTED, detail="", answer=answer or None)
            self._add({**stop, "interrupt": saved.view["interrupts"]})
            saved.account_for_interrupt()

    async def _rest(self) -> None:
        stop = last_step(self.saved.steps)
        self.saved.head["stop"] = without_secrets(stop) if stop and stop["kind"] == "stop" else None
        await self.saved.release(if_idle=True)
        if not self.saved.is_released:
            self._calls.latest = None

    async def _step_aside(self) -> None:
        saved, waits = self.saved, self._calls.waits
        saved.head["stop"], saved.head["standings"] = None, waits.standings  # any outcome is heard when it goes on
        saved.count_seconds()
        if waits.uses:
            return await saved.release(uses=waits.uses)
        waits.add(Waits(seconds=self.caps.seconds_left()))
        saved.head["is_busy"], timing = True, {} if waits.seconds is None else {"most_ms": round(waits.seconds * 1000)}
        await saved.release(if_idle=True, is_busy=True, **timing)
        if not saved.is_released:
            self._calls.latest = None
            del saved.head["is_busy"]

    async def _cancel(self) -> None:
        if not (stop := self.saved.head["stop"]) or stop["reason"] in PAUSES:
            self.saved.add(Stopped(kind="stop", reason=Stop.CANCELLED, detail="the run was cancelled"))
        await self.saved.release()

    async def _give_up_if_doomed(self) -> None:
        if (failures := self.saved.view["failures"]) >= self.agent.max_attempts:
            await self._give_up(f"it was taken up {failures} times, and its planner failed each time")

    async def _give_up(self, detail: str) -> None:
        """Stops so that nothing but a new message takes the run up again."""
        await self._calls.write_off()
        while self.saved.unread:
            self._read()
        self.saved.add(Stopped(kind="stop", reason=Stop.MODEL_ERROR, detail=detail))
        self.saved.head["standings"], self.leaving = {}, True

    async def _abandon(self, error: BaseException) -> None:
        """Lets go after a failure, with what the model has used. A served run that is cancelled is handed over."""
        seconds = error.seconds if isinstance(error, Backoff) else self.agent.lease_seconds
        is_handed_over = self.is_served and isinstance(error, asyncio.CancelledError) and _is_being_cancelled()
        how = {} if is_handed_over else {"backoff_ms": round(seconds * 1000)}
        with suppress(PoolError, TimeoutError):
            async with asyncio.timeout(_LEAVING_SECONDS):
                await self.saved.release(redo=self.root.is_served, **how)

    async def _hand_over(self, delegate: Delegate, run_id: str, goal: str | None, answer: Answered | None) -> Delegated:
        self.caps.end_turn()
        child = self._run.child(
            run_id, planner=delegate.planner, allow=delegate.allow, read_only=delegate.read_only, budget=delegate.budget
        )
        driver = Driver(child, self.caps.for_delegate(delegate.agent), self._trace, parent=self)
        if answer is None:
            state = await driver.drive(goal=goal)
        else:
            place = next(at for at, step in enumerate(self.saved.steps) if step is answer)
            state = await driver.drive(goal=goal, message=answer["text"], key=f"step {place}")
        return Delegated(state, driver.saved.head, driver._calls.waits)

    def _cause(self, error: Exception) -> str:
        return clean(self.saved.tracer.mask(f"{type(error).__name__}: {error}"), 1000)


def _stop_at(note: Note, steps: list[Step], answer: str | None) -> Stopped:
    """The stop that a note has announced, with the calls that were still under way."""
    seen = [one for turn in observations(steps) for one in turn]
    pending = [one["action_id"] for one in seen if one["action_id"] and not Status(one["status"]).ended]
    return Stopped(kind="stop", reason=note["ends"], detail=note["detail"], answer=answer, pending=pending)


def _is_being_cancelled() -> bool:
    """As opposed to a model that has raised `CancelledError` by itself."""
    return bool((task := asyncio.current_task()) and task.cancelling())
