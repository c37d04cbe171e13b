"""Getting a run's next thought or summary: what `asking` needs of the run, and the step that is made of its answer."""

import asyncio
from collections.abc import Awaitable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import asdict, replace
from itertools import chain
from typing import Any, TypeVar, cast

from ..core.codec import valid_text
from ..judging.catalog import Catalog, ToolSpec
from ..providers.endings import Ending, ending_of
from ..providers.formats import ToolCall, arguments_text, kept_native, native_of
from ..providers.history import Message
from ..providers.names import Names
from ..turns.message_files import with_files
from ..turns.search import unwrapped, within
from ..turns.turn import BUILT_IN
from .aftermath import DISCARDED, FINAL
from .agent import CANCEL_CALL, Agent, full_instructions, own_tools
from .asking import ModelAsker, TurnTry
from .limits import within_limits
from .prompt import ContextWindow, Hints, Prompt
from .spreading import spread
from .steps import Summary, Thought
from .trace import secrets_in
from .transcript import Transcript
from .usage import TokenCounts
from .waiting import unsettled_calls

T = TypeVar("T")

_BUDGETS_LOADED, _TURNS_BETWEEN_CUTS = 3, 16
_NO_SUMMARY = "I have no notes on them."


class Thinker:
    """Asks a run's model, and adds what that used to the head of its transcript."""

    def __init__(self, saved: Transcript, agent: Agent, *, may_queue: bool) -> None:
        """With `may_queue`, a turn for which the model's limits have no room raises `MustQueue`."""
        self._saved, self._agent, self._asker = saved, agent, ModelAsker(agent, _Host(saved, agent, may_queue))

    def can_cancel(self) -> bool:
        """Whether the model is offered `cancel_call`. A chat always is, since new tools void the provider's cache."""
        steps = self._saved.steps
        observed = (seen for step in steps if step["kind"] == "observation" for seen in step["seen"])
        return self._saved.view["chat"] or any(seen.get("aside") for seen in chain(observed, unsettled_calls(steps)))

    def own_tools(self) -> list[ToolSpec]:
        return own_tools(self._agent) + [CANCEL_CALL] * self.can_cancel()

    async def names(self) -> Names:
        _, catalog = await self._saved.offered()
        return self._names(catalog)

    def _names(self, catalog: Catalog) -> Names:
        return Names(catalog.tools, [*BUILT_IN, *(tool.name for tool in self.own_tools())])

    async def think(self, seconds: float | None, attempt: TurnTry, *, must_answer: bool) -> Thought | None:
        """Asks the model for its next turn, and makes a step of that. None if the time ran out."""
        saved = self._saved
        tokens, cost = saved.head["tokens"], saved.head["model_cost"]
        blank, known = await self._blank(must_answer)
        if (answer := await _within(seconds, self._asker.turn(saved.steps, blank, attempt))) is None:
            return None

        reply, turn = answer.reply, blank.turn
        ending = ending_of(reply.stop_reason)
        made = _as_saved(reply.calls, turn, label=native_of(reply).messages is None)
        calls = [] if must_answer or ending in (*DISCARDED, *FINAL) else made
        text = "" if ending in DISCARDED else valid_text(reply.text)
        called = {unwrapped(call).name for call in calls}
        has_work = calls or text.strip() or ending is Ending.PAUSED
        thought = Thought(
            kind="thought",
            turn=turn,
            text=text,
            calls=[asdict(call) for call in calls],
            secrets=secrets_in(made, known),
            format=native_of(reply).format,
            native=kept_native(reply) if len(calls) == len(made) and has_work and ending not in FINAL else None,
            stop_reason=reply.stop_reason and valid_text(reply.stop_reason),
            tokens=saved.head["tokens"] - tokens,
            cost=round(saved.head["model_cost"] - cost, 9),
        )
        if handed := {each.name: each.planner for each in self._agent.delegates if each.name in called}:
            thought["delegates"] = handed
        if new_secrets := set(thought["secrets"]) - saved.tracer.mask.secrets:
            await spread(saved, new_secrets)  # before the thought is saved, or a crash could leave them untold
        return cast(Thought, {**thought, **answer.details})

    async def summary(self, seconds: float | None) -> Summary | None:
        """Of the old turns, if it is time for one."""
        if not self._asker.wants_summary(self._saved.steps):
            return self._cut()
        blank, _ = await self._blank(True)
        return await _within(seconds, self._asker.summary(self._saved.steps, blank))

    def _cut(self) -> Summary | None:
        """Stands for turns that prompts have long since dropped, so that drivers need not load them."""
        steps, room = self._saved.steps, _BUDGETS_LOADED * self._agent.context_chars
        if (self._saved.head["turns"] + 1) % _TURNS_BETWEEN_CUTS or not (
            old := ContextWindow(steps, room).to_summarise()
        ):
            return None
        text = next((step["text"] for step in reversed(steps) if step["kind"] == "summary"), _NO_SUMMARY)
        return Summary(kind="summary", text=text, until=old[1], is_cut=True)

    async def _blank(self, must_answer: bool) -> tuple[Prompt, dict[str, ToolSpec]]:
        """The prompt without its messages, and the whole catalog by the names that the model is shown."""
        saved, agent, own = self._saved, self._agent, self.own_tools()
        allowed, catalog = await saved.offered()
        names = self._names(catalog)
        shown = [replace(tool, name=names.shown(tool.name)) if tool.name in names.changed else tool for tool in allowed]
        tools = within(shown, own, agent.max_tools)
        turn, is_chat = saved.head["turns"] + 1, saved.view["chat"]
        prompt = Prompt(full_instructions(agent), [], tools, saved.run.id, turn, must_answer, _hints=Hints(is_chat))
        return prompt, {names.shown(tool.name): tool for tool in (*own, *catalog.tools.values())}


class _Host:
    """The run, as `asking.AskingHost` describes it."""

    def __init__(self, saved: Transcript, agent: Agent, may_queue: bool) -> None:
        self._saved, self._agent, self._may_queue = saved, agent, may_queue

    @property
    def memory(self) -> dict[str, Any]:
        memory: dict[str, Any] = self._saved.head.setdefault("asking", {})
        return memory

    def gate(self, tokens: TokenCounts, *, is_first: bool) -> AbstractAsyncContextManager[None]:
        self._saved.report_spending()
        return within_limits(self._saved, self._agent.limits, tokens, may_queue=self._may_queue and is_first)

    def spend(self, tokens: int, cost: float) -> None:
        self._saved.spend(tokens, cost)

    def write(self, piece: str) -> None:
        self._saved.tell(piece)

    def take_back(self) -> None:
        self._saved.take_back()

    async def with_files(self, messages: list[Message], most: int) -> list[Message]:
        return await with_files(self._saved.run, messages, most)


def said_so_far(text: str, turn: int) -> Thought:
    """The turn of a model that was interrupted."""
    return Thought(kind="thought", turn=turn, text=text, calls=[], secrets=[], format=None, native=None)


async def _within(seconds: float | None, asking: Awaitable[T]) -> T | None:
    try:
        async with asyncio.timeout(seconds) as limit:
            return await asking
    except TimeoutError:
        if limit.expired():
            return None
        raise


def _as_saved(calls: Sequence[ToolCall], turn: int, *, label: bool) -> list[ToolCall]:
    """With `label`, a call that has no id gets one, since any provider may be sent the transcript later."""
    return [
        replace(
            call,
            name=valid_text(call.name),
            arguments=arguments_text(call),
            id=valid_text(call.id) or (f"call_{turn}_{position}" if label else ""),
        )
        for position, call in enumerate(calls, 1)
    ]
