"""Asking the model for a turn or a summary, and passing its text on as it comes."""

import asyncio
import threading
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

from ..core.codec import clean
from ..judging.catalog import ToolSpec
from ..providers.endings import Ending, ending_of
from ..providers.formats import NoTurn, Reply, ToolCall, arguments_text, kept_native, sendable
from ..providers.history import Message
from ..providers.names import Names
from ..turns.message_files import with_files
from ..turns.search import within
from ..turns.turn import BUILT_IN
from .aftermath import DISCARDED, FINAL
from .agent import CANCEL_CALL, Agent, Model, invoke
from .limits import Tokens, within_limits
from .prompt import Context, Prompt
from .steps import Summary, Thought
from .trace import secrets_in
from .transcript import Transcript
from .usage import CHARS_PER_TOKEN, cost_of, most_tokens

_SUMMARISE = (
    "[Summarise the conversation so far for your own later use, since these turns will be removed. Keep every fact, "
    "id, decision and open request, and what each call did. Call no tools.]"
)


class Thinker:
    """Asks a run's model, and adds what that used to the head of its transcript."""

    def __init__(self, saved: Transcript, agent: Agent) -> None:
        self._saved, self._agent, self._source = saved, agent, getattr(agent.model, "_source", "")
        self._may_summarise = bool(agent.summarise)

    def can_cancel(self) -> bool:
        """In a chat from the start, since a change of tools would void the provider's cache."""
        observed = (seen for step in self._saved.steps if step["kind"] == "observation" for seen in step["seen"])
        return bool(self._saved.view["chat"]) or any(seen.get("aside") for seen in observed)

    def own_tools(self) -> list[ToolSpec]:
        return self._agent._own_tools + [CANCEL_CALL] * self.can_cancel()

    async def think(self, seconds: float | None, *, must_answer: bool) -> Thought | None:
        """None if the time ran out."""
        saved, agent, turn = self._saved, self._agent, self._saved.head["turns"] + 1
        context = Context(saved.steps, agent.context_chars, self._source)
        messages = context.messages()
        if agent.files:
            messages = await with_files(saved.run, messages, context.most, is_tight=context.has_overflowed)
        prompt, known = await self._prompt(messages, must_answer)
        with _Pen(saved) as pen:
            reply = await self._ask(agent.model, replace(prompt, write=pen.write), seconds)
        if reply is None:
            return None

        ending = ending_of(reply.stop_reason)
        made = _as_saved(reply.calls, turn, label=reply._native is None)
        calls = [] if must_answer or ending in (*DISCARDED, *FINAL) else made
        text = "" if ending in DISCARDED else sendable(reply.text)
        has_work = calls or text.strip() or ending is Ending.PAUSED
        thought = Thought(
            kind="thought",
            turn=turn,
            text=text,
            calls=[asdict(call) for call in calls],
            secrets=secrets_in(made, known),
            format=reply._format,
            native=kept_native(reply) if len(calls) == len(made) and has_work and ending not in FINAL else None,
            stop_reason=reply.stop_reason and sendable(reply.stop_reason),
            source=self._source,
        )
        if reply._format == "anthropic":
            thought["seal"] = prompt._seal()
        if ending is Ending.OVERFLOWED:
            thought["room"] = sum(message._size for message in messages) // 2
        await saved.told()
        saved.head["turns"] = turn
        return thought

    async def summary(self, seconds: float | None) -> Summary | None:
        """Of the old turns, if it is time for one. If the model gives none, they are dropped as they otherwise are."""
        agent = self._agent
        old = self._may_summarise and Context(self._saved.steps, agent.context_chars, self._source).to_summarise()
        if not old:
            return None
        messages, until = old
        model = agent.summarise if callable(agent.summarise) else agent.model
        if model is not agent.model:
            messages = [replace(message, _format=None, _native=None) for message in messages]
        prompt, _ = await self._prompt([*messages, Message("user", _SUMMARISE, _is_note=True)], True)
        reply = await self._ask(model, prompt, seconds)
        if reply and reply.text.strip() and ending_of(reply.stop_reason) is Ending.WHOLE:
            return Summary(kind="summary", text=clean(reply.text, agent.context_chars // 4), until=until)
        self._may_summarise = False
        return None

    async def _prompt(self, messages: list[Message], must_answer: bool) -> tuple[Prompt, dict[str, ToolSpec]]:
        """With the whole catalog, by the names that the model is shown."""
        saved, agent, own = self._saved, self._agent, self.own_tools()
        allowed = await saved.run.catalog()
        catalog = await saved.run.connection.submitter.catalog()
        names = Names(catalog.tools, [*BUILT_IN, *(tool.name for tool in own)])
        tools = within([replace(tool, name=names.shown(tool.name)) for tool in allowed], own, agent.max_tools)
        turn, is_chat = saved.head["turns"] + 1, saved.view["chat"]
        prompt = Prompt(agent._instructions, messages, tools, saved.run.id, turn, must_answer, _is_chat=is_chat)
        return prompt, {names.shown(tool.name): tool for tool in (*own, *catalog.tools.values())}

    async def _ask(self, model: Model, prompt: Prompt, seconds: float | None) -> Reply | None:
        saved, agent = self._saved, self._agent
        tokens = most_tokens(model, prompt) if agent.limits else Tokens(0, 0)
        try:
            async with asyncio.timeout(seconds) as limit, within_limits(saved, agent.limits, tokens):
                said = await _said_by(model, prompt)
                reply = _read(said)
                tokens.input, tokens.output = reply.input_tokens, reply.output_tokens
                if not (tokens.input or tokens.output):
                    asked = len(prompt.instructions) + sum(message._size for message in prompt.messages)
                    wrote = len(reply.text) + sum(len(arguments_text(call)) for call in reply.calls)
                    tokens.input, tokens.output = asked // CHARS_PER_TOKEN, wrote // CHARS_PER_TOKEN
        except TimeoutError:
            if limit.expired():
                return None
            raise
        saved.head["tokens"] += tokens.input + tokens.output
        saved.head["model_cost"] += cost_of(said, tokens, agent.price) if reply.cost is None else reply.cost
        return reply


class _Pen:
    """Takes a turn's text from any thread, but not from one that goes on writing after the turn."""

    def __init__(self, saved: Transcript) -> None:
        self._saved, self._loop, self._thread = saved, asyncio.get_running_loop(), threading.get_ident()
        self._is_open = True

    def __enter__(self) -> "_Pen":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._is_open = False

    def write(self, piece: str) -> None:
        if not (piece and self._is_open):
            return
        if threading.get_ident() == self._thread:
            self._saved.tell(sendable(piece))
        else:
            self._loop.call_soon_threadsafe(self.write, piece)


async def _said_by(model: Model, prompt: Prompt) -> Any:
    said = await invoke(model, prompt)
    if not isinstance(said, AsyncIterator | Iterator):
        return said
    pieces: list[str] = []
    last = None

    def take(item: Any) -> None:
        nonlocal last
        if isinstance(item, str):
            pieces.append(item)
            prompt.write(item)
        else:
            last = item

    if isinstance(said, AsyncIterator):
        async for item in said:
            take(item)
    else:
        await invoke(list, map(take, said))
    last = Reply() if last is None else last
    return replace(last, text="".join(pieces)) if isinstance(last, Reply) and not last.text else last


def _read(said: Any) -> Reply:
    try:
        return Reply(said) if isinstance(said, str) else Reply._read(said)
    except NoTurn as error:
        return Reply(stop_reason=f"error: {error}")


def _as_saved(calls: Sequence[ToolCall], turn: int, *, label: bool) -> list[ToolCall]:
    """With `label`, a call that has no id gets one, since any provider may be sent the transcript later."""
    return [
        replace(
            call,
            name=sendable(call.name),
            arguments=arguments_text(call),
            id=sendable(call.id) or (f"call_{turn}_{position}" if label else ""),
        )
        for position, call in enumerate(calls, 1)
    ]
