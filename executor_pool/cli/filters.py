"""The options that make a `Filter`, and times as people type them."""

import re
import time
from datetime import datetime
from typing import Annotated, Any

import typer

from planner_client.core.errors import ConfigError

from ..audit.filter import Filter

_AGE = re.compile(r"(\d{1,6}(?:\.\d+)?) ?([smhdw])")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def _option(name: str, text: str) -> Any:
    return typer.Option(name, help=text, rich_help_panel="Filter", show_default=False)


def read_filter(
    status: Annotated[list[str] | None, _option("--status", "In this status; may be given several times.")] = None,
    tool: Annotated[str | None, _option("--tool", "Calls of this tool.")] = None,
    planner: Annotated[str | None, _option("--planner", "Made by this planner.")] = None,
    tenant: Annotated[str | None, _option("--tenant", "For this tenant.")] = None,
    user: Annotated[str | None, _option("--user", "For this user.")] = None,
    run_id: Annotated[str | None, _option("--run", "In the run with this id.")] = None,
    error: Annotated[str | None, _option("--error", "With this error code.")] = None,
    message: Annotated[str | None, _option("--message", "With this text in the error's message.")] = None,
    key: Annotated[str | None, _option("--key", "With this key, or idempotency key.")] = None,
    subject: Annotated[str | None, _option("--subject", "About this subject, such as order:A17.")] = None,
    text: Annotated[str | None, _option("--text", "With this text in the arguments.")] = None,
    since: Annotated[str | None, _option("--since", "Submitted since: an age such as 2h, or a date and time.")] = None,
    until: Annotated[str | None, _option("--until", "Submitted before: an age, or a date and time.")] = None,
) -> Filter:
    return Filter(
        status=[word.strip().lower() for words in status for word in words.split(",")] if status else None,
        tool=tool,
        planner=planner,
        tenant=tenant,
        user=user,
        run_id=run_id,
        error=error,
        message=message,
        key=key,
        subject=subject,
        text=text,
        since=None if since is None else moment("--since", since),
        until=None if until is None else moment("--until", until),
    )


def moment(option: str, text: str) -> float:
    """Unix seconds for an age, or for a date and time, which is local unless it has an offset."""
    if age := _AGE.fullmatch(text.strip()):
        return time.time() - float(age[1]) * _SECONDS[age[2]]
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (OverflowError, ValueError):
        raise ConfigError(
            f"{option} takes an age with a unit (90s, 15m, 2h, 30d, 4w) or a date and time "
            f"(2026-03-01 or '2026-03-01 14:30'), not {text!r}."
        ) from None
