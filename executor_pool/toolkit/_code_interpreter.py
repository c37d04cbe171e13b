"""Runs a program in a process of pydantic-monty, from one wait to the next. It knows nothing of the pool."""

import ast
import asyncio
import re
import sys
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

import pydantic_monty as monty

from planner_client.core import codec

from ._code_checker import Checker, place

VERSION = monty.__version__
PROCESSES = 8

_GRACE_SECONDS = 2
_PRINTED_KEPT, _MOST_PRINTED = 20_000, 10 << 20
_FENCE = re.compile(r"\A(\s*)```\w*(\n.*\n)\s*```\s*\Z", re.DOTALL)
_PROGRAM = "<python-input-1>"
_PRELUDE = """
import asyncio
async def _caught(call):
    try:
        return await call
    except Exception as error:
        return error
def asyncio_gather(*calls, return_exceptions=False):
    return asyncio.gather(*[_caught(call) if return_exceptions else call for call in calls])
"""


class ProgramLimits(NamedTuple):
    max_calls: int
    cpu_seconds: float
    memory_mb: int
    max_bytes: int


class ProgramFailure(Exception):
    """The program cannot go on."""

    def __init__(self, code: str, message: str) -> None:
        self.code, self.message = code, message


class Request(NamedTuple):
    """A call that the program has made, or a sleep."""

    future: int
    function: str | None
    arguments: dict[str, Any]
    size: int


@dataclass
class Printed:
    """Monty holds on to this, and no cycle through Monty is ever collected. So it refers to nothing else."""

    text: str = ""
    size: int = 0

    def add(self, stream: str, text: str) -> None:
        self.text, self.size = self.text + text[: _PRINTED_KEPT - len(self.text)], self.size + len(text)
        if self.size > _MOST_PRINTED:
            raise RuntimeError(f"It has printed over {_MOST_PRINTED:,} characters.")

    def __str__(self) -> str:
        cut = self.size - len(self.text)
        return codec.valid_text(self.text) + (f"… [{cut:,} more characters]\n" if cut else "")


@dataclass
class Stretch:
    """What a program did before it had to wait, or came to its end."""

    requests: list[Request] = field(default_factory=list)
    has_ended: bool = False
    value: Any = None


class Interpreters:
    """The processes of one worker. They start when they are first needed."""

    def __init__(self, limits: ProgramLimits) -> None:
        self.limits = limits
        self._wanted = 0

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        self.checker, self._free = Checker(), asyncio.Semaphore(PROCESSES)
        async with monty.AsyncMonty(
            min_processes=0,
            max_processes=PROCESSES,
            execution_clock="cpu" if sys.platform == "linux" else "wall",
            request_timeout=PROCESSES * self.limits.cpu_seconds + _GRACE_SECONDS,
        ) as self._pool:
            try:
                yield
            finally:
                await self.checker.close()

    @property
    def are_scarce(self) -> bool:
        """Whether some program waits for a process."""
        return self._wanted > PROCESSES

    @asynccontextmanager
    async def one(self, code: str, clock: float, seed: str) -> AsyncIterator["Interpreter"]:
        limits = self.limits
        self._wanted += 1
        try:
            async with (
                self._free,
                self._pool.checkout(
                    limits={
                        "max_feed_duration_secs": limits.cpu_seconds,
                        "max_memory": limits.memory_mb << 20,
                        "max_suspensions": 4 * limits.max_calls + 1000,
                    },
                    os_policy={
                        "datetime": datetime.fromtimestamp(clock, UTC),
                        "random_start": {"seed": seed},
                        "sleep": "call_host",
                    },
                ) as session,
            ):
                yield Interpreter(session, code, limits)
        finally:
            self._wanted -= 1


