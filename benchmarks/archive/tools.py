from executor_pool import Registry

registry = Registry()


@registry.tool(effect="read")
async def get_order(order_id: str) -> dict[str, str]:
    return {"order_id": order_id, "status": "shipped", "note": "It left the warehouse this morning. " * 5}
