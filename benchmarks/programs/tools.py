from executor_pool import Registry, toolkit

registry = Registry()
toolkit.run_code(registry)


@registry.tool(effect="read")
async def get_order(order_id: int) -> dict[str, int]:
    return {"id": order_id, "days_late": order_id % 7}


@registry.tool(approval=True)
async def refund(order_id: int) -> int:
    return order_id
