"""What a loop is made of: a model, its instructions and its limits."""

import asyncio
import inspect
import re
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from concurrent.futures import Future
from contextvars import copy_context
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from threading import Thread
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from ..core.calls import Budget, check_label
from ..core.codec import dumps
from ..core.errors import ConfigError
from ..core.results import Result
from ..judging.catalog import ToolSpec
from ..judging.limits import LimitFields
from ..providers.wording import OUTPUT_CHARS, PAGER, check_budget
from ..turns.search import MAX_TOOLS, check_max_tools
from ..turns.turn import BUILT_IN
from .model_limit import check_limits
from .prompt import Prompt

if TYPE_CHECKING:
    from pydantic import TypeAdapter

Model = Callable[[Prompt], Any]
"""Sync or async. It returns a `Reply`, a provider's response, or the final answer as text.

As a generator it yields pieces of its text, and then any of those if there is more to its turn than that text.
"""
Check = Callable[[list[Result], dict[str, Any]], bool | Awaitable[bool]]


@runtime_checkable
class PydanticModel(Protocol):
    """Any of pydantic-ai's models, which this package need not have installed."""

    def request(self, messages: Any, model_settings: Any, model_request_parameters: Any) -> Any: ...
    def request_stream(self, messages: Any, model_settings: Any, model_request_parameters: Any) -> Any: ...


def _taking_text(name: str, description: str, argument: str) -> ToolSpec:
    properties = {argument: {"type": "string", "minLength": 1}}
    schema = {"type": "object", "properties": properties, "required": [argument], "additionalProperties": False}
    return ToolSpec(name, description, schema)


ASK_USER = _taking_text("ask_user", "Ask the user for something that you need and no tool can tell you.", "question")
CANCEL_CALL = _taking_text(
    "cancel_call", "Withdraw an earlier call that is still pending, by the id in its reply.", "id"
)


@dataclass(frozen=True)
class Agent:
    """A model, its instructions and its caps. It holds no state, so one agent serves any number of runs.

    The caps count from the user's latest goal or follow-up.
    """

    model: Model | PydanticModel
    instructions: str = ""
    _: KW_ONLY
    name: str = "agent"
    """Saved with a run, so that a process with several agents knows which to resume it with."""
    max_turns: int = 25
    max_seconds: float | None = None
    """Pauses do not count."""
    max_tokens: int | None = None
    max_cost: float | None = None
    """Of models and tools together."""
    price: tuple[float, ...] = ()
    """Of a million tokens: input, output and, if they differ, input read from a cache and written to it."""
    max_failures: int = 4
    """The turns in a row in which one tool may fail."""
    check: Check | None = None
    """Given each turn's results and the run's memory; True ends the run as a success."""
    polling: Collection[str] = ()
    """Tools that may be called again and again with the same result."""
    ask_user: bool = False
    delegates: Sequence["Delegate"] = ()
    in_order: bool = False
    stop_on_failure: bool = False
    """A turn's calls run in order, and none after one that did not succeed."""
    output_chars: int = OUTPUT_CHARS
    context_chars: int = 200_000
    lease_seconds: float = 10
    """How long after its process dies a run can be taken over."""
    max_tools: int = MAX_TOOLS
    """With more tools than this, the model gets a search for tools in their place."""
    limits: Sequence[LimitFields] = ()
    """Each request to the model counts against these. A `weight` can read `tokens`."""
    max_attempts: int = 8
    """How often `serve` tries a turn whose model fails in a way that may pass."""
    summarise: bool | Model | PydanticModel = False
    """Turns that no longer fit `context_chars` are summarised by the model, or by this one, instead of dropped."""
    answer_type: Any = None
    """A type that pydantic can check. The final answer is then JSON that fits it."""
    audit: bool = True
    """The audit keeps the conversation, masked."""
    files: bool = True
    """The model is shown pictures and PDFs. Turn it off for one that reads only text."""

    def __post_init__(self) -> None:
        if not (callable(self.model) or isinstance(self.model, PydanticModel)):
            raise ConfigError(
                "model must be a callable, such as planner_client.models.OpenAIResponses(sdk, 'a-model'), "
                "or a pydantic-ai model, such as pydantic_ai.models.infer_model('google:a-model')."
            )
        caps = ("max_seconds", "max_tokens", "max_cost")
        for name in ("max_turns", "max_failures", "context_chars", "lease_seconds", "max_attempts", *caps):
            value = getattr(self, name)
            if not ((isinstance(value, int | float) and 0 < value < 1e12) or (value is None and name in caps)):
                raise ConfigError(f"{name} must be a number above 0, not {value!r}.")
        is_listed = isinstance(self.price, tuple | list) and len(self.price) in (0, 2, 3, 4)
        if not (is_listed and all(isinstance(each, int | float) and 0 <= each < 1e12 for each in self.price)):
            raise ConfigError("price takes the prices of a million input and output tokens, as in price=(3, 15).")
        if self.max_cost is not None and not all(agent.price for agent in with_delegates(self)):
            raise ConfigError(
                "max_cost needs the price of each model, also a delegate's, as in price=(3, 15). "
                "Give price=(0, 0) for one that is free, or that reports its own Reply.cost."
            )
        if isinstance(self.polling, str):
            raise ConfigError(f"polling takes a list of tool names, as in polling=[{self.polling!r}].")
        names = [*BUILT_IN, ASK_USER.name, CANCEL_CALL.name, *(delegate.name for delegate in self.delegates)]
        if len(set(names)) < len(names):
            raise ConfigError(f"Each delegate needs a name of its own, other than {', '.join(names[:5])}.")
        check_budget(self.output_chars)
        check_max_tools(self.max_tools)
        check_label("name", self.name)
        check_limits(self.limits)
        if not (isinstance(self.summarise, bool | PydanticModel) or callable(self.summarise)):
            raise ConfigError("summarise takes True, or the model that is to write the summaries.")
        if self.answer_type is not None:
            from pydantic import PydanticUserError  # slow to import, and most planners need none

            try:
                _ = self._instructions
            except PydanticUserError as error:
                raise ConfigError(f"answer_type must be a type that pydantic can check: {error.message}") from None

    @cached_property
    def _answers(self) -> "TypeAdapter[Any] | None":
        if self.answer_type is None:
            return None
        from pydantic import TypeAdapter

        return TypeAdapter(self.answer_type)

    @cached_property
    def _instructions(self) -> str:
        if not self._answers:
            return self.instructions
        form = f"Give your final answer as JSON alone, which fits this schema: {dumps(self._answers.json_schema())}"
        return f"{self.instructions}\n\n{form}".lstrip()


