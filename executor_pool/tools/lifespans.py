"""Entering what a worker process opens before its first claim."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
)
from typing import Any

from planner_client.core.errors import ConfigError

from . import django_connections

Lifespan = Callable[[], AbstractAsyncContextManager[Any] | AbstractContextManager[Any]]


@asynccontextmanager
async def entered(resources: list[Lifespan], own: Lifespan | None) -> AsyncIterator[Any]:
    """Enters the resources and then the user's `own` lifespan, and yields the lifespan's value."""
    async with AsyncExitStack() as stack:
        state = None
        for lifespan in filter(None, (*resources, own)):
            manager: Any = lifespan()
            if inspect.isasyncgen(manager) or inspect.isgenerator(manager):
                raise ConfigError("The lifespan must be a context manager: decorate it with @asynccontextmanager.")
            if isinstance(manager, AbstractAsyncContextManager):
                value = await stack.enter_async_context(manager)
            else:
                value = _enter_sync(stack, manager, lifespan)
            state = value if lifespan is own else state
        yield state


def _enter_sync(stack: AsyncExitStack, manager: Any, lifespan: Callable[[], Any]) -> Any:
    """Enters a sync lifespan as plain sync code, which may use Django's ORM or `asyncio.run`.

    It stays on the loop's thread, so that async tools can use what it opens, such as a SQLite connection.
    """
    try:
        with _as_sync_code():
            value = manager.__enter__()
    except RuntimeError as error:
        if str(error) != "no running event loop":
            raise
        return stack.enter_context(lifespan())  # it makes something that needs the loop, such as an aiohttp session

    def leave(*exc_info: Any) -> Any:
        with _as_sync_code():
            return manager.__exit__(*exc_info)

    stack.push(leave)
    return value


@contextmanager
def _as_sync_code() -> Iterator[None]:
    loop = asyncio.get_running_loop()
    asyncio._set_running_loop(None)
    try:
        yield
    finally:
        django_connections.close()
        asyncio._set_running_loop(loop)
        asyncio.set_event_loop(loop)
