"""Holding a run and its delegates to an agent's caps. Parallel delegates share what their parent has left."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Literal

from .agent import Agent
from .guards import wrap_up
from .steps import Head, Note, Stop, Used, since
from .transcript import Transcript

_Shared = Literal["tokens", "cost"]


class Caps:
    """Counts what a run and its delegates have used, and says when that reaches one of the agent's caps."""

    def __init__(self, saved: Transcript, agent: Agent, parent: "Caps | None") -> None:
        self._saved, self._agent = saved, agent
        self.ancestors: list[Caps] = [parent, *parent.ancestors] if parent else []
        self._delegates: dict[str, Caps] = {}
        """By run id, those whose use is not in the head yet."""
        self._turns: dict[Caps, Used] = {}
        """The delegates' turns that are under way, at any depth, each with what its run had used before."""
        self._dearest: dict[_Shared, float] = {}
        """The most that one of those has used."""
        self._has_let_conclude = False
        self.turn_ended: asyncio.Event = parent.turn_ended if parent else asyncio.Event()
        """One event for a run and all its delegates."""
        if parent:
            parent.add_delegate(saved.run.id, self)

    def used(self) -> Used:
        """Since the user's latest request, or the end of a call that was set aside."""
        start = since(self._saved.steps, "user", "outcome")[0]
        assert start["kind"] == "user" or start["kind"] == "outcome"
        now, then, heads = self._saved.used(), start["used"], list(self.heads())[1:]
        return Used(
            turns=now["turns"] - then["turns"],
            seconds=now["seconds"] - then["seconds"],
            tokens=now["tokens"] - then["tokens"] + sum(head["tokens"] for head in heads),
            cost=round(now["cost"] - then["cost"] + sum(head["model_cost"] for head in heads), 9),
        )

    def seconds_left(self) -> float | None:
        most = self._agent.max_seconds
        return None if most is None else max(most - self.used()["seconds"], 1e-9)

    def reached(self) -> Note | None:
        """What to tell the model, if the run has reached a cap of its own or one that it shares."""
        used, agent = self.used(), self._agent
        return (
            _note(Stop.MAX_SECONDS, used["seconds"], agent.max_seconds, "seconds")
            or next(filter(None, (caps.shared_cap_reached() for caps in (self, *self.ancestors))), None)
            or _note(Stop.MAX_TURNS, used["turns"], agent.max_turns, "turns")
        )

    def may_conclude(self) -> bool:
        """Whether the model is asked for a last word. Of the delegates that a shared cap stops, only the first is."""
        reached = [caps for caps in self.ancestors if caps.shared_cap_reached()]
        answers = [caps.grant_last_word() for caps in reached]  # each must hear of it
        return all(answers)

    async def begin_turn(self) -> bool:
        """False if it had to wait for another delegate's turn, after which a cap may have been reached."""
        if any(caps.is_tight() for caps in self.ancestors):
            self.turn_ended.clear()
            await self.turn_ended.wait()
            return False
        for caps in self.ancestors:
            caps.note_turn_begun(self, self._saved.used())
        return True

    def end_turn(self) -> None:
        """Called once the ledger knows what the turn's calls cost, or earlier if they are slow."""
        for caps in self.ancestors:
            caps.note_turn_ended(self, self._saved.used)

    def absorb(self, run_id: str, head: Head) -> None:
        """Counts what a delegate that has ended used of its models as this run's own."""
        self._delegates.pop(run_id, None)
        self._saved.head["tokens"] += head["tokens"]
        self._saved.head["model_cost"] += head["model_cost"]
        self._has_let_conclude = False

    def for_delegate(self, agent: Agent) -> Agent:
        """The delegate's agent, with no more time than this run has left."""
        seconds = min((most for most in (agent.max_seconds, self.seconds_left()) if most is not None), default=None)
        return replace(agent, max_seconds=seconds, audit=agent.audit and self._agent.audit)

    # What a run's delegates, at any depth, ask of it.

    def add_delegate(self, run_id: str, delegate: "Caps") -> None:
        self._delegates[run_id] = delegate

    def heads(self) -> Iterator[Head]:
        """This run's head, and then those of the delegates whose use is not in it yet."""
        yield self._saved.head
        for delegate in self._delegates.values():
            yield from delegate.heads()

    def grant_last_word(self) -> bool:
        """True only for the first delegate that asks."""
        is_first, self._has_let_conclude = not self._has_let_conclude, True
        return is_first

    def note_turn_begun(self, delegate: "Caps", used: Used) -> None:
        self._turns[delegate] = used

    def note_turn_ended(self, delegate: "Caps", used: Callable[[], Used]) -> None:
        """`used` is called only if the delegate had a turn under way."""
        if before := self._turns.pop(delegate, None):
            now = used()
            for kind in self._shared():
                self._dearest[kind] = max(self._dearest.get(kind, 0), now[kind] - before[kind])
            self.turn_ended.set()

    def shared_cap_reached(self) -> Note | None:
        if not self._shared():
            return None
        used, agent = self.used(), self._agent
        return _note(Stop.MAX_COST, used["cost"], agent.max_cost, "in cost") or _note(
            Stop.MAX_TOKENS, used["tokens"], agent.max_tokens, "tokens"
        )

    def is_tight(self) -> bool:
        """Whether the turns under way may use up what is left. Until one has ended, any may."""
        return bool(self._turns) and any(
            kind not in self._dearest or self.used()[kind] + len(self._turns) * self._dearest[kind] >= most
            for kind, most in self._shared().items()
        )

    def _shared(self) -> dict[_Shared, float]:
        caps: dict[_Shared, float | None] = {"cost": self._agent.max_cost, "tokens": self._agent.max_tokens}
        return {kind: most for kind, most in caps.items() if most is not None}


def _note(reason: Stop, amount: float, most: float | None, what: str) -> Note | None:
    return wrap_up(reason, f"the cap of {most:g} {what} was reached") if most is not None and amount >= most else None
