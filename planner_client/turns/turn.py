"""Executing the calls of one turn, each under a key that the same turn always leads to."""

import asyncio
import math
import sys
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from .._handle import Handle, until_judged
from .._scope import RunScope
from ..core.calls import Call
from ..core.codec import NotJSON, digest, dumps
from ..core.errors import ConfigError, NotFound, WaitTimeout
from ..core.files import ids_in, is_id
from ..core.results import ActionState, Error, Progress, Result, Status
from ..judging.catalog import ToolSpec
from ..judging.schemas import parse_arguments
from ..judging.submission import invalid_arguments
from ..judging.values import canonical
from ..providers.attachments import Viewer
from ..providers.formats import UNREADABLE, Format, Native, Reply, ToolCall, check_format, kept_native, native_of
from ..providers.history import HistoryWriter, Message, result_messages, within_one_request
from ..providers.names import Names
from ..providers.viewable import Attachment
from ..providers.wording import OUTPUT_CHARS, PAGER, check_budget, describe, not_whole
from .search import CALLER, FINDER, find, unwrapped

T = TypeVar("T")
OnProgress = Callable[[ToolCall, Progress], object]

BUILT_IN = (PAGER.name, FINDER.name, CALLER.name)
"""The tools that any turn may call, and that the planner answers itself."""
_EMPTY = "The arguments were empty, and the turn may have been cut off. Send one JSON object, even if it is {}."


@dataclass(frozen=True)
class Answer:
    """How one call came out, and the text that says so to the model."""

    result: Result
    text: str
    attachments: Sequence[Attachment] = ()

    @property
    def is_error(self) -> bool:
        return self.result.status.ended and not self.result.ok


@dataclass(frozen=True)
class Turn:
    """The calls of a model's turn and their results, in call order."""

    calls: list[ToolCall]
    results: list[Result]
    """A call that is still pending has its current status here, and `error` says what it waits for."""
    _answers: list[Answer] = field(repr=False)
    _reply: Reply = field(repr=False)
    _name: str = field(repr=False)

    @property
    def stop_reason(self) -> str | None:
        """Why the model's turn ended, in the provider's word. A bare message does not say."""
        return self._reply.stop_reason

    @property
    def pending(self) -> list[Result]:
        """Those of `results` that have not ended. Execute the turn again to wait for them."""
        return [result for result in self.results if not result.status.ended]

    def to_messages(self, format: Format | None = None, *, files: bool = True) -> list[Any]:
        """One reply for each call, in the format that the turn came in.

        `files=False` leaves pictures and PDFs out, for a model that reads only text.
        """
        return result_messages(self._chosen(format), self._replies(files))

    def to_history(self, format: Format | None = None, *, files: bool = True) -> list[Any]:
        """The model's turn and then its replies, mended where a provider would not take them back."""
        reply = self._reply
        said = Message("assistant", reply.text, self.calls, _native=Native(native_of(reply).format, kept_native(reply)))
        return HistoryWriter(self._chosen(format), self._name, whole=False).write([said, *self._replies(files)])

    def _replies(self, files: bool) -> list[Message]:
        replies = [
            Message("tool", answer.text, (), call.id, answer.is_error, attachments=answer.attachments if files else ())
            for call, answer in zip(self.calls, self._answers, strict=True)
        ]
        return within_one_request(replies)

    def _chosen(self, format: Format | None) -> Format:
        if not (format := format or native_of(self._reply).format):
            raise ConfigError("This turn came in no provider's format. Name one, as in to_messages('anthropic').")
        check_format(format)
        return format


