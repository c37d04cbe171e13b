"""Logs as text or JSON. A line of an attempt is tagged with its action, stripped of secrets and kept for the audit."""

import json
import logging
import sys
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from planner_client.core import codec
from planner_client.core.masking import Secrets

from ..tools.context import Context, mask_with, takes_notes

_MOST_LINES = 100
_LONGEST_LINE = 2000
_TAGS = "executor_pool"  # `extra=` may not name an attribute that a record already has, so this is no common word
_CELERYS_LOGGERS = ("celery", "celery.task", "multiprocessing")


class AttemptLog:
    __slots__ = ("ctx", "helpers", "lines", "secrets", "trace_id", "unfinished")

    def __init__(self, ctx: Context, secrets: list[str]) -> None:
        self.ctx = ctx
        self.trace_id: str | None = None
        self.lines: list[dict[str, Any]] = []
        self.secrets = Secrets(secrets) if secrets else None
        self.unfinished: dict[Callable[[bytes], None], bytearray] | None = None
        """What was printed and ends no line yet, by the function that logs it."""
        self.helpers: set[Future[Any]] | None = None
        """What still runs for the attempt on the loop's default executor."""
        if self.secrets:
            mask_with(ctx, self.secrets.mask)
            _in_use.add(self.secrets)

    def mask(self, text: str) -> str:
        return self.secrets.mask(text) if self.secrets else text

    def keep_secret(self, secret: str) -> None:
        """For one that the tool comes to know while it runs."""
        if not self.secrets:
            self.secrets = Secrets([])
            mask_with(self.ctx, self.secrets.mask)
            if takes_notes(self.ctx):  # the attempt has not ended
                _in_use.add(self.secrets)
        self.secrets.add(secret)

    def close(self) -> None:
        while self.unfinished:
            emit, held = self.unfinished.popitem()
            emit(bytes(held))
        if self.secrets:
            _in_use.discard(self.secrets)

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
        # `logging.makeLogRecord` fills its record in only later.
        if record.name is None or record.name.startswith("executor_pool.worker") or len(self.lines) > _MOST_LINES:
            return
        line = codec.clean(_message(vars(record)), _LONGEST_LINE)
        if trace := _traceback(record.exc_info):
            line += "\n" + codec.clean(trace[-_LONGEST_LINE:].rstrip(), _LONGEST_LINE)
        if len(self.lines) == _MOST_LINES:
            line = "[further lines are only in the worker's log]"
        self.lines.append({"at": record.created, "level": record.levelname, "text": line})


current: ContextVar[AttemptLog | None] = ContextVar("attempt_log", default=None)
_in_use: set[Secrets] = set()
"""Those of all running attempts, for a line from a thread that belongs to none."""


class MaskedError(Exception):
    """Stands in for an exception that shows a secret. Its text is that exception's traceback, masked."""


def _message(fields: dict[str, Any]) -> str:
    try:
        return str(fields["msg"]) % fields["args"] if fields["args"] else str(fields["msg"])
    except Exception:  # logging would print the arguments as they are
        with suppress(Exception):
            return f"{fields['msg']} {fields['args']!r}"
    return "[a message that cannot be shown]"


def _traceback(exc_info: Any) -> str:
    """Takes what `exc_info=` takes."""
    error = exc_info[1] if isinstance(exc_info, tuple) else sys.exception() if exc_info is True else exc_info
    return "".join(traceback.format_exception(error)) if isinstance(error, BaseException) else ""


class _MaskedFields(dict[str, Any]):
    """A record's attributes, since `extra=` and `makeLogRecord` add theirs after the record is made.

    Only what shows a secret is changed, so that formatters such as structlog's find the shape that they expect.
    """

    def __init__(self, fields: dict[str, Any], secrets: list[Secrets]) -> None:
        super().__init__(fields)
        self._secrets = secrets
        self._mask()

    def __setitem__(self, name: str, value: Any) -> None:
        for secrets in self._secrets:
            value = secrets.mask_value(value)
        super().__setitem__(name, value)

    def __reduce__(self) -> Any:
        return dict, (dict(self),)

    def update(self, *args: Any, **kwargs: Any) -> None:
        added = dict(*args, **kwargs)
        super().update(added)
        self._mask()
        for name in added.keys() - {"msg", "args", "exc_info"}:
            self[name] = added[name]

    def _mask(self) -> None:
        for secrets in self._secrets:
            message = self["msg"]
            if isinstance(message, dict) and not self["args"]:
                super().update(msg=secrets.mask_value(message | _masked_error(message, secrets)))
            elif (masked := secrets.mask(text := _message(self))) != text:
                super().update(msg=masked, args=())
            super().update(_masked_error(self, secrets))


def _masked_error(fields: dict[str, Any], secrets: Secrets) -> dict[str, Any]:
    trace = _traceback(fields.get("exc_info"))
    masked = secrets.mask(trace)
    return {} if masked == trace else {"exc_info": (MaskedError, MaskedError(masked.rstrip()), None)}


class _Factory:
    """Works where records are made, so that it holds for every handler, the user's own too."""

    def __init__(self) -> None:
        self._make = logging.getLogRecordFactory()

    def __call__(self, *args: Any, **kwargs: Any) -> logging.LogRecord:
        record, log = self._make(*args, **kwargs), current.get()
        if secrets := list(_in_use) if log is None else [log.secrets] if log.secrets else None:
            record.__dict__ = _MaskedFields(vars(record), secrets)
        if log:
            log.take(record)
        return record


def install() -> None:
    if not isinstance(logging.getLogRecordFactory(), _Factory):
        logging.setLogRecordFactory(_Factory())


class _JsonFormatter(logging.Formatter):
    """One line of ASCII for each record. Fields given as `extra=` are left out."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _message(vars(record)),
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
