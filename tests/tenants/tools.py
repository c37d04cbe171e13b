from executor_pool import Context, Deferred, File, Registry, ToolError
from tests.support.effects import hold_async, record, released

registry = Registry()


def whose(ctx):
    return [ctx.tenant, ctx.user]


@registry.tool
async def send(ctx: Context, text: str = "") -> list:
    return whose(ctx)


@registry.tool(effect="read", cache_for=600)
async def mailbox(ctx: Context) -> list:
    return whose(ctx)


@registry.tool(effect="read", cache_for=600, shared=True)
async def prices(ctx: Context) -> list:
    return whose(ctx)


@registry.tool(key="{ctx.planner} {order}", approval=True)
async def refund(order: str) -> str:
    return "Refunded"


@registry.tool
async def export(text: str) -> dict:
    return {"file": File(text.encode(), "export.txt")}


@registry.tool
async def render(job: str) -> str:
    raise Deferred(token=job)


@registry.tool
async def transcribe(job: str) -> str:
    raise Deferred(token=job)


@registry.tool(concurrency=1)
async def narrow(ctx: Context) -> None:
    record(f"narrow-{ctx.planner}", tenant=ctx.tenant)


async def take_back(ctx: Context, arguments: dict, output: list) -> list:
    return whose(ctx)


@registry.tool(undo=take_back)
async def relay(ctx: Context, as_user: str | None = None) -> list:
    return (await ctx.call("send", user=as_user)).unwrap()


@registry.tool
async def fragile(ctx: Context) -> list:
    if not released(ctx.planner):
        raise ToolError("Not yet.")
    return whose(ctx)


async def look_up(ctx: Context) -> list:
    return whose(ctx)


@registry.tool(reconcile=look_up)
async def crash() -> list:
    raise ConnectionError


async def together(gate):
    """Lets a test start several calls, each with the memory as it was, before any of them ends."""
    if gate:
        record(gate)
        await hold_async(gate)


@registry.tool
async def add_to_cart(ctx: Context, item: str, gate: str = "") -> None:
    ctx.memory.setdefault("cart", []).append(item)
    ctx.memory["count"] = ctx.memory.get("count", 0) + 1
    await together(gate)


async def fill(ctx: Context, name: str, gate: str = "") -> None:
    ctx.memory[name] = "x" * 60_000
    await together(gate)


registry.add(fill)
registry.add(fill, name="fill_as_read", effect="read")


@registry.tool
async def spoil(ctx: Context) -> str:
    ctx.memory.setdefault("cart", []).append(object())
    return "done"


@registry.tool
def start_over(ctx: Context, memory: dict | None):
    ctx.memory = memory
