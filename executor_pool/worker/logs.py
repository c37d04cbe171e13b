"""Logs as text or JSON. A line of an attempt is tagged with its action, stripped of secrets and kept for the audit."""

import json
import logging
import traceback
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, quote_plus

from planner_client.protocol import codec

from ..tools.context import Context

_MOST_LINES = 100
_LONGEST_LINE = 2000
_TAGS = "executor_pool"  # `extra=` may not name an attribute that a record already has, so this is no common word
_CELERYS_LOGGERS = ("celery", "celery.task", "multiprocessing")


class AttemptLog:
    __slots__ = ("_spellings", "ctx", "lines", "trace_id")

    def __init__(self, ctx: Context, secrets: list[str]) -> None:
        self.ctx = ctx
        self.trace_id: str | None = None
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
        vars(record)[_TAGS] = {
            "action": ctx.action_id,
            "tool": ctx.tool,
            "attempt": ctx.attempt,
            "run": ctx.run_id,
            "planner": ctx.planner,
            "trace": self.trace_id,
        }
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


class _JsonFormatter(logging.Formatter):
    """One line of ASCII for each record. Fields given as `extra=` are left out, since they are not masked."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **vars(record).get(_TAGS, {}),
            "exception": self.formatException(record.exc_info) if record.exc_info else record.exc_text,
            "stack": record.stack_info,
        }
        return json.dumps(codec.present(**line))


def configure(log_format: str) -> None:
    """Logs to standard error, unless Celery or the user has set up handlers. For "json", those write JSON."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    if log_format == "json":
        logging.captureWarnings(True)
        for name in (None, *_CELERYS_LOGGERS):
            for handler in logging.getLogger(name).handlers:
                handler.setFormatter(_JsonFormatter())
