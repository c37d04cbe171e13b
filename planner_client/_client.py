"""A planner's connection to the pool."""

import asyncio
import time
from collections.abc import Iterable, Mapping
from typing import Any, Self, Unpack

from ._caller import Caller
from ._connection import Connection
from ._handle import Handle
from ._run import Run
from ._scope import RunOptions, RunScope
from ._users import ForUsers
from .agent.agent import Agent
from .agent.serving import CONCURRENCY, GRACE_SECONDS, Server
from .agent.states import RunLister
from .agent.trace import OnTrace
from .core.calls import Arguments, Call, check_label, check_planner
from .core.codec import present
from .core.errors import NotFound, RedisUnavailable, Refused, WaitTimeout, did_you_mean
from .core.refs import Ref
from .files.file_store import FileStore, Owner
from .judging.catalog import ToolSpec
from .judging.schedules import ScheduleOptions, check_schedule, schedule_of
from .judging.submission import Submission, caller_key
from .ledger import callbacks, operations
from .redis.address import Address
from .redis.store import Store
from .submitting.completed_files import with_stored_files
from .submitting.completing import complete


class Client(Caller, RunLister, ForUsers):
    """Submits tool calls and opens runs. It belongs to one event loop, and all of that loop's tasks can share it.

    `url` and `namespace` default to EXECUTOR_POOL_REDIS_URL and EXECUTOR_POOL_NAMESPACE. A submit
    rides out a Redis outage for `patience` seconds; a wait for a result does so for as long as it lasts.
    """

    def __init__(
        self, url: str | None = None, *, planner: str = "default", namespace: str | None = None, patience: float = 30
    ) -> None:
        check_planner(planner)
        self.planner = planner
        self._store = Store(Address.resolve(url, namespace), patience=patience)
        self._connection = Connection(self._store, planner)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Closes the connections. Actions already submitted go on."""
        await self._connection.close()

    async def wait_ready(self, timeout: float = 30, *, tools: Iterable[str] = ()) -> None:
        """Waits until Redis answers and a worker is up; with `tools`, until each of them is served."""
        wanted, deadline = [tools] if isinstance(tools, str) else list(tools), time.monotonic() + timeout
        while missing := await self._not_ready(wanted):
            if time.monotonic() >= deadline:
                raise WaitTimeout(f"The pool is not ready after {timeout:g} s. {missing}")
            await asyncio.sleep(0.05)

    async def catalog(self) -> list[ToolSpec]:
        """The tools that this planner may call."""
        return await self._connection.offered(self.planner, None)

    def handle(self, action_id: str) -> Handle:
        """A handle on an action that any process submitted."""
        return self._connection.handle(action_id)

    async def find(self, key: str, *, tenant: str | None = None, user: str | None = None) -> Handle:
        """A handle on the action that this planner's idempotency key leads to. Raises `NotFound`."""
        found = await operations.find(self._store, caller_key(self.planner, tenant, key, user), self.planner, tenant)
        if found is None:
            raise NotFound(f"The planner {self.planner} has no action under the key {key!r}, or it is no longer kept.")
        return self._connection.handle(found)

    async def complete(
        self,
        token: str,
        output: Any = None,
        *,
        error: str | None = None,
        tool: str | None = None,
        tenant: str | None = None,
    ) -> bool:
        """Finishes a call whose tool raised `Deferred`. With `error` it fails, which says that it had no effect.

        `token` is the tool's `ctx.completion_token`, or the job id that it gave to `Deferred`. Each tool and tenant
        has its own job ids, so name them. Returns False if the call had already been completed or had ended.
        """
        output = await with_stored_files(self._connection.submitter, token, output)
        return (
            await complete(self._store, self._connection.submitter.files, token, output, error, tool, tenant) != "late"
        )

    async def webhook(
        self,
        token: str,
        body: bytes,
        headers: Mapping[str, str],
        *,
        query: str = "",
        tool: str | None = None,
        tenant: str | None = None,
        timeout: float | None = 10,
    ) -> bool:
        """Hands a provider's request to the `webhook` function of a deferred call's tool, and waits for its answer.

        `token` is as for `complete`. Returns False if the call had been completed or had ended. Raises `Refused`
        if the function did not accept the request. After `WaitTimeout` the request is still judged.
        """
        callback = callbacks.callback_of(body, headers, query)
        if not (action_id := await callbacks.hand_over(self._store, token, callback, tool, tenant)):
            return False
        result = await self._connection.handle(action_id).result(timeout)
        if result.error:
            raise Refused(result.error.message)
        return bool(result.output != "late")

    async def schedule(
        self,
        name: str,
        tool: str,
        arguments: Arguments = None,
        *,
        cron: str,
        timezone: str = "UTC",
        **options: Unpack[ScheduleOptions],
    ) -> None:
        """Has the pool make this call at each time of the cron line, in place of the tenant's schedule of that name."""
        schedule = schedule_of(self.planner, name, tool, arguments, cron, timezone, options)
        check_schedule(schedule, await self._connection.submitter.catalog(fresh=True))
        await operations.set_schedule(self._store, schedule, self.planner)

    async def unschedule(self, name: str, *, tenant: str | None = None, user: str | None = None) -> bool:
        """Drops the schedule of that name; False if there is none, or it is not `user`'s. Calls already made go on."""
        for what, text in present(name=name, tenant=tenant, user=user).items():
            check_label(f"A schedule's {what}", text)
        ref = Ref(self.planner, name, tenant)
        return await operations.unschedule(self._store, ref, any_tenant=True, user=user, by=self.planner)

    def run(self, run_id: str, **options: Unpack[RunOptions]) -> Run:
        """This planner's run of that id. Rights and budgets given for it earlier still hold."""
        return Run(RunScope(self._connection, run_id, self.planner, None, **options))

    async def serve(
        self,
        agents: Iterable[Agent],
        *,
        concurrency: int = CONCURRENCY,
        grace: float = GRACE_SECONDS,
        trace: OnTrace | None = None,
    ) -> None:
        """Drives this planner's ready runs of those agents, `concurrency` at once, beside any other such process.

        On SIGTERM it gives the steps under way `grace` seconds, hands its runs over and returns. If it is
        cancelled, it hands them over at once.
        """
        server = Server(self._connection, agents, concurrency, grace, trace)
        with server.stopped_by_sigterm():
            await server.run()

    def _files(self, tenant: str | None) -> tuple[FileStore, Owner]:
        return self._connection.submitter.files, Owner(self.planner, tenant)

    async def _submit(self, call: Call) -> Handle:
        return await self._connection.send(Submission(call, self.planner))

    async def _not_ready(self, wanted: list[str]) -> str | None:
        try:
            offer = await operations.offer(self._store, self.planner, wanted, patience=0)
        except RedisUnavailable as error:
            return str(error)
        if not offer["workers"]:
            return "No worker is up: start one with `executor-pool worker`."
        served = offer["tools"] or {}
        for name in wanted:
            if not served.get(name):
                others = {spec.name for spec in await self.catalog()} - {name}
                return f"No live worker serves {name!r} to this planner.{did_you_mean(name, others)}"
        return None


def connection_of(client: Client) -> Connection:
    """The client's way to the pool, for the pool's own servers and workers."""
    return client._connection
