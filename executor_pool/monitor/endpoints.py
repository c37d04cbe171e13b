"""Routes for programs: metrics, the autoscaler's figure, and Flower's own API where the pool must have a say."""

from collections.abc import Iterable
from typing import Any, Self

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from tornado.web import HTTPError, authenticated

from planner_client.core.errors import NotFound, PoolError, did_you_mean

from ..internals.flower import BrokerView, GetQueueLengths, WorkerShutDown
from ..ledger.admin import signed
from ..ledger.vitals import note_command
from .handlers import Handler, Site
from .metrics import Metrics
from .rights import Right


class Scrape(Handler):
    async def get(self) -> None:
        try:
            reading = await self.watch.read()
        except PoolError:
            reading = None
        self.set_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
        self.finish(Metrics(self.watch, reading).text())


class Demand(Handler):
    async def get(self) -> None:
        queues, name = (await self.watch.read()).demand(), self.field("queue")
        if name and name != "default" and name not in queues:
            raise NotFound(f"No tool has the queue {name!r}.{did_you_mean(name, queues)}")
        chosen = [counts for queue, counts in queues.items() if name in (None, queue)]
        running, startable = (sum(counts[part] for counts in chosen) for part in (0, 1))
        # Only a worker can fill an empty catalog, and until then every call is rejected.
        self.finish({"demand": running + startable if queues else 1, "running": running, "startable": startable})

    def explain(self, message: str) -> None:
        """There is no login here, and the message of an outage names Redis's address."""
        super().explain("The ledger does not answer." if self.get_status() == 503 else message)


class Revoke(Handler):
    @authenticated
    async def post(self, action_id: str) -> None:
        self.require(Right.OPERATE)
        action = await self.operator.cancel(action_id, by=self.by, reason="revoked in Flower")
        self.finish({"message": f"Revoked '{action_id}'", "status": action.status.value})


class ShutDown(Handler, WorkerShutDown):  # type: ignore[misc]
    def prepare(self) -> None:
        """Flower turns its API off without a login, for want of the check on other sites that `Handler` makes."""

    @authenticated
    async def post(self, name: str) -> None:
        self.require(Right.OPERATE)
        if self.is_worker(name):
            await note_command(self.watch.store, "shutdown", name, signed(self.by, None))
        await super().post(name)


class _OwnBroker:
    """Counts the queued wake-ups through the pool's own way to Redis. Flower's cannot find them on a cluster."""

    application: Site

    def get_broker(self) -> Self:
        return self

    async def queues(self, names: Iterable[str]) -> list[dict[str, Any]]:
        store = self.application.watch.store
        keys = {name: store.key(name.removeprefix(f"{store.address.namespace}:")) for name in names}
        return [{"name": name, "messages": await store.command("LLEN", key)} for name, key in keys.items()]


class Broker(_OwnBroker, BrokerView):  # type: ignore[misc]
    pass


class QueueLengths(_OwnBroker, GetQueueLengths):  # type: ignore[misc]
    pass


class NotForThePool(Handler):
    """Celery's controls on tasks, queues and pool sizes would act on wake-ups, behind the ledger's back."""

    def post(self) -> None:
        raise HTTPError(
            400,
            "This control does not apply to the pool. Pause a tool or change its limits on its page, "
            "and scale by the number of workers.",
        )

    def explain(self, message: str) -> None:
        """As text, which Flower's buttons show."""
        self.set_header("Content-Type", "text/plain; charset=UTF-8")
        self.finish(message)


class WrongHost(Handler):
    def check_xsrf_cookie(self) -> None:
        pass

    def prepare(self) -> None:
        raise HTTPError(403, "Without a login Flower answers only as localhost. Set FLOWER_BASIC_AUTH=user:password.")
