"""What an agent takes as a limit on its model's requests."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from ..core.errors import ConfigError
from ..judging.expressions import Expression
from ..judging.limits import LimitFields, limit_figures, limit_use

TOKEN_NAMES = ("tokens", "input_tokens", "output_tokens")
expression = cache(Expression)


def check_limits(limits: Sequence[LimitFields]) -> None:
    if not (isinstance(limits, list | tuple) and all(isinstance(limit, LimitFields) for limit in limits)):
        raise ConfigError("limits takes a list, as in limits=[Limit('model', rate='200000/min', weight='tokens')].")
    for limit in limits:
        texts = [text for part, text in limit_use(limit).items() if part != "name"]
        if limit_figures(limit).get("ordered") or any(expression(text).arguments - set(TOKEN_NAMES) for text in texts):
            raise ConfigError(
                f"An agent's limits cannot be ordered, and can read only ctx, {', '.join(TOKEN_NAMES)}. "
                f"Change {limit.name}."
            )


def check_figures(limits: Iterable[LimitFields]) -> None:
    """A limit is one for the whole pool, so the agents of one process must agree on it."""
    known: dict[str, dict[str, Any]] = {}
    for limit in limits:
        if known.setdefault(limit.name, limit_figures(limit)) != limit_figures(limit):
            raise ConfigError(f"Two agents give the limit {limit.name} different figures. Share one, or rename one.")
