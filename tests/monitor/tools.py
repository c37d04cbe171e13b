import logging

from pydantic import SecretStr

from executor_pool import Context, Deferred, Limit, Registry, RetryLater, ToolError, toolkit
from planner_client import Image
from tests.support.effects import hold_async, record, released

registry = Registry()
toolkit.run_code(registry)
log = logging.getLogger("shop")


@registry.tool(effect="read")
async def echo(text: str = ""):
    return text


@registry.tool(effect="read", rate="2/h", concurrency=3, limits=[Limit("per-text", rate="9/s", per="text")])
async def scarce(text: str = ""):
    return text


@registry.tool(effect="read", backoff=(0.01, 0.01))
async def flaky(ctx: Context, text: str):
    log.warning("trying %s", text)
    if ctx.attempt < 3:
        raise ConnectionError(text)
    return text


@registry.tool(effect="read")
async def picky(text: str):
    if not released(f"picky-{len(text)}") and text != "right":
        raise ToolError(f"Not {text}", code=f"length_{len(text)}")
    return text


@registry.tool(effect="read", breaker=(2, 3600), max_attempts=1)
async def down():
    raise ConnectionError


@registry.tool(effect="read")
async def slow():
    await hold_async("slow")


@registry.tool()
async def doubtful():
    raise TimeoutError


@registry.tool(approval=True)
async def refund(note: str, pin: SecretStr | None = None):
    record("refunds", note=note)


@registry.tool(effect="read", breaker=None, max_attempts=1)
async def ship(says: str, raises: str = "ToolError", gate: str = ""):
    if gate:
        await hold_async(gate)
    raise {"ToolError": ToolError, "KeyError": KeyError, "OSError": OSError}[raises](says)


@registry.tool(breaker=None)
async def charge(order: str):
    raise TimeoutError


@registry.tool(subject="order:{order}")
async def credit(ctx: Context, order: str, amount: int, role: str | None = None):
    log.warning("checked %s", amount)
    ctx.require_approval(f"Credit {amount} for {order}", role=role)
    return amount


@registry.tool(limits=[Limit("in-order", per="order", ordered=True)], breaker=None)
async def step(order: str, is_lost: bool = False):
    if is_lost:
        raise TimeoutError


@registry.tool(effect="read")
async def render(name: str):
    raise Deferred()


@registry.tool(undo=lambda ctx, arguments, output: None)
async def bundle(ctx: Context, text: str):
    await ctx.call("echo", {"text": text})


@registry.tool(key="{order}", cost=1234567.25)
async def invoice(order: str):
    if order.startswith("bad"):
        raise ToolError("No such order.")
    return "sent"


@registry.tool(approval=True)
async def mail(to: str, bcc: str | None = None, sender: str = "shop", body: str = ""):
    return [to, bcc, sender, len(body)]


@registry.tool(effect="read", limits=[Limit("tokens", rate="1000/min", weight="tokens")])
async def prompt(tokens: int, order: int = 0):
    pass


@registry.tool()
async def post(to: str):
    raise ToolError("The post office is shut.")


@registry.tool()
async def print_label():
    raise Deferred()


@registry.tool(effect="read")
async def look(picture: Image):
    pass


@registry.tool(effect="read", backoff=(3600, 3600))
async def later():
    raise RetryLater("The carrier is busy.", after=3600)


@registry.tool(effect="read", name="a_tool_with_a_name_" + "that_goes_on_" * 3 + "and_on")
async def long_named():
    pass
