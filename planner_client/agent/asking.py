"""Asking the model for a turn or a summary. A request that is refused is tried again with less; see `ladder`."""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple, Protocol

from ..core.codec import clean
from ..providers.endings import Ending, ending_of
from ..providers.formats import Reply
from ..providers.history import Message
from . import failures
from .aftermath import DISCARDED, TRIES
from .agent import Agent, Model
from .ladder import Fit, Ladder, Lessons, Rung, endings_before
from .prompt import Context, Prompt, without_files
from .request import Request
from .steps import Step, Summary
from .usage import Tokens, cost_of, most_tokens

_SUMMARISE = (
    "[Summarise the conversation so far for your own later use, since these turns will be removed. Keep every fact, "
    "id, decision and open request, and what each call did. Call no tools.]"
)
_PATIENT_TRIES = 2
"""A failure that may pass gets so many tries to do so, before the request is suspected."""
_LONGEST_PAUSE = 60


class Host(Protocol):
    """What asking needs of the run."""

    @property
    def memory(self) -> dict[str, Any]:
        """JSON that asking changes in place, and that is saved with the turn."""

    def gate(self, tokens: Tokens, *, is_first: bool) -> AbstractAsyncContextManager[None]:
        """Holds one request within the model's limits. The block replaces the estimate in `tokens` with the count.

        Before a turn's first request it may raise, to put the turn off. Before a later one it must wait.
        """

    def spend(self, tokens: int, cost: float) -> None:
        """Counts a request that was billed, also one that broke off or was cancelled."""

    def write(self, piece: str) -> None:
        """Sends the run's followers a piece of the turn's text."""

    async def take_back(self) -> None:
        """Has the followers drop the pieces that were written in this turn."""

    async def with_files(self, messages: list[Message], most: int) -> list[Message]:
        """The messages with their pictures and PDFs, within `most` characters."""


class Attempt(NamedTuple):
    """Which try at a turn this is."""

    failed: int = 0
    """The tries before it that raised."""
    is_last: bool = True
    """Nothing will try again if it raises."""


class Answer(NamedTuple):
    reply: Reply
    details: dict[str, Any]
    """Further fields of the `Thought` that is saved for it."""


class _Question(NamedTuple):
    prompt: Prompt
    left_out: list[str]


