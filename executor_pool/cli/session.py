"""Running a command's async work."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, TypeVar

import typer

from planner_client.redis.address import Address
from planner_client.redis.store import Store

from ..ledger.connection import connect
from ..operations.operator import Operator
from .filters import read_filter
from .options import Namespace, RedisUrl

T = TypeVar("T")

DatabaseUrl = Annotated[
    str | None,
    typer.Option(
        "--database-url",
        help="The audit. Default: EXECUTOR_POOL_DATABASE_URL, or executor-pool.db here.",
        rich_help_panel="Connection",
    ),
]


def operate(
    work: Callable[[Operator], Awaitable[T]],
    redis_url: str | None,
    namespace: str | None,
    database_url: str | None = None,
) -> T:
    async def session() -> T:
        async with Operator(redis_url, namespace=namespace, database_url=database_url) as operator:
            return await work(operator)

    return asyncio.run(session())


def on_store(work: Callable[[Store], Awaitable[T]], address: Address, **options: float) -> T:
    """For a command that needs more of Redis than an `Operator` shows. `options` are those of a `Store`."""

    async def session() -> T:
        store = connect(address, **options)
        try:
            return await work(store)
        finally:
            await store.close()

    return asyncio.run(session())


def _connection(redis_url: RedisUrl = None, namespace: Namespace = None, database_url: DatabaseUrl = None) -> None:
    """Only its parameters are used."""


def operating(command: Callable[..., Awaitable[None]]) -> Callable[..., None]:
    """Makes a command of an async function.

    Its parameter `operator` becomes the connection's options, and `which`, if it has one, those of a filter.
    """
    own = dict(inspect.signature(command).parameters)
    del own["operator"]
    filters = inspect.signature(read_filter).parameters if own.pop("which", None) else {}

    def run(redis_url: str | None, namespace: str | None, database_url: str | None, **given: Any) -> None:
        if filters:
            given["which"] = read_filter(**{name: given.pop(name) for name in filters})
        operate(lambda operator: command(operator, **given), redis_url, namespace, database_url)

    parameters = {**own, **filters, **inspect.signature(_connection).parameters}
    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
    vars(run)["__signature__"] = inspect.Signature(list(parameters.values()))
    return run
