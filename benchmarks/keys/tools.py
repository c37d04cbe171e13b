"""A write with a key."""

from executor_pool import Registry

registry = Registry()


@registry.tool(key="{order}")
async def refund(order: int) -> int:
    return order
