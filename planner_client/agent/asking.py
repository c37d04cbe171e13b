"""Asking the model for a turn or a summary. A request that is refused is tried again with less; see `ladder`."""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from ..core.codec import clean
from ..providers.endings import Ending, ending_of
from ..providers.formats import Native, Reply, native_of
from ..providers.history import Message, native_in
from . import failures
from .aftermath import DISCARDED, TRIES
from .agent import Agent, Model
from .ladder import Fit, Ladder, Lessons, Rung
from .prompt import ContextWindow, Prompt, seal_of, with_hints, without_files
from .request import Request
from .spans import model_span
from .steps import Step, Summary
from .traits import traits_of
from .usage import TokenCounts, cost_of, most_tokens

_SUMMARISE = (
    "[Summarise the conversation so far for your own later use, since these turns will be removed. Keep every fact, "
    "id, decision and open request, and what each call did. Call no tools.]"
)
_PATIENT_TRIES = 2
"""A failure that may pass gets so many tries to do so, before the request is suspected."""
_LONGEST_PAUSE = 60


class AskingHost(Protocol):
    """What asking needs of the run."""

    @property
    def memory(self) -> dict[str, Any]:
        """JSON that asking changes in place, and that is saved with the turn."""

    def gate(self, tokens: TokenCounts, *, is_first: bool) -> AbstractAsyncContextManager[None]:
        """Holds one request within the model's limits. The block replaces the estimate in `tokens` with the count.

        Before a turn's first request it may raise, to put the turn off. Before a later one it must wait.
        """

    def spend(self, tokens: int, cost: float) -> None:
        """Counts a request that was billed, also one that broke off or was cancelled."""

    def write(self, piece: str) -> None:
        """Sends the run's followers a piece of the turn's text."""

    def take_back(self) -> None:
        """Has the followers drop the pieces that were written in this turn."""

    async def with_files(self, messages: list[Message], most: int) -> list[Message]:
        """The messages with their pictures and PDFs, within `most` characters."""


class TurnTry(NamedTuple):
    """Which try at a turn this is."""

    failed: int = 0
    """The tries before it that raised."""
    is_last: bool = True
    """Nothing will try again if it raises."""


class ModelTurn(NamedTuple):
    """The model's reply for one turn."""

    reply: Reply
    details: dict[str, Any]
    """Further fields of the `Thought` that is saved for it."""


class _Question(NamedTuple):
    prompt: Prompt
    left_out: list[str]


class _Refusal:
    """A request that gave no turn: the provider raised an error, or its reply ended in a way that is of no use."""

    def __init__(self, cause: Exception | Reply) -> None:
        self.cause = cause
        self.ending = ending_of(cause.stop_reason) if isinstance(cause, Reply) else None
        if isinstance(cause, Reply):
            self.is_too_long = self.ending is Ending.OVERFLOWED or failures.is_too_long(cause.stop_reason or "")
            self.may_pass, self.pause = False, 0.0
            self.blames_request = self.is_too_long or self.ending is Ending.REFUSED
        else:
            self.is_too_long, self.blames_request = failures.is_too_long(cause), failures.blames_request(cause)
            self.may_pass, self.pause = failures.will_pass(cause), failures.asked_pause(cause) or 0.0

    def passed_on(self) -> Reply:
        if isinstance(self.cause, Exception):
            raise self.cause
        return self.cause


