"""What is logged during an attempt: tagged with its action, stripped of its secrets, kept for the audit."""

import logging
import traceback
from contextvars import ContextVar
from typing import Any
from urllib.parse import quote, quote_plus

from planner_client.protocol import codec

from ..tools.context import Context

_MOST_LINES = 100
_LONGEST_LINE = 2000


class AttemptLog:
    __slots__ = ("_spellings", "ctx", "lines")

    def __init__(self, ctx: Context, secrets: list[str]) -> None:
        self.ctx = ctx
        self.lines: list[dict[str, Any]] = []
        self._spellings = sorted(_spellings(secrets), key=len, reverse=True) if secrets else []

    @property
    def has_secrets(self) -> bool:
        return bool(self._spellings)

    def mask(self, text: str) -> str:
        for spelling in self._spellings:
            text = text.replace(spelling, codec.MASK)
        return text

    def mask_value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.mask(name): self.mask_value(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.mask_value(item) for item in value]
        return self.mask(value) if isinstance(value, str) else codec.MASK if str(value) in self._spellings else value

    def take(self, record: logging.LogRecord) -> None:
        ctx = self.ctx
        vars(record)["pool"] = {"action": ctx.action_id, "tool": ctx.tool, "run": ctx.run_id, "planner": ctx.planner}
        try:
            text = record.getMessage()
        except Exception:  # logging would print the arguments as they are
            text = f"{record.msg} {record.args!r}"
        record.msg, record.args = self.mask(text), None
        if record.exc_info and self._spellings:
            record.exc_text, record.exc_info = self.mask("".join(traceback.format_exception(*record.exc_info))), None
        if record.name.startswith("executor_pool.worker") or len(self.lines) > _MOST_LINES:
            return
        line = record.msg if len(self.lines) < _MOST_LINES else "[further lines are only in the worker's log]"
        self.lines.append({"at": record.created, "level": record.levelname, "text": codec.clean(line, _LONGEST_LINE)})


current: ContextVar[AttemptLog | None] = ContextVar("attempt_log", default=None)


def _spellings(secrets: list[str]) -> set[str]:
    """Each secret as it is, and as a repr, JSON or a URL would write it."""
    return {
        spelling
        for secret in filter(None, secrets)
        for spelling in (secret, repr(secret)[1:-1], codec.dumps(secret)[1:-1], quote(secret), quote_plus(secret))
    }


class _Factory:
    """Works where records are made, so that it holds for every handler, the user's own too."""

    def __init__(self) -> None:
        self._make = logging.getLogRecordFactory()

    def __call__(self, *args: Any, **kwargs: Any) -> logging.LogRecord:
        record = self._make(*args, **kwargs)
        if log := current.get():
            log.take(record)
        return record


def install() -> None:
    if not isinstance(logging.getLogRecordFactory(), _Factory):
        logging.setLogRecordFactory(_Factory())
