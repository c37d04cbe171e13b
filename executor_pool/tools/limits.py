"""Limits as users write them."""

import re
from dataclasses import KW_ONLY, dataclass

from planner_client.core.errors import ConfigError
from planner_client.judging.expressions import Expression
from planner_client.judging.limits import Rate, parse_rate

NAME = re.compile(r"[\w.-]{1,128}", re.ASCII)


@dataclass(frozen=True)
class Limit:
    """A pool-wide limit, shared by every tool that lists one of this name in `limits=`.

    `per` keeps a separate limit for each value of an expression, such as "ctx.tenant". `weight`
    makes a call count for more than one start, such as "len(prompt) / 4 + max_tokens". Tools that
    share a limit may differ in these two. `pace` spreads starts evenly over the window.
    With `ordered`, the calls of each key run one at a time, in the order of their submission.
    """

    name: str
    _: KW_ONLY
    rate: Rate | None = None
    concurrency: int | None = None
    per: str | None = None
    weight: str | int | None = None
    pace: bool = False
    ordered: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and NAME.fullmatch(self.name)):
            raise ConfigError(f"A limit's first argument is its name (letters, digits, _ . -), not {self.name!r}.")
        if self.concurrency is not None and (type(self.concurrency) is not int or self.concurrency < 1):
            raise ConfigError(f"concurrency must be a whole number from 1 up, not {self.concurrency!r}.")
        if self.ordered and self.concurrency not in (None, 1):
            raise ConfigError(f"The ordered limit {self.name} runs one call at a time. Remove its concurrency.")
        if not parse_rate(self.rate) and (self.pace or self.weight is not None):
            raise ConfigError(f"The limit {self.name} needs a rate, since pace and weight apply to one.")
        for part, text in (("per", self.per), ("weight", self.weight)):
            if callable(text) or "{" in str(text):
                raise ConfigError(f"{part} is an expression in text, without braces, like 'ctx.tenant' or 'len(q)'.")
            if text is not None:
                Expression(str(text))


def limit_name(limit: Limit | str) -> str:
    return limit.name if isinstance(limit, Limit) else str(limit)
