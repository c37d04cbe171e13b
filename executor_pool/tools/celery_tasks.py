"""An existing Celery task as a tool."""

import inspect
import math
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

from planner_client.core.codec import present
from planner_client.core.errors import ConfigError
from planner_client.judging.limits import format_window, parse_duration

from .context import Context
from .signals import RetryLater


def is_task(function: object) -> bool:
    return "celery" in sys.modules and isinstance(function, sys.modules["celery"].Task)


def as_function(task: Any) -> tuple[Callable[..., Any], dict[str, Any]]:
    """A function that runs the task's body here, and the options that the task's own settings stand for."""
    from celery.exceptions import Retry

    @wraps(task.run)
    def run(*, _pool_context: Context, **arguments: Any) -> Any:
        # In an eager request, `self.retry()` raises and sends no message.
        ctx, eager = _pool_context, {"called_directly": False, "is_eager": True, "delivery_info": {}}
        task.push_request(id=ctx.action_id, retries=ctx.attempt - 1, args=(), kwargs=arguments, **eager)
        try:
            return task.run(**arguments)
        except Retry as retry:
            raise RetryLater(after=retry.when, alone=True) from retry
        finally:
            task.pop_request()

    parameters = [
        parameter
        for parameter in inspect.signature(task.run).parameters.values()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    context = inspect.Parameter("_pool_context", inspect.Parameter.KEYWORD_ONLY, annotation=Context)
    vars(run)["__signature__"] = inspect.Signature([*parameters, context])
    return run, _options(task)


def _options(task: Any) -> dict[str, Any]:
    """The task's limits as a tool's options. Its app's defaults and annotations are among its attributes."""
    return present(
        max_attempts=None if task.max_retries is None else task.max_retries + 1,
        rate=_rate(task.rate_limit),
        timeout=min(filter(None, (task.soft_time_limit, task.time_limit)), default=None),
        expires_in=task.expires if isinstance(task.expires, int | float) else None,
    )


def _rate(limit: str | float | None) -> str | None:
    """Celery's count may be a fraction, and is for a second unless a unit follows."""
    count, _, unit = str(limit or 0).partition("/")
    try:
        starts, ms = float(count), parse_duration(unit or "s")
    except (ValueError, ConfigError):
        raise ConfigError(f"The task's rate_limit {limit!r} must be like '10/s', '100/m' or '2/h'.") from None
    if not starts:
        return None
    whole = max(1, int(starts))
    return format_window(whole, math.ceil(ms * whole / starts))
