"""What an attempt tells the ledger: notes while it runs, and a `Report` of its outcome."""

import asyncio
import logging
import math
from typing import Any, Protocol

from planner_client.core import codec
from planner_client.core.errors import ConfigError, did_you_mean
from planner_client.core.results import MILLIONTHS

from ..tools.context import reported
from ..tools.memory import Memory
from ..tools.tool import Tool
from .logs import AttemptLog
from .outcomes import Outcome, backoff

_log = logging.getLogger(__name__)

_RETRIED = ("retry", "crashed", "timeout")
_EXPECTED = ("refused", "invalid", "unauthorized")


class ReportSender(Protocol):
    loop: asyncio.AbstractEventLoop

    def send(self, report: Any) -> asyncio.Future[None]: ...


class Notes:
    """Sends an attempt's progress and checkpoints, one request at a time. Only the latest note of each kind goes."""

    __slots__ = ("_id", "_in_flight", "_lease", "_sender", "_unsent")

    def __init__(self, sender: ReportSender, action_id: str, lease: str) -> None:
        self._sender, self._id, self._lease = sender, action_id, lease
        self._unsent: dict[str, str] = {}
        self._in_flight = False

    def add(self, kind: str, text: str) -> None:
        """Any thread may call it."""
        waiting = bool(self._unsent)
        self._unsent[kind] = text
        if not waiting:
            self._sender.loop.call_soon_threadsafe(self.send)

    def send(self, last: bool = False) -> None:
        """The `last` notes do not wait for earlier ones, since they must go ahead of the outcome."""
        if not self._unsent or (self._in_flight and not last):
            return
        notes = {kind: self._unsent.pop(kind) for kind in list(self._unsent)}
        self._in_flight = True
        self._sender.send({"id": self._id, "lease": self._lease, **notes}).add_done_callback(self._on_sent)

    def _on_sent(self, _: object) -> None:
        self._in_flight = False
        self.send()


def describe(outcome: Outcome, tool: Tool, log: AttemptLog, *, is_news: bool) -> dict[str, Any]:
    """The fields of the report that the outcome and the tool's context give. A fault is logged if it `is_news`."""
    report: dict[str, Any] = {"kind": outcome.kind}
    if outcome.output is not None:
        report["output"] = outcome.output
        if log.secrets:
            report["shown_output"] = log.secrets.mask_json(outcome.output)
    if outcome.code:
        add_fault(report, outcome, tool, log, is_news=is_news)
    elif log.lines:
        report["report"] = codec.dumps({"logs": log.lines})
    if outcome.more:
        report |= outcome.more
    usage, cost = reported(log.ctx)
    if usage:
        report["usage"] = {name: weight for name, weight in usage.items() if _has_limit(tool, name)}
    if cost is not None:
        report["cost"] = round(cost * MILLIONTHS)
    return report


def add_fault(report: dict[str, Any], outcome: Outcome, tool: Tool, log: AttemptLog, *, is_news: bool) -> None:
    """Adds the masked error, and how long to wait before another attempt."""
    ctx, push_back = log.ctx, outcome.push_back
    message = codec.clean(log.mask(outcome.message), 4000)
    detail = outcome.detail and codec.clean(log.mask(outcome.detail)[-16_000:], 16_000)
    code = outcome.code if outcome.kind != "refused" or log.mask(str(outcome.code)) == outcome.code else "tool_error"
    report["error"], report["revision"] = {"code": code, "message": message}, tool.revision
    report["report"] = codec.dumps(codec.present(outcome=outcome.kind, detail=detail, logs=log.lines or None))
    after = (push_back and push_back.after) or 0
    if outcome.kind in _RETRIED:
        report["delay"] = math.ceil(1000 * max(after, backoff(tool, ctx.attempt)))
    if outcome.alone or (push_back and push_back.alone):
        report["alone"] = True
    elif push_back and after:
        named = push_back.limit if push_back.limit and _has_limit(tool, push_back.limit) else None
        report.update(codec.present(cool=math.ceil(1000 * after), limit=named))
    if is_news:
        level = logging.INFO if outcome.kind in _EXPECTED or push_back else logging.WARNING
        said = f"{message}\n{detail}" if detail else message
        _log.log(level, "%s (%s), attempt %d: %s", tool.name, ctx.action_id, ctx.attempt, said)


def memory_changes(memory: Memory, assigned: object) -> dict[str, Any]:
    """The fields that tell what the tool did to its run's memory. `assigned` is what `ctx.memory` is by now."""
    try:
        if assigned is not memory:
            memory.replace(assigned)
        return codec.present(memory=memory.changes() or None)
    except ConfigError as error:
        return {"memory_fault": codec.clean(str(error), 500)}


def _has_limit(tool: Tool, name: str) -> bool:
    if name not in tool.limits:
        _log.warning("%s has no limit named %r.%s", tool.name, name, did_you_mean(name, tool.limits))
    return name in tool.limits