class Asker:
    def __init__(self, agent: Agent, host: Host) -> None:
        self._agent, self._host = agent, host
        self._source: str = getattr(agent.model, "_source", "")
        self._may_summarise = bool(agent.summarise)
        self._is_first = True
        self._has_written = False

    async def turn(self, steps: Sequence[Step], blank: Prompt, attempt: Attempt) -> Answer:
        """The model's next turn. `blank` is the prompt without its messages.

        If no request works, this gives the first one's failure: it raises its error, or returns its reply.
        """
        lessons, self._is_first = Lessons(self._host.memory, self._source, blank.turn), True
        if trial := lessons.trial():
            question = await self._question(steps, blank, trial)
            if _is_taken(said := await self._try(question.prompt)):
                lessons.trial_passed()
                return self._answer(question, said)
        first = await self._question(steps, blank, lessons.fit())
        failure = await self._try(first.prompt)
        if _is_taken(failure):
            lessons.trial_failed()
            return self._answer(first, failure)

        tried = [] if _may_pass(failure) and not attempt.failed and isinstance(failure, Exception) else [first.prompt]
        for rung in self._rungs(steps, first.prompt, failure, attempt):
            question = await self._question(steps, blank, lessons.fit().plus(*rung.cuts))
            if not tried:  # this is the only try, so the failure gets its chance to pass here
                await asyncio.sleep(min(_pause(failure), _LONGEST_PAUSE))
                if _is_taken(said := await self._try(first.prompt)):
                    return self._answer(first, said)
                tried.append(first.prompt)
            if any(self._are_alike(question.prompt, each) for each in tried):
                continue
            tried.append(question.prompt)
            if _is_taken(said := await self._try(question.prompt)):
                lessons.trial_failed()
                lessons.learn(rung.lesson, is_sure=not _is_in_doubt(failure))
                return self._answer(question, said)
            if isinstance(said, Reply) and ending_of(said.stop_reason) is Ending.REFUSED:
                return self._answer(question, said)  # the model has read it and declined, and is not coaxed
            if isinstance(said, Exception) and _may_pass(said) and not (attempt.is_last or _may_pass(failure)):
                raise said  # an outage has begun, and it is no reason to leave out more
        if isinstance(failure, Exception):
            raise failure
        return self._answer(first, failure)

    def wants_summary(self, steps: Sequence[Step]) -> bool:
        return self._may_summarise and self._to_summarise(steps) is not None

    async def summary(self, steps: Sequence[Step], blank: Prompt) -> Summary | None:
        """Of the old turns. If the model gives none, they are dropped as they otherwise are."""
        agent, self._is_first = self._agent, True
        if not (old := self._to_summarise(steps)):
            return None
        messages, until = old
        model = agent.summarise if callable(agent.summarise) else agent.model
        if model is not agent.model:
            messages = [replace(message, _format=None, _native=None) for message in messages]
        messages = [*messages, Message("user", _SUMMARISE, _is_note=True)]
        prompt = replace(blank, messages=messages, must_answer=True, _without=self._fit().fields)
        try:
            reply = await self._try(prompt, model)
        except asyncio.CancelledError:  # the time ran out
            self._may_summarise = False
            raise
        if isinstance(reply, Reply) and reply.text.strip() and ending_of(reply.stop_reason) is Ending.WHOLE:
            return Summary(kind="summary", text=clean(reply.text, agent.context_chars // 4), until=until)
        self._may_summarise = False
        return None

    def _fit(self) -> Fit:
        return Lessons(self._host.memory, self._source, 0).fit()

    def _to_summarise(self, steps: Sequence[Step]) -> tuple[list[Message], int] | None:
        return Context(steps, self._agent.context_chars, self._source, self._fit()).to_summarise()

    def _rungs(self, steps: Sequence[Step], prompt: Prompt, failure: Reply | Exception, attempt: Attempt) -> list[Rung]:
        """None while the failure may yet pass by itself."""
        ladder = Ladder(steps, prompt.messages, self._unasked(prompt))
        if isinstance(failure, Reply):
            ending = ending_of(failure.stop_reason)
            if ending is Ending.REFUSED:
                return ladder.after_refusal()
            # The loop saves such a turn, and asks again `TRIES` times in all.
            alike = len(list(takewhile(lambda each: each is ending, endings_before(steps))))
            is_too_long = _is_too_long(failure)
            return ladder.whole(is_too_long=is_too_long) if alike == (0 if is_too_long else TRIES - 1) else []
        if failures.is_spent(failure):
            return []
        if failures.will_pass(failure) and not attempt.is_last:
            is_explained = failures.status_of(failure) == 429 or failures.asked_pause(failure)
            if is_explained or attempt.failed != _PATIENT_TRIES:
                return []
        return ladder.short() if failures.blames_access(failure) else ladder.whole(is_too_long=_is_too_long(failure))

    async def _question(self, steps: Sequence[Step], blank: Prompt, fit: Fit) -> _Question:
        context = Context(steps, self._agent.context_chars, self._source, fit)
        messages, left_out = context.messages(), context.left_out()
        if self._agent.files:
            messages, names = without_files(await self._host.with_files(messages, context.most), fit.files)
            left_out += [f"the file {name}" for name in names]
        left_out += [f"the field {name}" for name in dict.fromkeys(fit.fields)]
        return _Question(replace(blank, messages=messages, _without=fit.fields), left_out)

    def _unasked(self, prompt: Prompt) -> list[str]:
        """The fields that a ready model would add to this request of its own accord."""
        unasked = getattr(self._agent.model, "_unasked", None)
        return list(unasked(prompt)) if unasked else []

    def _are_alike(self, one: Prompt, other: Prompt) -> bool:
        first, second = ([(each, bool(each._native)) for each in prompt.messages] for prompt in (one, other))
        return first == second and self._unasked(one) == self._unasked(other)

    async def _try(self, prompt: Prompt, summariser: Model | None = None) -> Reply | Exception:
        """One request. It returns the provider's error, and raises any other."""
        agent, host, model = self._agent, self._host, summariser or self._agent.model
        if self._has_written:
            self._has_written = False
            await host.take_back()
        request = Request(model, prompt, (lambda piece: None) if summariser else self._write)
        tokens = most_tokens(model, prompt) if agent.limits else Tokens(0, 0)
        is_first, self._is_first = self._is_first, False
        try:
            async with host.gate(tokens, is_first=is_first):
                try:
                    return await request.send()
                finally:
                    billed = request.billed()
                    tokens.input, tokens.output = billed.input_tokens, billed.output_tokens
                    host.spend(tokens.input + tokens.output, cost_of(billed, agent.price))
        except Exception as error:
            if error is request.error and failures.is_of_the_provider(error):
                return error
            raise

    def _write(self, piece: str) -> None:
        self._has_written = True
        self._host.write(piece)

    def _answer(self, question: _Question, reply: Reply | Exception) -> Answer:
        assert isinstance(reply, Reply)
        self._has_written = False
        details: dict[str, Any] = {"source": self._source}
        if reply._format == "anthropic":
            details["seal"] = question.prompt._seal()
        left_out, memory = clean("; ".join(question.left_out), 2000), self._host.memory
        if left_out != memory.get("left_out", ""):
            details["left_out"] = memory["left_out"] = left_out
        return Answer(reply, details)


def _is_taken(said: Reply | Exception) -> bool:
    return isinstance(said, Reply) and ending_of(said.stop_reason) not in (*DISCARDED, Ending.REFUSED)


def _is_too_long(failure: Reply | Exception) -> bool:
    if isinstance(failure, Exception):
        return failures.is_too_long(failure)
    return ending_of(failure.stop_reason) is Ending.OVERFLOWED or failures.is_too_long(failure.stop_reason or "")


def _may_pass(failure: Reply | Exception) -> bool:
    return isinstance(failure, Exception) and failures.will_pass(failure)


def _is_in_doubt(failure: Reply | Exception) -> bool:
    """Whether a smaller request may have worked only because it came later."""
    if isinstance(failure, Exception):
        return not failures.blames_request(failure)
    return ending_of(failure.stop_reason) is Ending.FAILED and not _is_too_long(failure)


def _pause(failure: Reply | Exception) -> float:
    return (isinstance(failure, Exception) and failures.asked_pause(failure)) or 0
