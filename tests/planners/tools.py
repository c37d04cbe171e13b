from pydantic import SecretStr

from executor_pool import Context, Deferred, Limit, Registry, ToolError
from tests.support.effects import hold_async, record

registry = Registry()


def done(ctx, what):
    record("done", run=ctx.run_id, what=what, tenant=ctx.tenant, user=ctx.user, metadata=ctx.metadata)
    return what


@registry.tool(effect="read")
async def echo(value: object = None):
    """Returns its argument."""
    return value


@registry.tool
async def book(ctx: Context, seat: str, count: int = 1, extras: tuple[str, ...] = ()):
    """Books a seat."""
    return {"booked": done(ctx, seat), "count": count, "extras": extras}


@registry.tool(approval=True)
async def refund(ctx: Context, order: str):
    """Refunds an order."""
    return done(ctx, order)


@registry.tool
async def slow(ctx: Context, gate: str):
    """Waits for the test."""
    done(ctx, gate)
    ctx.progress("waiting", done=1, total=2)
    await hold_async(gate)
    return "released"


@registry.tool(approval=True)
async def guarded(ctx: Context, gate: str):
    """Waits for a person, and then for the test."""
    ctx.progress("waiting", done=1, total=2)
    await hold_async(gate)


@registry.tool
async def render(job: str):
    """Is finished from outside."""
    raise Deferred(token=job, timeout=600)


@registry.tool
async def careful(ctx: Context):
    """Asks for approval once it runs."""
    ctx.require_approval("Go on?")
    return done(ctx, "careful")


@registry.tool
async def crash(ctx: Context):
    """Fails after it has taken effect."""
    raise OSError(done(ctx, "crash"))


@registry.tool(effect="idempotent", max_attempts=1)
async def charge(ctx: Context):
    """Fails after it may have taken effect."""
    raise OSError(done(ctx, "charge"))


@registry.tool(effect="read")
async def refuse(why: str = "No."):
    """Always fails."""
    raise ToolError(why)


@registry.tool(effect="read")
async def text(unit: str, times: int):
    """A long output."""
    return unit * times


@registry.tool(effect="read", cost=0.5)
async def priced(n: int):
    """Costs something."""
    return n


@registry.tool(effect="read")
async def count(ctx: Context):
    """Counts in the run's memory."""
    ctx.memory["count"] = ctx.memory.get("count", 0) + 1
    return ctx.memory["count"]


@registry.tool(effect="read")
async def login(password: SecretStr):
    """Takes a secret."""
    return f"in with {password.get_secret_value()}"


@registry.tool
async def export(ctx: Context):
    """Starts a job, and asks for approval when it looks at that again."""
    if not ctx.checkpoint:
        ctx.save_checkpoint("started")
        raise Deferred(poll=0.3)
    ctx.require_approval("Publish it?")
    return done(ctx, "exported")


@registry.tool(approval=True)
async def wipe(ctx: Context):
    """Needs two approvals."""
    ctx.require_approval("Really?")
    return done(ctx, "wiped")


@registry.tool(limits=[Limit("line", per="line", ordered=True)])
async def in_line(ctx: Context, line: str, gate: str = "", crashes: bool = False):
    """Runs after the earlier calls of its line."""
    if gate:
        await hold_async(gate)
    if crashes:
        raise OSError
    return done(ctx, "in line")


@registry.tool(effect="read")
async def spawn(ctx: Context, gate: str):
    """Submits a booking for later, and waits for the test."""
    await ctx.submit("book", {"seat": "later"}, delay=3600)
    ctx.progress("submitted")
    await hold_async(gate)


async def own_name(ctx, arguments):
    return ctx.tool


ODD_NAMES = ["files.read", "files_read", "read_output", "x" * 70 + "a", "x" * 70 + "b"]
for name in ODD_NAMES:
    registry.add(own_name, name=name, description="Returns its name.", schema={"type": "object"}, effect="read")