class Interpreter:
    """Its methods raise `ProgramFailure`, or `MontyCrashedError` if the process was lost."""

    def __init__(self, session: monty.AsyncMontySession, code: str, limits: ProgramLimits) -> None:
        self._session, self._code, self._limits = session, code, limits
        self._paused: monty.AsyncFutureSnapshot | None = None
        self.printed = Printed()

    async def start(self) -> Stretch:
        await self._session.feed_run(_PRELUDE)
        return await self._run(self._session.feed_start(_with_own_gather(self._code), print_callback=self.printed.add))

    async def resume(self, answers: dict[int, monty.ExternalSettledResult]) -> Stretch:
        """`answers` are by `Request.future`."""
        assert self._paused
        pending = set(self._paused.pending_call_ids)
        wanted = {future: answer for future, answer in answers.items() if future in pending}
        return await self._run(self._paused.resume(wanted)) if wanted else Stretch()

    def dump(self) -> bytes:
        """Empty once the program has ended."""
        return self._paused.dump() if self._paused else b""

    async def load(self, dump: bytes) -> None:
        """Raises `MontyError` for a dump that cannot be used."""
        if dump:
            paused = await self._session.load_snapshot(dump, print_callback=self.printed.add)
            assert isinstance(paused, monty.AsyncFutureSnapshot)
            self._paused = paused

    async def _run(self, going: Awaitable[monty.AsyncSnapshot]) -> Stretch:
        stretch, self._paused, size = Stretch(), None, 0
        try:
            at = await going
            while not isinstance(at, monty.AsyncFutureSnapshot | monty.MontyComplete):
                if isinstance(at, monty.AsyncNameLookupSnapshot):
                    at = await at.resume(value=_function(at.variable_name))
                elif at.is_os_function and at.function_name != "asyncio.sleep":
                    at = await at.resume_not_handled()
                elif isinstance(request := _request(at), str):
                    at = await at.resume({"exc_type": "TypeError", "message": request})
                else:
                    stretch.requests.append(request)
                    check_calls(self._limits, len(stretch.requests), size := size + request.size)
                    at = await at.resume({"future": ...})
        except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
            raise self._failure(error) from None
        except monty.MontyCrashedError as error:
            if error.timed_out:
                raise self._out_of_time() from None
            raise
        if isinstance(at, monty.AsyncFutureSnapshot):
            self._paused = at
            return stretch
        if stretch.requests:
            name = stretch.requests[0].function or "asyncio.sleep"
            raise ProgramFailure(
                "program_error", f"The program ended without awaiting {name}(), so that call was not made."
            )
        try:
            return Stretch(has_ended=True, value=codec.loads(_json(at.output, self._limits.max_bytes)))
        except codec.NotJSON as error:
            raise ProgramFailure("program_error", f"The program ran to its end, but its value {error}.") from None

    def _out_of_time(self) -> ProgramFailure:
        return ProgramFailure("program_limit", f"The program used up its {self._limits.cpu_seconds:g} s of computing.")

    def _failure(self, error: monty.MontyRuntimeError | monty.MontySyntaxError) -> ProgramFailure:
        said = error.display("type-msg")
        if said.startswith("TimeoutError: feed time limit"):
            return self._out_of_time()
        lines = [frame.line for frame in error.traceback() if frame.filename == _PROGRAM]
        where = place(self._code, lines[-1]) if lines else ""
        if said.startswith("MemoryError"):
            return ProgramFailure(
                "program_limit", f"{where}The program used up its {self._limits.memory_mb} MB of memory."
            )
        return ProgramFailure("program_error", where + codec.clean(said, 600))


def check_calls(limits: ProgramLimits, count: int, open_bytes: int) -> None:
    if count > limits.max_calls:
        raise ProgramFailure("program_limit", f"The program tried to make more than {limits.max_calls:,} calls.")
    if open_bytes > limits.memory_mb << 20:
        raise ProgramFailure(
            "program_limit", f"The arguments of the program's open calls take over {limits.memory_mb} MB."
        )


def as_typed(code: str) -> str:
    """The code without a Markdown fence, a byte-order mark or carriage returns. Its lines keep their numbers."""
    return _FENCE.sub(r"\1\2", re.sub(r"\r\n?", "\n", code.removeprefix("\ufeff")))


def _with_own_gather(code: str) -> str:
    """Monty's `asyncio.gather` lacks `return_exceptions`, so a call with that goes to the prelude's."""
    if "return_exceptions" not in code:
        return code
    lines = code.encode().split(b"\n")
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):  # Monty's own error then says what is missing
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.Call) and node.keywords:
                line, start = lines[node.lineno - 1], node.col_offset
                lines[node.lineno - 1] = line[:start] + re.sub(rb"^asyncio\.gather\(", b"asyncio_gather(", line[start:])
    return b"\n".join(lines).decode()


def _function(name: str) -> Callable[[], None]:
    """Stands for a tool that the program uses as a value. Only its name goes into the interpreter."""

    def function() -> None: ...

    function.__name__ = name
    return function


def _request(call: monty.AsyncFunctionSnapshot) -> Request | str:
    """The call, or what is wrong with it."""
    if call.is_os_function:
        return Request(call.call_id, None, {"seconds": call.args[0]}, 0)
    if call.args:
        return f"{call.function_name}() takes only keyword arguments"
    try:
        text = _json(call.kwargs, codec.MAX_BYTES)
    except codec.NotJSON as error:
        return f"the arguments of {call.function_name}() {error}"
    return Request(call.call_id, call.function_name, codec.loads(text), len(text))


def _json(value: Any, most: int) -> str:
    """It counts as it goes, since a small value that holds one list many times over can be huge as JSON."""
    left = most

    def plain(item: Any, depth: int) -> Any:
        nonlocal left
        kind = type(item)
        left -= 2 + (len(item) if kind in (str, bytes) else item.bit_length() // 4 if kind is int else 0)
        if left < -most or depth > codec.MAX_DEPTH:
            raise codec.TooLarge(f"would take over {most:,} bytes as JSON, or be nested over {codec.MAX_DEPTH} deep")
        if kind in (str, int, float, bool):
            return item
        if isinstance(item, monty.MontyClassProxy):
            item = item.attributes
        if isinstance(item, dict):
            return {str(plain(key, depth + 1)): plain(part, depth + 1) for key, part in item.items()}
        if isinstance(item, BaseException):
            return {"error": plain(str(item), depth)}
        if isinstance(item, set | frozenset):  # whose order differs from one process to the next
            return sorted((plain(part, depth + 1) for part in item), key=repr)
        return [plain(part, depth + 1) for part in item] if isinstance(item, list | tuple | deque) else item

    return codec.encode(plain(value, 0), most=most)
