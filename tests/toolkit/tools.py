from decimal import Decimal

from executor_pool import Context, OutcomeUnknown, Registry, ToolError

from ..support.effects import hold_async, record

registry = Registry()


@registry.tool(effect="read")
async def search(query: str) -> list[str]:
    """Search the help centre."""
    if not query:
        raise ToolError("Nothing to look for.")
    return [query]


@registry.tool
async def charge(ctx: Context, name: str, amount: Decimal | None = None) -> dict:
    record(name, amount=str(amount))
    return {"planner": ctx.planner, "tenant": ctx.tenant}


@registry.tool(effect="read")
async def slow(ctx: Context, name: str) -> str:
    record(name, id=ctx.action_id)
    ctx.progress("half", done=1, total=2)
    await hold_async(name)
    return name


@registry.tool(approval=True, key="{order}")
async def refund(order: str) -> str:
    return f"refunded {order}"


@registry.tool
async def pay(ctx: Context, name: str) -> str:
    record(name, id=ctx.action_id)
    await hold_async(name)
    return name


registry.add(pay, name="pay_once", key="{name}")
registry.add(pay, name="pay_approved", approval=True)


@registry.tool(effect="idempotent", max_attempts=1)
async def shaky() -> None:
    raise OutcomeUnknown("The provider did not answer.")


@registry.tool
async def wire(name: str) -> None:
    record(name)
    raise OutcomeUnknown("The bank did not answer.")
