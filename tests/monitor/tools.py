import logging

from pydantic import SecretStr

from executor_pool import Context, Limit, Registry, ToolError
from tests.support.effects import hold_async, record, released

registry = Registry()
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
