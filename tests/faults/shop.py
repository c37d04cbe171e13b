"""A project that has a Celery app of its own, and tools that call its tasks."""

from celery import Celery, shared_task

from executor_pool import Registry, create_app

shop = Celery("shop")


@shared_task
def total(prices):
    return sum(prices)


registry = Registry()
app = create_app(registry)


@registry.tool(effect="read")
def add_up(prices: list[int]) -> int:
    return total.delay(prices).get(timeout=60)


@registry.tool(effect="read")
async def add_up_later(prices: list[int]) -> str:
    return total.delay(prices).id


@registry.tool(effect="read", isolation="process")
def add_up_apart(prices: list[int]) -> int:
    return add_up(prices)
