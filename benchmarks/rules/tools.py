"""Two tools that do nothing, so that the pool's own work is all that is measured."""

from typing import Any

from executor_pool import Registry

registry = Registry()


@registry.tool(effect="read")
async def get_order(number: int) -> dict[str, Any]:
    return {
        "id": f"order-{number}x",
        "paid": 25.5,
        "status": "late",
        "card": f"card_{number}x",
        "to": "ann@home.example",
    }


@registry.tool
async def refund(order_id: str, card: str, to: str, amount: float) -> str:
    return "Refunded"