def answer_checker(agent: Agent) -> "TypeAdapter[Any] | None":
    """What checks a final answer, if the agent has an `answer_type`."""
    return agent._answers


def full_instructions(agent: Agent) -> str:
    """The agent's instructions, and the form that its final answer must have."""
    return agent._instructions


def with_delegates(agent: Agent) -> Iterator[Agent]:
    """The agent, and its delegates' at any depth."""
    yield agent
    for delegate in agent.delegates:
        yield from with_delegates(delegate.agent)


def lease_ms_of(agent: Agent) -> int:
    return max(1, round(agent.lease_seconds * 1000))


def own_tools(agent: Agent) -> list[ToolSpec]:
    """The tools that the loop answers itself."""
    return [PAGER, *([ASK_USER] if agent.ask_user else []), *map(delegate_tool, agent.delegates)]


@dataclass(frozen=True)
class Delegate:
    """An agent that another can hand a goal to. It works in a sub-run, with at most that one's rights."""

    name: str
    description: str
    agent: Agent = field(repr=False)
    _: KW_ONLY
    allow: Collection[str] | None = None
    read_only: bool = False
    budget: Budget | None = None
    planner: str | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise ConfigError(f"The delegate's name {self.name!r} must be 1 to 64 letters, digits, _ or -")

    @cached_property
    def _tool(self) -> ToolSpec:
        return _taking_text(self.name, f"{self.description} It sees only the goal that you give it.", "goal")


def delegate_tool(delegate: Delegate) -> ToolSpec:
    """The tool by which a model hands the delegate a goal."""
    return delegate._tool


async def invoke(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls a user's function. One that blocks gets a thread, so that the run's lease is still renewed."""
    if inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__):
        return await function(*args, **kwargs)
    if inspect.isasyncgenfunction(function):
        return function(*args, **kwargs)
    called: Future[Any] = Future()

    def call() -> None:
        if called.set_running_or_notify_cancel():
            try:
                called.set_result(function(*args, **kwargs))
            except BaseException as error:
                called.set_exception(error)

    # Not an executor's: its few threads would make runs queue for each other's models, and hold up the process's exit.
    Thread(target=copy_context().run, args=[call], name="planner-model", daemon=True).start()
    value = await asyncio.wrap_future(called)
    return await value if inspect.isawaitable(value) else value
