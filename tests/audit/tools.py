import logging
import time

from pydantic import SecretStr

from executor_pool import Context, Deferred, Registry, RetryLater, ToolError
from tests.support import effects

registry = Registry()
log = logging.getLogger("tools")


@registry.tool(effect="read", cost=0.25)
async def echo(value: object = None) -> object:
    """Returns its argument."""
    return value


@registry.tool(effect="read", backoff=(0.001, 0.001))
async def flaky(ctx: Context, text: str = "trying") -> int:
    """Works at the third attempt."""
    log.warning("%s %s", text, ctx.attempt)
    if ctx.attempt < 3:
        raise RetryLater()
    return ctx.attempt


def _send(ctx, **facts):
    if not effects.released(facts["to"].split("/")[0]):
        raise ToolError(f"The provider is down for {facts['to']}")
    effects.record(facts["to"].split("/")[0], key=ctx.idempotency_key, **facts)
    return "sent"


@registry.tool()
async def send(ctx: Context, to: str, body: str = "") -> str:
    """Fails until the test releases `to`, up to its first slash."""
    return _send(ctx, to=to, body=body)


@registry.tool(key="{to}")
async def send_once(ctx: Context, to: str, body: str = "") -> str:
    """As send, with a key."""
    return _send(ctx, to=to)


@registry.tool()
async def login(ctx: Context, to: str, password: SecretStr) -> str:
    """As send, with a secret."""
    log.warning("with %s", password.get_secret_value())
    return _send(ctx, to=to, password=password.get_secret_value())


@registry.tool(breaker=None)  # many tests share it
async def crash(ctx: Context, to: str) -> str:
    """Ends unknown until the test releases `to`."""
    if not effects.released(to):
        raise OSError("cut off")
    return _send(ctx, to=to)


@registry.tool(approval=True)
async def refund(ctx: Context, to: str) -> str:
    """As send, after approval."""
    return _send(ctx, to=to)


@registry.tool(effect="read", max_attempts=1)
async def garble() -> str:
    """Logs and raises text that is not Unicode."""
    log.warning("\0\ud800")
    raise OSError("\0\ud800")


@registry.tool(subject="order:{order}")
async def credit(ctx: Context, order: str, amount: int) -> int:
    """Asks a person about any amount over 100, and then waits for the outside world."""
    if amount > 100:
        ctx.require_approval(f"Credit {amount}")
    raise Deferred(token=order)


@registry.tool(queue="unserved")
async def stuck() -> None:
    """Waits, since the tests' worker does not serve its queue."""


@registry.tool(effect="read", max_attempts=1, breaker=None)
async def throw(kind: str, text: str) -> None:
    """Raises an exception that nobody expected."""
    raise {"OSError": OSError, "EOFError": EOFError}[kind](text)


@registry.tool(effect="read")
async def price() -> int:
    """Gives another figure each time."""
    return time.time_ns()


@registry.tool()
async def charge(to: str, amount: int) -> int:
    """Always works."""
    effects.record(to, amount=amount)
    return amount


@registry.tool()
async def checkout(ctx: Context, to: str, fixed_price: bool = False) -> int:
    """Charges, and then fails until the test releases `to`."""
    amount = 5 if fixed_price else (await ctx.call("price")).output
    charged = await ctx.call("charge", {"to": to, "amount": amount})
    if not effects.released(to):
        raise ToolError("The warehouse is down.")
    return charged.unwrap()


@registry.tool()
async def open_account(pin: SecretStr | None = None) -> str:
    """Returns its secret, or else a card's number as a bank shows it."""
    return pin.get_secret_value() if pin else "************4242"


@registry.tool()
async def enrol(ctx: Context, to: str, pin: str | None = None) -> list:
    """Opens an account, and then fails until the test releases `to`."""
    opened = await ctx.call("open_account", {"pin": pin})
    if not effects.released(to):
        raise ToolError("The post is down.")
    return [opened.duplicate, opened.output_lost]


@registry.tool(approval=True)
async def wire(pin: SecretStr) -> None:
    """Needs an approver."""


@registry.tool(approval=True, approvers="user")
async def top_up(pin: SecretStr) -> None:
    """Needs its user's word."""


@registry.tool(breaker=None)
async def unlock(job: str, pin: SecretStr, is_cut_off: bool = False) -> None:
    """Waits for the outside world, or ends unknown."""
    raise OSError("cut off") if is_cut_off else Deferred(token=job)
