"""One attempt at a program: it is rebuilt, and then runs until it ends or has to wait for long.

A step gives the program some results, and lets it run to its next wait. The step is recorded before the calls that
follow from it are sent. So every attempt gives the same results in the same order, and makes the same calls.
"""

import asyncio
import base64
import logging
import math
import re
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NoReturn, NotRequired, TypedDict

from pydantic_monty import ExternalSettledResult, MontyCrashedError, MontyError

from planner_client.core import codec
from planner_client.core.errors import NotFound, PoolFull
from planner_client.core.results import Result
from planner_client.judging.signatures import functions_of
from planner_client.turns.turn import together

from ..tools.context import Context
from ..tools.programs import ProgramAnswer, ProgramLink, Step
from ..tools.signals import RetryLater, ToolError, WaitsForCalls
from ._code_interpreter import VERSION, Interpreters, Printed, ProgramFailure, Request, as_typed, check_calls
from ._code_writes import account_of

_log = logging.getLogger(__name__)

MOST_OPEN = 256
"""Calls of one program that are in the pool at once. Its others wait their turn."""

_PATIENCE = (0.005, 0.05, 1.0)
"""Seconds for which an attempt waits for a result, each time before it asks whether to wait in the ledger instead."""
_STINT_SECONDS, _FULL_POOL_SECONDS, _TO_A_TURN = 10, 30, 32
_MOST_SLEEP = 7 * 86400
_MOST_SNAPSHOT_BYTES = 4 << 20
_MOST_NOTES, _MESSAGE_CHARACTERS, _LAST_WRITES_SECONDS = 20, 3800, 5
_REMOVED = ProgramFailure("program_diverged", "The result of one of the program's calls has been erased.")


class OpenCall(TypedDict):
    """A call or a sleep that the program has had no answer to."""

    future: int
    size: int
    tool: NotRequired[str]
    arguments: NotRequired[dict[str, Any]]
    """Until it is sent."""
    nth: NotRequired[int]
    """Which of the program's calls with this tool and these arguments it is. Its key is made from that."""
    id: NotRequired[str]
    due: NotRequired[float]


@dataclass
class State:
    """All that the steps so far have led to, outside the interpreter."""

    steps: int = 0
    functions: dict[str, str] = field(default_factory=dict)
    open: dict[int, OpenCall] = field(default_factory=dict)
    made: int = 0
    alike: dict[str, int] = field(default_factory=dict)
    """How often each call was made, by a digest of its tool and arguments."""
    slept: float = 0
    notes: list[str] = field(default_factory=list)
    has_ended: bool = False
    value: Any = None


class _UselessSnapshot(Exception):
    """It is damaged, or of another version of the interpreter."""