@dataclass(kw_only=True)
class Execution:
    """One go at a turn."""

    run: RunScope
    names: Names
    turn: object
    """Any JSON value that tells this turn from the run's others."""
    is_numbered_by_caller: bool = False
    """Then an earlier message may have had a turn of the same name."""
    response: object = None
    """Any JSON value that tells the model's response from others, where there is one."""
    stop_reason: str | None = None
    timeout: float | None = None
    in_order: bool = False
    stop_on_failure: bool = False
    wait_for_approval: bool = True
    output_chars: int = OUTPUT_CHARS
    on_progress: OnProgress | None = None
    _began: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        check_budget(self.output_chars)

    async def all(
        self, calls: Sequence[ToolCall], one: Callable[[int, ToolCall], Awaitable[Answer]] | None = None
    ) -> list[Answer]:
        one = one or self.one
        if not (self.in_order or self.stop_on_failure):
            return await together(one(position, call) for position, call in enumerate(calls))
        answers: list[Answer] = []
        for position, call in enumerate(calls):
            if answers and not answers[-1].result.status.ended:
                error = Error("not_started", "It waits for the call before it.")
                answers.append(self.answer(Result("", self.names.tool(call.name), Status.QUEUED, error=error)))
            elif answers and self.stop_on_failure and answers[-1].is_error:
                error = Error("skipped", "It did not run, because a call before it did not succeed.")
                answers.append(self.answer(Result("", self.names.tool(call.name), Status.CANCELLED, error=error)))
            else:
                answers.append(await one(position, call))
        return answers

    async def one(self, position: int, call: ToolCall) -> Answer:
        begun = await self.begin(position, call)
        return begun if isinstance(begun, Answer) else await self.finish(begun, unwrapped(call))

    async def begin(self, position: int, call: ToolCall) -> Handle | Answer:
        """Submits the call. It gives the answer instead of a handle if that needs no waiting."""
        call = unwrapped(call)
        if call.name == PAGER.name:
            return await self._page(call)
        if call.name == FINDER.name:
            return await self._find(call)
        if call.name == CALLER.name:  # it could not be unwrapped
            return _refusal(CALLER, "they must be one JSON object that holds a tool's 'name' and its 'arguments'")
        bare = call_key(self.run.id, self.turn, position, call)
        if self.is_numbered_by_caller and call.id and (spec := await self._spec(call)) and spec.effect == "read":
            bare += f":{digest(call.id)}"  # it may be a later message's, and a read is better repeated than stale
        key = bare if self.response is None else f"{bare}:{digest(self.response)}"
        turn_keys = {"bare": bare, "latest": f"{bare}:latest"} if self.is_numbered_by_caller else None
        doubt = not_whole(self.stop_reason) if call.cut_off else _EMPTY if await self._may_be_cut(call) else None
        arguments = UNREADABLE if doubt else call.arguments
        handle = await self.run.submit(
            Call(self.names.tool(call.name), arguments, key=key), any_arguments=True, turn_keys=turn_keys
        )
        if doubt or not self.wait_for_approval:
            await until_judged(handle)
            result = await as_it_stands(handle, self._seconds_left())
            if doubt and result.status is Status.REJECTED and _code(result) == "invalid_arguments":
                result = replace(result, error=Error("invalid_arguments", doubt))
            if result.status.ended or (result.status is Status.AWAITING_APPROVAL and not self.wait_for_approval):
                return await self._with_files(result)
        return handle

    async def finish(self, handle: Handle, call: ToolCall) -> Answer:
        """Waits for the call's result, until the turn's time is up."""
        on_progress = self.on_progress and partial(self.on_progress, call)
        try:
            result = await handle.result(self._seconds_left(), on_progress=on_progress)
        except WaitTimeout:
            result = await as_it_stands(handle, self._seconds_left())
        return await self._with_files(result)

    def _seconds_left(self) -> float | None:
        return None if self.timeout is None else max(0, self._began + self.timeout - time.monotonic())

    async def _may_be_cut(self, call: ToolCall) -> bool:
        """Empty text is how some models say "no arguments". Only a stop reason tells it from a broken stream."""
        if self.stop_reason or not isinstance(call.arguments, str) or call.arguments.strip():
            return False
        spec = await self._spec(call)
        return bool(spec and spec.effect != "read" and spec.parsed.schema.names)

    async def _spec(self, call: ToolCall) -> ToolSpec | None:
        return (await self.run.connection.submitter.catalog()).tools.get(self.names.tool(call.name))

    async def _with_files(self, result: Result) -> Answer:
        if not (ids := ids_in(result.output)):
            return self.answer(result)
        attachments, facts = await viewer(self.run).for_reply(ids)
        return replace(self.answer(result, **facts), attachments=attachments)

    def answer(self, result: Result, offset: int = 0, **facts: Any) -> Answer:
        told = result
        if result.error and result.error.code == "unknown_tool":  # the name it suggests must be one the model has
            message = result.error.message
            for tool, shown in self.names.changed.items():
                message = message.replace(f"mean {tool!r}", f"mean {shown!r}")
            told = replace(result, error=Error(result.error.code, message))
        return Answer(result, describe(told, self.names.shown(result.tool), self.output_chars, offset, **facts))

    async def _find(self, call: ToolCall) -> Answer:
        arguments = own_arguments(FINDER, call)
        if isinstance(arguments, Answer):
            return arguments
        found = find(await offered(self.run, self.names), arguments["query"], int(arguments.get("offset", 0)))
        return own_answer(Result("", FINDER.name, Status.SUCCEEDED, found))

    async def _page(self, call: ToolCall) -> Answer:
        arguments = own_arguments(PAGER, call)
        if isinstance(arguments, Answer):
            return arguments
        action_id, offset = arguments["id"], int(arguments.get("offset", 0))
        if is_id(action_id):
            return await self._page_file(action_id, offset)
        if not await self.run.stored.keeps(action_id):
            return _refusal(PAGER, "'id' is not that of a call in this run")
        result = await as_it_stands(self.run.handle(action_id), self._seconds_left())
        answer = self.answer(result, offset) if offset else await self._with_files(result)
        return replace(answer, result=Result(action_id, PAGER.name, Status.SUCCEEDED, answer.text))

    async def _page_file(self, file_id: str, offset: int) -> Answer:
        try:
            attachments, facts = await viewer(self.run).page(file_id, offset, self.output_chars)
        except NotFound:
            return _refusal(PAGER, "'id' is not that of a file that this run may read")
        text = dumps({"tool": PAGER.name, "status": Status.SUCCEEDED, **facts})
        return Answer(Result(file_id, PAGER.name, Status.SUCCEEDED, text), text, attachments)


