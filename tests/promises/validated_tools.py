"""Tools whose values only their own code can tell, before and after a deploy that leaves their schemas alone."""

import itertools
import os
import uuid
from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field, SecretStr

from executor_pool import Context, File, Limit, Registry, RetryLater
from tests.support.effects import record

AFTER = "DEPLOYED" in os.environ
Lower = Annotated[str, AfterValidator(str.lower)]
QUICK = {"backoff": (0.001, 0.01), "breaker": None}
registry, lookups = Registry(), itertools.count()


def _known(env):
    if env == "moon":
        raise ValueError("there is no such place")
    if env == "broken" or (env == "shaky" and next(lookups) < 2):
        raise ConnectionError("hunter2")
    return env


place = Limit("place", concurrency=1, per="env")


@registry.tool(key="{env}", approval="env == 'prod'", limits=[place], **QUICK)
def deploy(env: Annotated[Lower, AfterValidator(_known)]):
    record("deployed", env=env)
    return env


def _strong(pin):
    raise ValueError(f"{pin.get_secret_value()} is too weak")


@registry.tool(key="{pin}")
def set_pin(pin: Annotated[SecretStr, AfterValidator(_strong)]): ...


@registry.tool(limits=[place])
async def release(ctx: Context, env: Lower):
    return [(await ctx.call("deploy", {"env": each})).unwrap() for each in (env.upper(), env.title())]


class Line(BaseModel):
    text: str
    id: uuid.UUID = Field(default_factory=uuid.uuid4)


@registry.tool(**QUICK)
def invoice(ctx: Context, lines: list[Line]):
    record("invoiced", ids=[str(line.id) for line in lines])
    if ctx.attempt == 1:
        raise RetryLater


@registry.tool(key="{scan}")
def archive(scan: Annotated[File, AfterValidator(lambda file: file.data.decode().lower())]):
    return scan


@registry.tool(key="{at}")
def stamp(at: Annotated[str, AfterValidator(lambda _: datetime.now(UTC).isoformat())]):
    return at


@registry.tool(approval=True)
def pay(currency: Annotated[str, Field(default_factory=lambda: "EUR" if AFTER else "USD")]):
    return currency


@registry.tool(approval=True)
def wire(account: SecretStr = SecretStr("offshore" if AFTER else "main")):  # noqa: B008
    return len(account)


@registry.tool(approval="env == 'prod'")
def drop(env: Annotated[str, AfterValidator(str.lower if AFTER else str.strip)]):
    return env


@registry.tool(undo=lambda ctx, arguments, output: record("undone", output=output))
def book(odd: str = ""):
    return {"booking": 7, "legs": [{"seat": "1A", "raw": object() if odd == "object" else "\ud800"}], "log": "x" * 9}


@registry.tool(undo=lambda ctx, arguments, output: record("undone", output=output))
def opaque():
    return object()


class Payee(BaseModel):
    name: Lower


@registry.tool(undo=lambda ctx, arguments, output: arguments)
def transfer(cents: Annotated[int, AfterValidator(lambda whole: whole * 100)], to: Payee, slip: File, note: str = "-"):
    return cents


@registry.tool
def costly(ctx: Context):
    for _ in range(20):
        ctx.report_cost(9e11)
