"""Running a command's async work."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ..operations.operator import Operator

T = TypeVar("T")


def operate(work: Callable[[Operator], Awaitable[T]], redis_url: str | None, namespace: str | None) -> T:
    async def session() -> T:
        async with Operator(redis_url, namespace=namespace) as operator:
            return await work(operator)

    return asyncio.run(session())
