"""A run: one planner's work on one goal, with its own rights, budget and memory of outcomes."""

import sys
import time
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

from ._caller import Caller
from ._handle import Handle
from ._scope import RunOptions, RunScope
from .agent import chat
from .agent.agent import Agent
from .agent.driver import Driver
from .agent.events import RunEvent, follow
from .agent.interrupting import interrupt
from .agent.states import RunState, state_of
from .agent.trace import OnTrace, TraceLine, read_trace
from .core.calls import Call, check_label
from .core.codec import NotJSON, encode
from .core.errors import ConfigError
from .core.results import MILLIONTHS, Error, Result, Status
from .files.file_store import FileStore, Owner
from .judging.catalog import ToolSpec
from .providers.definitions import definitions
from .providers.formats import Format, check_format, read_turn
from .providers.wording import OUTPUT_CHARS, PAGER
from .turns.hearing import heard_in
from .turns.message_files import MessageContent, as_text
from .turns.search import MAX_TOOLS, check_max_tools, within
from .turns.turn import Execution, OnProgress, Turn, names_for, offered, response_of


@dataclass(frozen=True)
class Spent:
    """What a run and its sub-runs have used, in the units of `Budget`."""

    calls: int
    cost: float
    seconds: float


class Run(Caller):
    """A planner's work on one goal, from `Client.run` or `Run.child`. The pool keeps its rules, which only narrow."""

    def __init__(self, scope: RunScope) -> None:
        self.id, self.planner = scope.id, scope.planner
        self._scope, self._stored = scope, scope.stored

    def child(self, run_id: str, *, planner: str | None = None, **options: Unpack[RunOptions]) -> "Run":
        """A sub-run. It has at most this run's rights, and spends this run's budget too."""
        return Run(self._scope.child(run_id, planner=planner, **options))

    async def catalog(self) -> list[ToolSpec]:
        """The tools that this run may call."""
        return await self._scope.catalog()

    async def tools(
        self, format: Format, *, pager: bool = False, strict: bool = False, max_tools: int | None = None
    ) -> list[Any]:
        """The run's tools as a provider takes them. `pager` adds `read_output`, to read on where an output was cut.

        `strict` has the provider hold the model to each schema that allows it. Past `max_tools`, which by default
        is the provider's limit, the model gets a search for tools in their place.
        """
        check_format(format)
        if max_tools is None:
            max_tools = sys.maxsize if format == "anthropic" else MAX_TOOLS
        check_max_tools(max_tools)
        return definitions(format, within(await offered(self._scope), [PAGER] * pager, max_tools), strict=strict)

    async def execute(
        self,
        message: Any,
        *,
        turn: int | str,
        timeout: float | None = None,
        in_order: bool = False,
        stop_on_failure: bool = False,
        output_chars: int = OUTPUT_CHARS,
        on_progress: OnProgress | None = None,
    ) -> Turn:
        """Executes the calls in a model's response or message. Executing the same `turn` again repeats nothing.

        After `timeout` seconds it returns with the calls that have not ended in `Turn.pending`. With
        `stop_on_failure` they run in order, and none runs after one that did not succeed.
        """
        if not isinstance(turn, int | str):
            raise ConfigError("turn must be a number or a text that no other turn of this run has.")
        reply = read_turn(message)
        execution = Execution(
            run=self._scope,
            names=await names_for(self._scope),
            turn=[str(turn)],  # in a list, to stay apart from the loop's own turns
            is_numbered_by_caller=True,
            response=response_of(message),
            stop_reason=reply.stop_reason,
            timeout=timeout,
            in_order=in_order,
            stop_on_failure=stop_on_failure,
            output_chars=output_chars,
            on_progress=on_progress,
        )
        answers = await execution.all(reply.calls)
        return Turn(list(reply.calls), [answer.result for answer in answers], answers, reply, str(turn))

    async def start(self, agent: Agent, goal: MessageContent, *, trace: OnTrace | None = None) -> RunState:
        """Has the agent work on the goal until it stops. With the same goal again, it is `resume`."""
        return await Driver(self._scope, agent, trace).drive(goal=await as_text(self._scope, goal or ""))

    async def resume(
        self,
        agent: Agent,
        message: MessageContent | None = None,
        *,
        key: str | None = None,
        trace: OnTrace | None = None,
    ) -> RunState:
        """Goes on from the last saved step. `message` answers the run's question, or is read at its next turn.

        A message with a `key` that the run has seen is not added again.
        """
        text = None if message is None else await as_text(self._scope, message)
        return await Driver(self._scope, agent, trace).drive(message=text, key=key)

    async def send(
        self, message: MessageContent, *, agent: str | None = None, key: str | None = None, user: str | None = None
    ) -> str:
        """Stores a message for whichever process serves the agent of that name, and returns its event's cursor.

        It starts or continues the run, in any state but cancelled. One with a `key` that the run has seen is not
        added again. Without `agent`, the run keeps the one that it has. The calls that answer it are made for `user`.
        """
        return await chat.send(self._scope, await as_text(self._scope, message), agent=agent, key=key, user=user)

    async def heard(self, message: MessageContent) -> None:
        """Tells the rules what the user has said, where the loop is your own. Never give it a model's words."""
        text = chat.checked_text(await as_text(self._scope, message))
        await self._scope.connection.link.hear(self._scope.specs, partial(heard_in, text))

    async def interrupt(self) -> bool:
        """Ends the turn that is under way, and cancels its calls. False if there is none.

        The text so far stays, the run stops with `Stop.INTERRUPTED`, and the next message goes on.
        """
        return await interrupt(self._scope)

    def events(self, *, after: str | None = None) -> AsyncGenerator[RunEvent]:
        """The run's events after that cursor, or all that are kept, and then each as it happens. It never ends."""
        return follow(self._scope.connection.link, self._stored, after)

    async def wait(self, timeout: float | None = None) -> RunState:
        """Waits until every message so far has been read and the run has stopped. Raises `WaitTimeout`."""
        return await chat.wait(self._scope, timeout)

    async def messages(self) -> chat.Conversation:
        """The conversation so far, with the text that is being written and the messages that are yet to be read."""
        return await chat.conversation(self._scope)

    async def state(self) -> RunState:
        """Where the run's loop stands. Raises `NotFound` if none was started."""
        return await state_of(self._stored)

    def trace(self, *, follow: bool = False) -> AsyncGenerator[TraceLine]:
        """What the run's loop has done so far and, with `follow`, what it does until it stops."""
        return read_trace(self._stored, follow)

    async def memory(self) -> dict[str, Any]:
        """What `remember` and the run's tools, through `ctx.memory`, have stored."""
        return await self._stored.memory()

    async def remember(self, /, **values: Any) -> None:
        """Stores JSON values in the run's memory. None forgets a name."""
        for name in values:
            check_label("A name in the run's memory", name)
        try:
            encoded = {name: "" if value is None else encode(value) for name, value in values.items()}
        except NotJSON as error:
            raise ConfigError(f"The value {error}.") from None
        await self._stored.remember(encoded)

    async def spent(self) -> Spent:
        """How much of its budget the run has used."""
        spent = await self._stored.spent()
        return Spent(spent["calls"], spent["cost"] / MILLIONTHS, spent["ms"] / 1000)

    async def close(self) -> None:
        """Says that the run is over: its outcomes and conversation are kept for one more day. A new call reopens it."""
        await self._stored.change(close=True)

    async def cancel(self, reason: str | None = None) -> None:
        """Cancels the actions of this run and its sub-runs, and refuses any further ones."""
        await self._stored.cancel(reason)

    async def undo(self, *, timeout: float | None = None) -> list[Result]:
        """Undoes the succeeded writes of this run and its sub-runs by their tools' `undo` functions, the latest first.

        There is a result for each write. One that is not `ok` says why the write was not undone. The
        pool goes on if this process dies, and calling it again undoes nothing twice.
        """
        results, deadline = [], None if timeout is None else time.monotonic() + timeout
        for write in await self._stored.undo():
            if "undo" in write:
                left = None if deadline is None else max(0, deadline - time.monotonic())
                results.append(await self._scope.connection.handle(write["undo"]).result(left))
            else:
                error = Error(**write["error"])
                in_doubt = error.code == "outcome_unknown"
                results.append(Result(write["id"], write["tool"], Status.REJECTED, error=error, in_doubt=in_doubt))
        return results

    async def _submit(self, call: Call) -> Handle:
        return await self._scope.submit(call)

    def _files(self, tenant: str | None) -> tuple[FileStore, Owner]:
        return self._scope.files(tenant)


def scope_of(run: Run) -> RunScope:
    """The run's identity and rules, for the adapters and the pool's own servers."""
    return run._scope
