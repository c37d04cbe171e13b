"""What a program needs of the pool, and what the pool stores for it."""

import typing
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any, NotRequired, Protocol, TypedDict, runtime_checkable

from pydantic import TypeAdapter

from planner_client.core.results import Result
from planner_client.core.wire import ActionSummary
from planner_client.judging.catalog import ToolSpec

from .signature import innermost


class ProgramAnswer(TypedDict):
    """What a program was given for one of its calls. An output stays with its action."""

    number: int
    """The call's place among those of the program."""
    id: NotRequired[str]
    """Its action. A sleep has none."""
    digest: NotRequired[str]
    """Of its output."""
    error: NotRequired[str]
    note: NotRequired[str]
    """What the model must be told beside the program's own output."""


class Step(TypedDict, total=False):
    """One stretch of a program, from the answers that set it going to its next wait."""

    functions: dict[str, str]
    """Of the first step: the tool behind each function that the code names."""
    answers: list[ProgramAnswer]
    at: float
    made: str
    """A digest of the calls that it went on to make."""
    failure: list[str]
    """The code and the message with which the program ends instead."""


class Write(TypedDict):
    """A call of the program that is no read."""

    action: ActionSummary
    input: NotRequired[dict[str, Any]]
    """Masked, and only if it is small."""


@runtime_checkable
class ProgramLink(Protocol):
    """The way to the pool of an attempt that runs a program."""

    clock: float
    """The time that the program sees, and the seed of its random numbers. Both are the same in every attempt."""
    seed: str
    recorded_steps: int

    def now(self) -> float: ...
    def without_slot(self) -> AbstractContextManager[None]: ...
    async def offered(self) -> list[ToolSpec]: ...
    async def snapshot(self) -> str | None: ...
    async def steps(self, after: int) -> list[Step]: ...
    async def record(self, number: int, step: Step) -> None: ...
    async def start(self, tool: str, arguments: dict[str, Any], nth: int) -> str: ...
    async def result(self, action_id: str) -> Result: ...
    async def is_held(self, action_id: str) -> bool: ...
    async def has_any_ended(self, action_ids: Iterable[str]) -> bool: ...
    async def halt(self) -> list[Write]: ...


def output_schema(function: Callable[..., Any]) -> dict[str, Any] | None:
    """The schema of what a tool's function says that it returns, if that can be told."""
    try:
        hint = typing.get_type_hints(innermost(function)[0])["return"]
        return TypeAdapter(hint).json_schema(mode="serialization")
    except Exception:  # a tool may return what pydantic cannot describe, such as a data frame
        return None
