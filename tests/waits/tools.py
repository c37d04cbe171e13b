import asyncio
import logging
from decimal import Decimal

from pydantic import SecretStr

from executor_pool import Context, Deferred, Limit, OutcomeUnknown, Registry, RetryLater, ToolError
from tests.support.effects import hold_async, record, released

registry = Registry()
one_order = Limit("order", per="order", ordered=True)
one_line = Limit("line", concurrency=1)


@registry.notifier
def notify(ctx, request):
    record("notices", id=request.action_id, summary=request.summary, role=request.role, arguments=request.arguments)


@registry.tool(key="{name}")
async def render(ctx: Context, name: str, job: str | None = None, slow: bool = False, crash: bool = False):
    record(name, token=ctx.completion_token)
    logging.getLogger("httpx").warning("POST https://farm.example/jobs?reference=%s", ctx.completion_token)
    if slow:
        await hold_async(name)
    if crash:
        raise OutcomeUnknown("The reply was lost.")
    raise Deferred(token=job)


@registry.tool
def encode(ctx: Context, name: str):
    record(name, polls=ctx.checkpoint, attempt=ctx.attempt, stop=(stop := ctx.should_stop))
    if stop:
        raise ToolError("The job was stopped.")
    if released(name):
        return "encoded"
    ctx.save_checkpoint((ctx.checkpoint or 0) + 1)
    raise Deferred(poll=0.05)


@registry.tool
def print_job(ctx: Context, name: str):
    record(name, job=ctx.checkpoint, stop=ctx.should_stop)
    if ctx.should_stop:
        raise ToolError("The job was stopped.")
    ctx.save_checkpoint(f"job-{name}")
    raise Deferred(cancellable=True)


@registry.tool(key="{order}", cost="amount")
def cancel_order(ctx: Context, order: str, amount: int, role: str | None = "finance", pin: SecretStr | None = None):
    try:
        ctx.require_approval(f"Refund {amount} {pin.get_secret_value() if pin else ''}".strip(), role=role)
    except Exception:
        record(order, swallowed=True)
    record(order, amount=amount, attempt=ctx.attempt)
    return amount


@registry.tool(key="{order}", approval=True, approvers="finance", cost="amount")
def pay(order: str, amount: int, currency: str = "USD", pin: SecretStr | None = None):
    return [amount, currency, pin and pin.get_secret_value()]


@registry.tool(limits=[one_order], backoff=(0.05, 0.05))
async def set_address(ctx: Context, order: str, how: str = "retry"):
    if how == "retry" and ctx.attempt < 3:
        raise RetryLater(alone=True)
    if how == "doubt":
        raise OutcomeUnknown("The reply was lost.")
    record(order, step="address")


@registry.tool(limits=[one_order])
def ship(order: str):
    record(order, step="ship")


@registry.tool(limits=[one_order])
async def ship_whole(ctx: Context, order: str):
    return (await ctx.call("ship", {"order": order})).status


@registry.tool(limits=[one_order])
def move_and_ship(ctx: Context, order: str, how: str = "well"):
    handles = [ctx.submit("set_address", {"order": order, "how": how})]
    handles += [ctx.submit("ship", {"order": order})] if how == "well" else []
    return [handle.result().status for handle in handles]


@registry.tool(effect="read")
def job_state(name: str):
    record(name, looked=True)
    return released(name)


@registry.tool
async def await_job(ctx: Context, name: str):
    await ctx.call("inner", {"name": f"start-{name}"})
    if (await ctx.call("job_state", {"name": name})).output:
        return "done"
    raise Deferred(poll=0.05)


booked = set()


@registry.tool(effect="read")
def booking(name: str):
    return name in booked


registry.add(booking, name="cached_booking", effect="read", cache_for=600)
registry.add(booking, name="keyed_booking", effect="read", key="{name}")


def was_booked(ctx: Context, lookup: str):
    tool, _, key = lookup.partition(" ")
    if ctx.call(tool, {"name": lookup}, key=key or None).unwrap():
        return "booked"
    booked.add(lookup)  # the provider books it just after this look
    raise ToolError("There is no such booking.")


@registry.tool(reconcile=was_booked, reconcile_after=3600)
def book_late(lookup: str):
    raise OutcomeUnknown("The reply was lost.")


@registry.tool
def settle(ctx: Context, name: str):
    ctx.require_approval(f"Paid: {ctx.call('job_state', {'name': name}).output}")


@registry.tool(approval="amount > 100", approvers="finance")
def transfer(ctx: Context, amount: int):
    ctx.require_approval("Outside office hours")
    return amount


@registry.tool(effect="read", cache_for=60)
def price(name: str, fails: bool = False, days: int = 1):
    record(name)
    if fails:
        raise ToolError("No price.")
    return name


@registry.tool
def inner(ctx: Context, name: str):
    record(name, planner=ctx.planner, tenant=ctx.tenant, run=ctx.run_id)
    if name.startswith("refused") and not released(name):
        raise ToolError("Not yet.")
    return name


@registry.tool(effect="idempotent", backoff=(0.01, 0.01))
def outer(ctx: Context, name: str, fail_first: bool = False):
    result = ctx.call("inner", {"name": name})
    if fail_first and ctx.attempt == 1:
        raise ConnectionError
    if not result.ok:
        raise ToolError(result.error.code)
    return result.output


@registry.tool(effect="read", limits=[one_line])
async def descend(ctx: Context, depth: int):
    if not depth:
        return 1
    results = await asyncio.gather(*(ctx.call("descend", {"depth": depth - 1}) for _ in range(2 if depth < 3 else 1)))
    return sum(result.unwrap() for result in results) if all(result.ok for result in results) else results[0].error.code


@registry.tool(effect="read")
async def stay(name: str):
    record(name)
    await hold_async(name)


@registry.tool(effect="read")
async def visit(ctx: Context, name: str):
    await ctx.call("stay", {"name": name})


def unbook(ctx, arguments, output):
    if arguments["how"] == "stubborn" and not released(arguments["trip"]):
        raise ToolError("It cannot be cancelled.")
    record(arguments["trip"], undone=output)
    if arguments["how"] == "told":
        ctx.call("inner", {"name": "told"})


@registry.tool(undo=unbook, key="{trip}/{leg}")
def book(ctx: Context, trip: str, leg: str, how: str = "well"):
    record(f"keys-{trip}", key=ctx.idempotency_key)
    if how == "doubt":
        raise OutcomeUnknown("The reply was lost.")
    if how == "refuse":
        raise ToolError("It is full.")
    return leg


@registry.tool(key="{trip}", undo=lambda ctx, arguments, output: None)
def book_all(ctx: Context, trip: str):
    return ctx.call("book", {"trip": trip, "leg": "flight", "how": "told"}).id


@registry.tool
def charge(name: str, amount: Decimal, lose_reply: bool = False):
    record(name, amount=str(amount))
    if lose_reply:
        raise OutcomeUnknown("The reply was lost.")


def _buy(ctx: Context, name: str, note: str = "", ask: bool = False):
    ctx.call("charge", {"name": name, "amount": 5})
    if ask:
        ctx.require_approval("Ship it?")
    if not ctx.call("job_state", {"name": f"stock-{name}"}).output:
        raise ToolError("It is out of stock.")
    return note


registry.add(_buy, name="buy")
registry.add(_buy, name="buy_once", key="{name}")