class Program:
    def __init__(self, ctx: Context, link: ProgramLink, interpreters: Interpreters, code: str) -> None:
        self._ctx, self._link, self._interpreters, self._code = ctx, link, interpreters, as_typed(code)
        self._state, self._snapshot_steps = State(), 0
        self._results: dict[int, asyncio.Task[Result]] = {}
        self._has_result = asyncio.Event()

    async def run(self) -> dict[str, Any]:
        """Raises `ToolError` if the program fails, and `WaitsForCalls` to go on later."""
        try:
            if not self._link.recorded_steps:
                self._state.functions = await self._check()
            snapshot = await self._link.snapshot() if self._link.recorded_steps else None
            with suppress(_UselessSnapshot):
                return await self._run_from(snapshot)
            return await self._run_from(None)
        except MontyCrashedError:
            raise RetryLater("The program's interpreter was lost.", alone=True) from None
        except (ProgramFailure, NotFound) as error:
            failure = error if isinstance(error, ProgramFailure) else _REMOVED
            printed = self._output()["printed"]
            message = failure.message + (f"\nIt printed last: {printed[-400:].strip()}" if printed else "")
            raise ToolError(await self._with_writes(message), code=failure.code) from None
        finally:
            for task in self._results.values():
                task.cancel()
            await asyncio.gather(*self._results.values(), return_exceptions=True)

    async def _check(self) -> dict[str, str]:
        """Returns the tools behind the functions that the code names."""
        tools, words = await self._link.offered(), set(re.findall(r"\w+", self._code))
        runner = next((tool for tool in tools if tool.name == self._ctx.tool), None)
        if runner is None:
            raise ToolError(f"The caller may no longer call {self._ctx.tool}.", code="forbidden")
        named = {name: tool for name, tool in functions_of(tools).items() if name in words}
        if faults := await self._interpreters.checker.faults(self._code, named, runner):
            raise ToolError("\n".join(["Nothing ran. Correct the program:", *faults]), code="invalid_program")
        return {name: tool.name for name, tool in named.items()}

    async def _run_from(self, snapshot: str | None) -> dict[str, Any]:
        async with self._interpreters.one(self._code, self._link.clock, self._link.seed) as self._interpreter:
            if snapshot:
                await self._restore(snapshot)
            await self._catch_up()
            if not self._state.steps:
                await self._advance(Step(functions=self._state.functions), {})
            until = time.monotonic() + _STINT_SECONDS
            while self._state.open:
                await self._send()
                if not await self._wait():
                    self._leave()
                await self._advance(*self._collect())
                if self._state.open and time.monotonic() > until:  # others get a turn, and the snapshot is renewed
                    await self._send()
                    self._leave()
            return self._output()

    def _output(self) -> dict[str, Any]:
        notes = "".join(f"[{note}]\n" for note in self._state.notes)
        return {"value": self._state.value, "printed": f"{self._interpreter.printed}{notes}"}

    async def _catch_up(self) -> None:
        """Runs the program over the recorded steps that the snapshot lacks. It sends nothing."""
        while self._state.steps < self._link.recorded_steps:
            if not (steps := await self._link.steps(self._state.steps)):
                raise RetryLater("The program was interrupted.", alone=True)
            for step in steps:
                if "failure" in step:
                    raise ProgramFailure(*step["failure"])
                outputs = await together(map(self._output_again, step.get("answers", ())))
                if await self._apply(step, dict(outputs)) != step["made"]:
                    raise ProgramFailure("program_diverged", "Run again after a restart, the program made other calls.")

    async def _output_again(self, answer: ProgramAnswer) -> tuple[int, Any]:
        if "digest" not in answer:
            return answer["number"], None
        output = (await self._link.result(answer["id"])).output
        if codec.digest(output) != answer["digest"]:
            raise NotFound(answer["id"])
        return answer["number"], output

    async def _advance(self, step: Step, outputs: dict[int, Any]) -> None:
        """Takes a new step, and records it."""
        number, step["at"] = self._state.steps + 1, self._link.now()
        try:
            if "failure" in step:
                raise ProgramFailure(*step["failure"])
            step["made"] = await self._apply(step, outputs)
        except ProgramFailure as failure:
            await self._link.record(number, Step(failure=[failure.code, failure.message]))
            raise
        if self._state.open:  # otherwise nothing follows from it but the program's result
            await self._link.record(number, step)

    async def _apply(self, step: Step, outputs: dict[int, Any]) -> str:
        """Runs the program through the step. Returns a digest of the calls that it made."""
        state, answers = self._state, dict[int, ExternalSettledResult]()
        state.steps, state.functions = state.steps + 1, step.get("functions", state.functions)
        for answer in step.get("answers", ()):
            future, error = state.open.pop(answer["number"])["future"], answer.get("error")
            given = outputs.get(answer["number"])
            answers[future] = {"exc_type": "RuntimeError", "message": error} if error else {"return_value": given}
            if (note := (state.has_ended and error) or answer.get("note")) and len(state.notes) < _MOST_NOTES:
                state.notes.append(note)
        if state.has_ended:  # it only waits for the calls that it had left behind
            return ""
        stretch = await (self._interpreter.resume(answers) if state.steps > 1 else self._interpreter.start())
        made = [self._open(request, step["at"]) for request in stretch.requests]
        if made:
            check_calls(self._interpreters.limits, state.made, sum(call["size"] for call in state.open.values()))
        if stretch.has_ended:
            state.has_ended, state.value = True, stretch.value
            state.open = {number: call for number, call in state.open.items() if "tool" in call}
        elif not state.open:
            raise ProgramFailure("program_error", "The program waits for something that cannot happen.")
        return codec.digest(made)

    def _open(self, request: Request, at: float) -> str:
        state, call = self._state, OpenCall(future=request.future, size=request.size)
        what = codec.digest(request.function, request.arguments)[:16]
        if request.function is None:
            state.slept += (seconds := max(0.0, request.arguments["seconds"]))
            if state.slept > _MOST_SLEEP:
                raise ProgramFailure(
                    "program_limit", f"The program tried to sleep for over {_MOST_SLEEP // 86400} days."
                )
            call["due"] = at + seconds
        elif request.function in state.functions:
            state.alike[what] = state.alike.get(what, 0) + 1
            call |= {
                "tool": state.functions[request.function],
                "arguments": request.arguments,
                "nth": state.alike[what],
            }
        else:
            raise ProgramFailure("program_error", f"NameError: name {request.function!r} is not defined")
        state.made += 1
        state.open[state.made] = call
        return what

    async def _send(self) -> None:
        """Sends the oldest open calls, and listens for their results."""
        oldest = list(islice(((n, call) for n, call in self._state.open.items() if "tool" in call), MOST_OPEN))
        unsent = [call for _, call in oldest if "id" not in call]
        await together(self._start(call, place // _TO_A_TURN) for place, call in enumerate(unsent))
        for number, call in oldest:
            if number not in self._results:
                self._results[number] = asyncio.create_task(self._link.result(call["id"]))
                self._results[number].add_done_callback(lambda _: self._has_result.set())

    async def _start(self, call: OpenCall, turn: int) -> None:
        for _ in range(turn):  # Redis takes the first calls while the later ones are being prepared
            await asyncio.sleep(0)
        deadline = time.monotonic() + _FULL_POOL_SECONDS
        while "id" not in call:
            try:
                call["id"] = await self._link.start(call["tool"], call["arguments"], call["nth"])
            except PoolFull as error:
                if time.monotonic() > deadline:
                    raise ProgramFailure("pool_full", f"The program could make no more calls. {error}") from None
                await asyncio.sleep(_FULL_POOL_SECONDS / 100)
        del call["arguments"]

    def _sent(self) -> list[str]:
        return [self._state.open[number]["id"] for number in self._results]

    def _next_due(self) -> float | None:
        return min((call["due"] for call in self._state.open.values() if "due" in call), default=None)

    async def _wait(self) -> bool:
        """Waits a little for a result, or for the end of a sleep. False if the wait had better go on in the ledger."""
        due, sent = self._next_due(), self._sent()
        for seconds in _PATIENCE:
            left = math.inf if due is None else due - self._link.now()
            if await self._hears(min(seconds, left)) or left <= seconds:
                return True
            is_wanted_elsewhere = self._interpreters.are_scarce and seconds > _PATIENCE[0]
            if is_wanted_elsewhere or (await self._link.is_held(sent[0]) if sent else left > _PATIENCE[-1]):
                break
        return await self._link.has_any_ended(sent) and await self._hears(None)

    async def _hears(self, seconds: float | None) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not any(task.done() for task in self._results.values()):
                    self._has_result.clear()
                    await self._has_result.wait()
                return True
        return False

    def _collect(self) -> tuple[Step, dict[int, Any]]:
        """The next step, with what has come so far; and the outputs in it, by their calls' numbers."""
        step, outputs, now = Step(answers=[]), {}, self._link.now()
        for number, call in self._state.open.items():
            if call.get("due", math.inf) <= now:
                step["answers"].append({"number": number})
            elif number in self._results and self._results[number].done():
                result = self._results.pop(number).result()
                step["answers"].append(_answer(number, result))
                outputs[number] = result.output
                if result.in_doubt:
                    step["failure"] = ["outcome_unknown", f"The program was ended, since {_fault(result)}"]
        return step, outputs

    def _leave(self) -> NoReturn:
        state = self._state
        self._ctx.progress(f"{state.made - len(state.open)} of {state.made} calls have ended")
        snapshot = self._snapshot() if state.steps > self._snapshot_steps else None
        raise WaitsForCalls(self._sent(), self._next_due(), state.steps, snapshot)

    def _snapshot(self) -> str | None:
        """None if it would be too large to keep. The next attempt then runs more of the steps again."""
        try:
            dump = self._interpreter.dump()
        except MontyError:
            return None
        head = codec.dumps([VERSION, vars(self._state), vars(self._interpreter.printed)]).encode()
        packed = zlib.compress(head + b"\n" + dump, 1)
        return base64.b64encode(packed).decode() if len(packed) <= _MOST_SNAPSHOT_BYTES else None

    async def _restore(self, snapshot: str) -> None:
        try:
            head, _, dump = zlib.decompress(base64.b64decode(snapshot)).partition(b"\n")
            version, fields, printed = codec.loads(head)
            if version != VERSION:
                raise ValueError(f"it is of version {version}")
            state, self._interpreter.printed = State(**fields), Printed(**printed)
            await self._interpreter.load(dump)
        except (MontyError, ValueError, TypeError, zlib.error) as error:
            _log.info("The program is rebuilt from its steps, since its snapshot cannot be used: %s", error)
            raise _UselessSnapshot from None
        state.open = {int(number): call for number, call in state.open.items()}
        self._state, self._snapshot_steps = state, state.steps

    async def _with_writes(self, message: str) -> str:
        """Stops the calls that have not started, and gives those that run a moment to end."""
        writes = await self._link.halt()
        if running := [write["action"]["id"] for write in writes if "ended_at" not in write["action"]]:
            with suppress(TimeoutError):
                await asyncio.wait_for(together(map(self._link.result, running)), _LAST_WRITES_SECONDS)
            writes = await self._link.halt()
        return f"{message}\n{account_of(writes, _MESSAGE_CHARACTERS - len(message))}"


def _fault(result: Result) -> str:
    said = f" ({result.error.code}): {codec.clean(result.error.message, 500)}" if result.error else "."
    return f"{result.tool} ended {result.status}{said}"


def _answer(number: int, result: Result) -> ProgramAnswer:
    answer = ProgramAnswer(number=number, id=result.id)
    if result.ok:
        answer["digest"] = codec.digest(result.output)
    else:
        answer["error"] = _fault(result)
    if result.changed_arguments is not None:
        changed = codec.clean(codec.dumps(result.changed_arguments), 300)
        answer["note"] = f"An approver changed call {number}, of {result.tool}, to {changed}"
    if result.output_lost:
        lost = f"Call {number}, of {result.tool}, succeeded, but the program did not get all of its output."
        answer["note"] = f"{lost} {answer.get('note', '')}".strip()
    return answer
