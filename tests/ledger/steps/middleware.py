"""A rule for middleware that raises. The worker's own `Attempt` makes the report, and the model follows the manual."""

import asyncio
from contextlib import nullcontext, suppress
from functools import cache
from types import SimpleNamespace

from hypothesis.stateful import precondition, rule

from executor_pool import Registry, RetryLater, ToolError
from executor_pool.tools.tool import Tool
from executor_pool.worker.attempt import Attempt

from .base import one_of, picks, twice
from .decisions import Decisions

ERRORS = {"refused": ToolError, "retry": RetryLater, "crashed": ValueError}
MOMENTS = ("before", "after", "meanwhile", "after_two_calls")
ENDINGS = ("returned", *ERRORS)


def promised(action, is_job, effect, when, raises, tool_ends):
    """The kind of outcome, by "What middleware may decide" in docs/call-rules.md, and how often the tool runs."""
    is_vouched = tool_ends in ("refused", "retry")
    runs = {"before": 0, "after_two_calls": 2 if is_vouched or effect != "write" else 1}.get(when, 1)
    if action.asks_about:
        return "retry", runs
    raises = "retry" if raises == "refused" and is_job and not (runs and tool_ends == "refused") else raises
    if when == "before":
        return "refused" if raises == "refused" else "retry", runs
    return "crashed" if effect != "read" and (when == "meanwhile" or not is_vouched) else raises, runs


@cache
def _tool(name, effect):
    async def scripted(ctx, arguments):
        return await ctx.state()

    return Tool(scripted, {"name": name, "effect": effect}, {"type": "object", "additionalProperties": True})


async def attempt_under_middleware(name, claimed, lease, when, raises, tool_ends):
    """The worker's report, and how often the tool ran."""
    loop, registry, runs, left_behind = asyncio.get_running_loop(), Registry(), [], []

    async def tool():
        runs.append(lease)
        await asyncio.sleep(0)
        if tool_ends != "returned":
            raise ERRORS[tool_ends]("The tool says so.")

    @registry.middleware
    async def wrapper(ctx, call_next):
        async def call():
            with suppress(Exception):
                await call_next()

        if when == "meanwhile":
            left_behind.append(loop.create_task(call()))
            await asyncio.sleep(0)
        for _ in range({"after": 1, "after_two_calls": 2}.get(when, 0)):
            await call()
        raise ERRORS[raises]("The middleware says so.")

    reports = []
    host = SimpleNamespace(
        loop=loop,
        tools={name: _tool(name, claimed["action"]["effect"])},
        registered={},
        middleware=registry._middleware,
        guard=nullcontext,
        state=tool,
        inner_calls=None,
        files=SimpleNamespace(must_store=lambda outcome: False, most_bytes=1000),
        ended=lambda attempt, report: reports.append(report),
    )
    claim = SimpleNamespace(lease=lease, is_fresh=lambda rate_limited: True, is_overdue=lambda: False)
    await Attempt(host, claim, claimed)._task
    (report,) = reports
    return report, len(runs)


class Middleware(Decisions):
    @precondition(lambda self: self.attempts)
    @rule(when=one_of(MOMENTS), raises=one_of(list(ERRORS)), tool_ends=one_of(ENDINGS), pick=picks, twice=twice)
    def raise_in_middleware(self, when, raises, tool_ends="returned", pick=0, twice=False):
        action, lease = attempt = self.attempts[-1 - pick % len(self.attempts)]
        claimed = self.claimed[attempt]
        name, effect = claimed["action"].get("via", action.tool), claimed["action"]["effect"]
        kind, due_runs = promised(
            action, "deferred" in claimed["action"] and effect != "read", effect, when, raises, tool_ends
        )
        report, runs = asyncio.run(attempt_under_middleware(name, claimed, lease, when, raises, tool_ends))
        assert (report["kind"], runs) == (kind, due_runs)
        self._report(kind, pick)  # for the model alone
        self._send(twice)
        self.rig.finish_together([report | {"delay": 0}])  # the backoff is drawn at random
        self.sent.append(self.rig.store.last)
