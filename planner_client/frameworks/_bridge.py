"""What the adapters share: a run's tools, and one call at a time, from a client of either kind."""

import asyncio
from collections.abc import Coroutine
from dataclasses import replace
from typing import Any, TypeVar

from .._blocking import inner_and_portal
from .._run import Run, scope_of
from ..core.errors import ConfigError
from ..judging.catalog import ToolSpec
from ..providers.endings import Ending, ending_of
from ..providers.formats import ToolCall
from ..providers.wording import PAGER, check_budget
from ..turns.search import check_max_tools, unwrapped, within
from ..turns.turn import Answer, Execution, names_for, offered

T = TypeVar("T")


class Bridge:
    def __init__(self, source: Any, output_chars: int, max_tools: int, files: bool) -> None:
        check_budget(output_chars)
        check_max_tools(max_tools)
        self.inner, self._portal = inner_and_portal(source)
        self._output_chars, self._max_tools = output_chars, max_tools
        self.shows_files = files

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

    async def tools(self, run: Run, others: int = 0) -> list[ToolSpec]:
        """`others` counts the agent's own tools, which take room in the same request."""
        return within(await offered(scope_of(run)), [PAGER], self._max_tools - others)

    async def is_write(self, run: Run, call: ToolCall) -> bool:
        """Whether the call is of a tool that changes anything."""
        scope = scope_of(run)
        name = (await names_for(scope)).tool(unwrapped(call).name)
        spec = (await scope.connection.submitter.catalog()).tools.get(name)
        return spec is not None and spec.effect != "read"

    async def call(
        self,
        run: Run,
        call: ToolCall,
        place: object,
        stop_reason: str | None,
        *,
        response: object = None,
        wait_for_approval: bool = True,
    ) -> Answer:
        """`place` is what the framework knows of the call that stays the same when it is resumed.

        `response` is the same of the model's response, for a `place` that another response may have too.
        """
        execution = Execution(
            run=scope_of(run),
            names=await names_for(scope_of(run)),
            turn={"framework": place},
            is_numbered_by_caller=response is not None,
            response=response,
            stop_reason=stop_reason,
            wait_for_approval=wait_for_approval,
            output_chars=self._output_chars,
        )
        answer = await execution.one(0, replace(call, cut_off=ending_of(stop_reason) is not Ending.WHOLE))
        return answer if self.shows_files else replace(answer, attachments=())
