"""What a run's driver does next. It follows from the saved steps and the news alone, so every driver decides alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from .steps import (
    CallOutcome,
    InboxMessage,
    Sender,
    Step,
    Stop,
    Stopped,
    last_step,
    open_thought,
    sender_of,
    without_secrets,
)
from .waiting import MOVING, Waits, unsettled_calls


class Move(Enum):
    THINK = auto()
    """Ask the model for a turn."""
    ACT = auto()
    """Carry out the calls of the latest thought."""
    READ = auto()
    """Add the next message to the transcript."""
    ANSWER = auto()
    """Add the next message as the answer to the run's question."""
    LOOK = auto()
    """Find out how the unsettled calls stand."""
    HEAR = auto()
    """Add the outcomes of those that have ended."""
    SEE_OUT = auto()
    """Wait for the calls that a person has approved since the run stopped."""
    WRAP_UP = auto()
    """Tell the model that a cap was reached."""
    BLOCK = auto()
    """Stop without asking the model, since the tenant's budget is used up."""
    CONCLUDE = auto()
    """Ask the model for its last word, and stop."""
    RESTATE = auto()
    """Stop again, for other calls than before."""
    INTERRUPT = auto()
    """End the turn, and leave the messages that came before the interrupt unanswered."""
    SAVE = auto()
    """Store the steps that were added, before anything is done on the strength of them."""
    REST = auto()
    """Let go of a run that has stopped."""
    STEP_ASIDE = auto()
    """Let go of a run whose turn waits for a slow call or for the model's limits."""
    LEAVE = auto()
    """Hand the run over to another process or agent."""
    CANCEL = auto()
    """Stop for good, and let go."""


_ON_SAVED_STEPS = (Move.THINK, Move.ACT, Move.LOOK, Move.SEE_OUT, Move.WRAP_UP, Move.BLOCK, Move.CONCLUDE)


@dataclass
class Look:
    """How a run's calls stand."""

    waits: Waits = field(default_factory=Waits)
    ended: list[CallOutcome] = field(default_factory=list)
    """The outcomes of unsettled calls, which are not in the transcript yet."""


@dataclass(frozen=True, kw_only=True)
class News:
    """What a driver knows beside the steps."""

    sender: Sender
    """Whose message the run is answering."""
    unread: Sequence[InboxMessage] = ()
    look: Look | None = None
    """None if there has been none since the calls last changed."""
    is_cancelled: bool = False
    is_interrupted: bool = False
    must_leave: bool = False
    must_save: bool = False
    must_redo: bool = False
    """An earlier driver lost the turn that it was writing."""
    is_capped: bool = False
    is_over_budget: bool = False


def next_move(steps: Sequence[Step], news: News) -> Move:
    if news.is_cancelled:
        return Move.CANCEL
    if news.is_interrupted:
        return Move.INTERRUPT
    if news.must_leave:
        return Move.LEAVE
    if news.look and news.look.waits.is_busy:
        return Move.STEP_ASIDE
    move = _within_turn(steps, news) if open_thought(steps) else _between_turns(steps, news)
    return Move.SAVE if news.must_save and move in _ON_SAVED_STEPS else move


def _within_turn(steps: Sequence[Step], news: News) -> Move:
    last = steps[-1]
    if last["kind"] != "stop":
        return Move.ACT
    if not news.unread:
        return Move.REST if news.look else Move.ACT
    is_answer = last["reason"] == Stop.NEEDS_INPUT and is_from(news.sender, sender_of(news.unread[0]))
    return Move.ANSWER if is_answer else Move.ACT


def _between_turns(steps: Sequence[Step], news: News) -> Move:
    last = last_step(steps)
    if last and last["kind"] == "note" and "ends" in last:
        return Move.CONCLUDE
    if news.look is None and unsettled_calls(steps):
        return Move.LOOK
    if outcomes_to_hear(steps, news):
        return Move.HEAR
    if news.unread and _may_come_in(steps, news, sender_of(news.unread[0])):
        return Move.READ
    if last is None:
        return Move.REST
    if last["kind"] != "stop":
        return Move.BLOCK if news.is_over_budget else Move.WRAP_UP if news.is_capped else Move.THINK
    waits = news.look.waits if news.look else Waits()
    if calls_to_see_out(steps, last, waits):
        return Move.SEE_OUT
    stop = without_secrets(last)
    return Move.REST if waits.stopping(stop) == stop else Move.RESTATE


def is_from(sender: Sender, other: Sender) -> bool:
    """Whether one turn may answer both. Without users, metadata tells senders apart, if the other has any."""
    return sender["user"] == other["user"] and (bool(sender["user"]) or other["metadata"] in ({}, sender["metadata"]))


def _may_come_in(steps: Sequence[Step], news: News, sender: Sender) -> bool:
    """Another sender waits until the run has answered the one before, or cannot get further with that."""
    last = last_step(steps)
    if last is None or last["kind"] == "stop" or last.get("makes_way"):
        return True
    return not news.must_redo and is_from(news.sender, sender)


def outcomes_to_hear(steps: Sequence[Step], news: News) -> list[CallOutcome]:
    """Those of interrupted calls, which need no answer; or else those of one sender's calls."""
    ended = news.look.ended if news.look else []
    if unwanted := [seen for seen in ended if seen.get("interrupted")]:
        return unwanted
    senders = [seen.get("sender", news.sender) for seen in ended]
    first = next((sender for sender in senders if _may_come_in(steps, news, sender)), None)
    return [seen for seen, sender in zip(ended, senders, strict=True) if first and is_from(first, sender)]


def calls_to_see_out(steps: Sequence[Step], stop: Stopped, waits: Waits) -> list[CallOutcome]:
    approved = {action_id for action_id in stop.get("decisions", ()) if waits.pending.get(action_id) == MOVING}
    return [seen for seen in unsettled_calls(steps) if seen["action_id"] in approved] if approved else []
