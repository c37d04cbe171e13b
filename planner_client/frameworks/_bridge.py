"""What the adapters share: a run's tools, and one call at a time, from a client of either kind."""

import asyncio
from collections.abc import Coroutine
from dataclasses import replace
from typing import Any, TypeVar

from .._blocking import Blocking
from .._run import Run
from .._turns.formats import ToolCall, definition
from .._turns.turn import Answer, Execution, names_for, offered
from .._turns.wording import PAGER, check_budget
from ..protocol.catalog import ToolSpec
from ..protocol.errors import ConfigError

T = TypeVar("T")


class Bridge:
    def __init__(self, source: Any, output_chars: int) -> None:
        check_budget(output_chars)
        self._portal = source._portal if isinstance(source, Blocking) else None
        self.inner: object = source._inner if self._portal else source
        self._output_chars = output_chars

    @property
    def run(self) -> Run:
        if not isinstance(self.inner, Run):
            raise ConfigError(f"This takes a run, as in client.run('ticket-7'), not a {type(self.inner).__name__}.")
        return self.inner

    async def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """Awaits `work` on the loop that the client belongs to."""
        return await (asyncio.wrap_future(self._portal.start(work)) if self._portal else work)

    def block(self, work: Coroutine[Any, Any, T]) -> T:
        if self._portal is None:
            work.close()
            raise ConfigError("An agent that is not async needs a SyncClient. Use one, or call the agent with await.")
        return self._portal.run(work)

    async def tools(self, run: Run) -> list[ToolSpec]:
        _, tools = await offered(run)
        return [replace(tool, schema=definition("anthropic", tool)["input_schema"]) for tool in (*tools, PAGER)]

    async def call(self, run: Run, call: ToolCall, place: object, *, wait_for_approval: bool = True) -> Answer:
        """`place` is what the framework knows of the call that stays the same when it is resumed."""
        execution = Execution(
            run=run,
            names=await names_for(run),
            turn={"framework": place},
            wait_for_approval=wait_for_approval,
            output_chars=self._output_chars,
        )
        return await execution.one(0, call)
