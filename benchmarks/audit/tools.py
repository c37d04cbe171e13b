"""Tools with small arguments and outputs. One call in 20 fails."""

from executor_pool import Registry, ToolError

registry = Registry()


@registry.tool(effect="read", cost=0.01)
async def search(number: int, query: str) -> list[str]:
    return [f"Article {number} about {query}"]


@registry.tool
async def send(number: int, query: str) -> dict[str, int]:
    if number % 20 == 1:
        raise ToolError(f"The provider refused message {number}.")
    return {"receipt": number}