class ModelAsker:
    """Gets turns and summaries from an agent's model, with smaller requests where one is refused."""

    def __init__(self, agent: Agent, host: AskingHost) -> None:
        self._agent, self._host = agent, host
        self._model = _as_callable(agent.model)
        self._source = traits_of(self._model).source
        self._may_summarise = bool(agent.summarise)
        self._is_first = True
        """Whether the next request may put its turn off. Not after a failed summary, which would be asked for again."""
        self._has_written = False
        self._empty: list[Ending] = []
        """How the turns ended that have just given nothing. The loop saves those, and asks `TRIES` times in all."""

    async def turn(self, steps: Sequence[Step], blank: Prompt, attempt: TurnTry) -> ModelTurn:
        """The model's next turn. `blank` is the prompt without its messages.

        If no request works, this gives the first one's failure: it raises its error, or returns its reply.
        """
        try:
            return await self._turn(steps, blank, attempt)
        finally:
            self._is_first = True

    async def _turn(self, steps: Sequence[Step], blank: Prompt, attempt: TurnTry) -> ModelTurn:
        lessons, self._empty = Lessons(self._host.memory, self._source, blank.turn), _empty_turns(steps)
        if trial := lessons.trial():
            question = await self._question(steps, blank, trial)
            if isinstance(reply := await self._try(question.prompt), Reply):
                lessons.trial_passed()
                return self._answer(question, reply)
        question = await self._question(steps, blank, lessons.fit())
        said = await self._try(question.prompt)
        if isinstance(said, _Refusal) and said.may_pass and attempt == TurnTry(0, is_last=True):
            said = await self._try_again(steps, question.prompt, said)
        if isinstance(said, _Refusal):
            return await self._descend(steps, question, said, lessons, attempt)
        lessons.trial_failed()
        return self._answer(question, said)

    async def _try_again(self, steps: Sequence[Step], prompt: Prompt, refusal: _Refusal) -> Reply | _Refusal:
        """On a turn's only try, a failure gets its chance to pass here, before anything is left out for it."""
        if not self._rungs(steps, prompt, refusal, TurnTry()):
            return refusal
        await asyncio.sleep(min(refusal.pause, _LONGEST_PAUSE))
        return await self._try(prompt)

    async def _descend(
        self, steps: Sequence[Step], first: _Question, refusal: _Refusal, lessons: Lessons, attempt: TurnTry
    ) -> ModelTurn:
        """Tries the ladder's rungs in place of the request that was refused, and remembers the one that works."""
        tried = [self._outline(first.prompt)]
        for rung in self._rungs(steps, first.prompt, refusal, attempt):
            question = await self._question(steps, first.prompt, lessons.fit().plus(*rung.cuts))
            if (outline := self._outline(question.prompt)) in tried:
                continue
            tried.append(outline)
            if isinstance(said := await self._try(question.prompt), Reply):
                lessons.trial_failed()
                lessons.learn(rung.lesson, is_sure=refusal.blames_request)
                return self._answer(question, said)
            is_declined = said.ending is Ending.REFUSED and refusal.ending is not Ending.REFUSED
            is_outage = said.may_pass and not (refusal.may_pass or attempt.is_last)
            if is_declined or is_outage:  # neither is a reason to leave out more
                return self._answer(question, said.passed_on())
        return self._answer(first, refusal.passed_on())

    def wants_summary(self, steps: Sequence[Step]) -> bool:
        return self._may_summarise and self._to_summarise(steps) is not None

    async def summary(self, steps: Sequence[Step], blank: Prompt) -> Summary | None:
        """Of the old turns. If the model gives none, they are dropped as they otherwise are."""
        agent = self._agent
        if not (old := self._to_summarise(steps)):
            return None
        messages, until = old
        model = self._model
        if not isinstance(agent.summarise, bool) and agent.summarise is not agent.model:
            model = _as_callable(agent.summarise)
            messages = [replace(message, _native=Native()) for message in messages]
        messages = [*messages, Message("user", _SUMMARISE, _is_note=True)]
        prompt = with_hints(replace(blank, messages=messages, must_answer=True), without=self._fit().fields)
        try:
            reply = await self._try(prompt, model)
        except asyncio.CancelledError:  # the time ran out
            self._may_summarise = False
            raise
        if isinstance(reply, Reply) and reply.text.strip() and ending_of(reply.stop_reason) is Ending.WHOLE:
            self._is_first = True
            return Summary(kind="summary", text=clean(reply.text, agent.context_chars // 4), until=until)
        self._may_summarise = False
        return None

    def _fit(self) -> Fit:
        return Lessons(self._host.memory, self._source, 0).fit()

    def _to_summarise(self, steps: Sequence[Step]) -> tuple[list[Message], int] | None:
        return ContextWindow(steps, self._agent.context_chars, self._source, self._fit()).to_summarise()

    def _rungs(self, steps: Sequence[Step], prompt: Prompt, refusal: _Refusal, attempt: TurnTry) -> list[Rung]:
        """The smaller requests to try after this refusal. There are none while it may yet pass by itself."""
        ladder, error = Ladder(steps, prompt.messages, self._unasked(prompt)), refusal.cause
        if refusal.ending is Ending.REFUSED:
            return ladder.after_refusal()
        if isinstance(error, Reply):
            if refusal.ending not in DISCARDED:  # each empty reply is billed, so few more are asked for
                return ladder.short()
            is_time = refusal.ending not in self._empty if refusal.is_too_long else len(self._empty) == TRIES - 1
            return ladder.whole(is_too_long=refusal.is_too_long) if is_time else []
        is_throttled = refusal.may_pass and bool(refusal.pause or failures.status_of(error) == 429)
        is_early = refusal.may_pass and not attempt.is_last and (is_throttled or attempt.failed != _PATIENT_TRIES)
        if is_early or failures.is_spent(error):
            return []
        if is_throttled or failures.blames_access(error):
            return ladder.short()
        return ladder.whole(is_too_long=refusal.is_too_long)

    async def _question(self, steps: Sequence[Step], blank: Prompt, fit: Fit) -> _Question:
        context = ContextWindow(steps, self._agent.context_chars, self._source, fit)
        messages, left_out = context.messages(), context.left_out()
        if self._agent.files:
            messages, names = without_files(await self._host.with_files(messages, context.most), fit.files)
            left_out += [f"the file {name}" for name in names]
        left_out += [f"the field {name}" for name in dict.fromkeys(fit.fields)]
        return _Question(with_hints(replace(blank, messages=messages), without=fit.fields), left_out)

    def _unasked(self, prompt: Prompt) -> list[str]:
        """The fields that a ready model would add to this request of its own accord."""
        unasked = traits_of(self._model).unasked
        return list(unasked(prompt)) if unasked else []

    def _outline(self, prompt: Prompt) -> object:
        """Equal for two prompts that make the same request."""
        return [(message, bool(native_in(message).messages)) for message in prompt.messages], self._unasked(prompt)

    async def _try(self, prompt: Prompt, summariser: Model | None = None) -> Reply | _Refusal:
        """One request. It raises only an error that is not the provider's."""
        agent, host, model = self._agent, self._host, summariser or self._model
        if self._has_written:
            self._has_written = False
            host.take_back()
        request = Request(model, prompt, (lambda piece: None) if summariser else self._write)
        tokens = most_tokens(model, prompt) if agent.limits else TokenCounts(0, 0)
        is_first, self._is_first = self._is_first, False
        try:
            async with host.gate(tokens, is_first=is_first):
                with model_span(model, request.billed):
                    try:
                        reply = await request.send()
                    finally:
                        billed = request.billed()
                        tokens.input, tokens.output = billed.input_tokens, billed.output_tokens
                        host.spend(tokens.input + tokens.output, cost_of(billed, agent.price or (0, 0)))
        except Exception as error:
            if error is request.error and failures.is_of_the_provider(error):
                return _Refusal(error)
            raise
        ending = ending_of(reply.stop_reason)
        is_empty = ending in (Ending.WHOLE, Ending.CUT) and not (reply.text.strip() or reply.calls)
        is_refused = ending in (*DISCARDED, Ending.REFUSED) or (is_empty and len(self._empty) == TRIES - 1)
        return _Refusal(reply) if is_refused else reply

    def _write(self, piece: str) -> None:
        self._has_written = True
        self._host.write(piece)

    def _answer(self, question: _Question, reply: Reply) -> ModelTurn:
        self._has_written = False
        details: dict[str, Any] = {"source": self._source}
        if native_of(reply).format == "anthropic":
            details["seal"] = seal_of(question.prompt)
        left_out, memory = clean("; ".join(question.left_out), 2000), self._host.memory
        if left_out != memory.get("left_out", ""):
            details["left_out"] = memory["left_out"] = left_out
        return ModelTurn(reply, details)


def _as_callable(model: object) -> Model:
    if callable(model):
        return model
    from .pydantic_ai_model import PydanticAIModel  # the framework is an extra

    return PydanticAIModel(model)


def _empty_turns(steps: Sequence[Step]) -> list[Ending]:
    endings: list[Ending] = []
    for step in reversed(steps):
        if step["kind"] in ("user", "outcome"):
            break
        if step["kind"] == "thought":
            ending = ending_of(step.get("stop_reason"))
            if step["text"].strip() or step["calls"] or ending is Ending.PAUSED:
                break
            endings.append(ending)
    return endings