def viewer(run: RunScope) -> Viewer:
    return Viewer(*run.files(None))


async def names_for(run: RunScope, reserved: Iterable[str] = ()) -> Names:
    catalog = await run.connection.submitter.catalog(fresh=True)
    return Names(catalog.tools, [*BUILT_IN, *reserved])


async def offered(run: RunScope, names: Names | None = None) -> list[ToolSpec]:
    """The tools that the run may call, under the names that a model is shown."""
    tools = await run.catalog()
    names = names or Names((await run.connection.submitter.catalog()).tools, BUILT_IN)
    return [replace(tool, name=names.shown(tool.name)) for tool in tools]


def response_of(message: object) -> list[str] | None:
    """A whole response's id, and its time, since some servers have few ids."""
    fields = message if isinstance(message, Mapping) else getattr(message, "__dict__", {})
    if not fields.get("id"):
        return None
    created = fields.get("created") or fields.get("created_at")
    return [str(fields["id"]), str(int(created)) if isinstance(created, int | float) and math.isfinite(created) else ""]


def call_key(run_id: str, turn: object, position: int, call: ToolCall) -> str:
    """The key of one call of a turn. It does not depend on the catalog, which may change before a second go."""
    return f"turn:{digest(run_id, turn, position, signature(call))}"


def signature(call: ToolCall) -> str:
    """The same for two calls that differ only in their ids and in how their JSON is spelled."""
    try:
        return digest(call.name, canonical({"arguments": parse_arguments(call.arguments)}))
    except NotJSON:
        return digest(call.name, call.arguments if isinstance(call.arguments, str) else None)


def own_arguments(tool: ToolSpec, call: ToolCall) -> Any:
    """The arguments of a tool that the planner answers itself, or the `Answer` that refuses them."""
    try:
        arguments, faults = tool.parsed.schema.check(parse_arguments(UNREADABLE if call.cut_off else call.arguments))
    except NotJSON as error:
        faults = f"they {error}"
    return _refusal(tool, faults) if faults else arguments


def own_answer(result: Result) -> Answer:
    """The answer to a call that the planner handles itself. It is never cut, since no action holds the rest."""
    return Answer(result, describe(result, result.tool, most=sys.maxsize))


async def together(work: Iterable[Awaitable[T]]) -> list[T]:
    """Like `gather`, but a failure leaves no task behind."""
    tasks = [asyncio.ensure_future(item) for item in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _refusal(tool: ToolSpec, faults: str) -> Answer:
    error = Error("invalid_arguments", invalid_arguments(tool.name, faults))
    return own_answer(Result("", tool.name, Status.REJECTED, error=error))


def _code(result: Result) -> str | None:
    return result.error.code if result.error else None


def pending(state: ActionState, duplicate: bool = False) -> Result:
    error = Error("pending", f"The call has not ended: {state.waiting}.")
    return Result(state.id, state.tool, state.status, error=error, attempts=state.attempts, duplicate=duplicate)


async def as_it_stands(handle: Handle, timeout: float | None = None) -> Result:
    """The call's result, or else what it waits for. `timeout` bounds the wait for a file store that has its output."""
    state = await handle.state()
    if not state.status.ended:
        return pending(state, handle.duplicate)
    try:
        return await handle.result(timeout)
    except WaitTimeout:
        error = Error("pending", f"The call has ended as {state.status}, but its result cannot be read yet.")
        return replace(pending(state, handle.duplicate), status=Status.RUNNING, error=error)
