"""An attempt's way to the pool: its clock, its approvals, its completion token, and the calls that its tool makes."""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from planner_client import Client, Handle, Result, Status
from planner_client._client import connection_of
from planner_client._handle import current_view, ended_view
from planner_client.core import codec
from planner_client.core.calls import Call
from planner_client.core.errors import ConfigError, PoolError
from planner_client.core.masking import with_base64
from planner_client.core.results import result_of
from planner_client.core.wire import Callback
from planner_client.judging.submission import Submission, Within, caller_key
from planner_client.ledger import operations
from planner_client.redis.address import Address
from planner_client.redis.store import FOREVER
from planner_client.submitting.submitted_files import identified

from ..ledger.record import inner_run_specs, lineage_of, tool_of
from ..ledger.work import Claimed
from ..tools.account import Account
from . import logs
from .occupancy import Occupancy

if TYPE_CHECKING:
    from .accounts import Accounts

_WITHOUT_EFFECT = (Status.FAILED, Status.CANCELLED, Status.EXPIRED, Status.REJECTED)


class InnerCalls:
    """What the attempts of one engine share."""

    def __init__(self, address: Address, occupancy: Occupancy, accounts: "Accounts | None") -> None:
        self.accounts = accounts
        self.loop, self.thread, self.occupancy = asyncio.get_running_loop(), threading.current_thread(), occupancy
        self.client = Client(address.url, namespace=address.namespace, patience=FOREVER)
        self.connection = connection_of(self.client)


@dataclass(frozen=True)
class InnerHandle:
    id: str
    duplicate: bool
    _handle: Handle = field(repr=False)
    _link: "AttemptLink" = field(repr=False)

    def result(self, timeout: float | None = None) -> Any:
        """The inner call's `Result`. An async tool awaits this."""
        return self._link.either_way(self._link.wait(self._handle, timeout, is_known=False))


class AttemptLink:
    __slots__ = ("_began", "_calls", "_claimed", "_made", "_secrets", "_stopped", "_waits")

    def __init__(self, calls: InnerCalls, claimed: Claimed) -> None:
        self._calls, self._claimed, self._began = calls, claimed, time.monotonic()
        self._made: Counter[str] | None = None
        self._waits: list[asyncio.Task[Result]] = []
        self._stopped: str | None = None
        self._secrets: Sequence[str] = ()
        """The attempt's own, which stay secrets in the calls that it makes."""

    def completion_token(self) -> str:
        action = self._claimed["action"]
        token = operations.completion_token(action.get("callback_of", action["id"]), self._claimed["salt"])
        self.keep_secret(token.rpartition(".")[2])  # the rest is the action's id
        return token

    def keep_secret(self, secret: str) -> None:
        if log := logs.current.get():
            log.keep_secret(secret)

    def now(self) -> float:
        return self._claimed["action"]["started_at"] / 1000 + time.monotonic() - self._began

    def is_granted(self, digest: str) -> bool:
        return digest in (self._claimed["action"].get("granted") or ())

    def undone_output(self) -> Any:
        return self._claimed["input"].get("undone")

    def callback(self) -> Callback:
        return self._claimed["callback"]

    def ended_call(self) -> Result:
        given = self._claimed["input"]
        return result_of({"action": given["ended"], "output": given.get("output")})

    async def finish_connecting(self, account: Account, sealed_url: str) -> Any:
        assert self._calls.accounts
        return await self._calls.accounts.finish_connecting(account, self._claimed["action"], sealed_url)

    def call(self, call: Call, timeout: float | None) -> Any:
        return self.either_way(self._call(self._keyed(call), timeout))

    def submit(self, call: Call) -> Any:
        return self.either_way(self._submit(self._keyed(call)))

    def stop(self, why: str) -> None:
        """The attempt has been stopped or has ended. A sync tool that waits for an inner call is let go."""
        self._stopped = self._stopped or why
        for wait in self._waits:
            wait.cancel()

    def either_way(self, work: Coroutine[Any, Any, Any]) -> Any:
        if threading.current_thread() is self._calls.thread:
            return work
        return asyncio.run_coroutine_threadsafe(work, self._calls.loop).result()

    async def wait(self, handle: Handle, timeout: float | None, *, is_known: bool) -> Result:
        """Waits for an inner call, without the slot. `is_known`: the ledger was told of this wait with the call."""
        tool, occupancy = tool_of(self._claimed["action"]), self._calls.occupancy
        if not is_known:
            await self._tell_of_wait(handle)
        self._check_running()
        if not self._waits:
            occupancy.step_aside(tool)
        self._waits.append(wait := asyncio.create_task(handle.result(timeout)))
        try:
            return await wait
        finally:
            self._waits.remove(wait)
            if not self._waits:
                occupancy.step_back(tool)

    async def _tell_of_wait(self, handle: Handle) -> None:
        if not ended_view(handle):
            await operations.await_inner(self._calls.connection.store, handle.id, self._claimed["action"]["id"])

    def _keyed(self, call: Call, nth: int | None = None) -> Call:
        """The same call, as the `nth` of its kind, has the same key in every attempt of the whole lineage.

        Without `nth`, this attempt's calls are counted.
        """
        action, given = self._claimed["action"], self._claimed["input"]
        if call.tenant not in (None, action.get("tenant")) or call.user not in (None, action.get("user")):
            raise ConfigError("An inner call is for the tenant and the user of the call that makes it.")
        self._made = self._made or Counter()
        passed: list[str] = []
        try:
            what = codec.digest(call.tool, identified(call.arguments, passed))
        except codec.NotJSON as error:
            raise ConfigError(f"The arguments {error}.") from None
        if log := logs.current.get():
            forms = with_base64(log.ctx.credential) if log.ctx.credential else []
            sent = codec.dumps([identified(call.arguments, []), call.metadata]) if forms else ""
            if any(form in sent for form in forms):
                raise ConfigError("Redis would keep this credential in the clear. Give the inner tool account= too.")
            for secret in passed:  # the inner call's output or error may repeat it
                log.keep_secret(secret)
            self._secrets = [secret for secret in log.secrets or () if secret not in forms]
        self._made[what] += 1
        key = f"inner:{codec.digest(self._claimed['salt'], lineage_of(action)['key'], what, nth or self._made[what])}"
        return replace(
            call,
            key=call.key or key,
            tenant=action.get("tenant"),
            user=action.get("user"),
            priority=call.priority or action.get("priority", 0),
            metadata={**given.get("metadata", {}), **(call.metadata or {})},
        )

    async def _send(self, call: Call, *, awaited: bool, repeats: str | None = None) -> Handle:
        """Submits an inner call. `repeats` names the earlier one to which this gives another chance."""
        action, lineage = self._claimed["action"], lineage_of(self._claimed["action"])
        is_derived = str(call.key).startswith("inner:")
        self._check_running()
        sent = await self._afresh(call)
        user = None if is_derived else action.get("user")  # a tool's key, and so a lineage, may pass between users
        key = caller_key(lineage["planner"], action.get("tenant"), str(sent.key), user)
        within = Within(action["id"], awaited, key, is_derived, repeats)
        handle = await self._calls.connection.send(
            Submission(
                sent,
                action["planner"],
                runs=inner_run_specs(action),
                within=within,
                secrets=list(self._secrets),
                kept_subjects=action.get("subjects", ()),
            )
        )
        ended = ended_view(handle)
        if ended and handle.duplicate and ended["action"].get("parent") not in (None, action["id"]):
            # The call came to nothing for an earlier outer call of this lineage. It gets another chance too.
            result = await handle.result()
            if result.status in _WITHOUT_EFFECT and is_derived and result.id != repeats:
                again = replace(call, key=f"inner:{codec.digest(call.key, result.id)}")
                return await self._send(again, awaited=awaited, repeats=result.id)
        return handle

    async def _afresh(self, call: Call) -> Call:
        """Gives a read a new key in each poll, callback, reconcile and run after an approval, to join no older one.

        Except in a reconcile, a read keeps a key that the tool gave it, since an inner write may rest on its answer.
        """
        action = self._claimed["action"]
        is_look = "deferred" in action or "callback_of" in action or "reconciles" in action
        own_request = "question" in action and action["asked"] - action.get("asked_within", 0)
        visit = action["started_at"] if is_look else own_request
        if not (visit and ("reconciles" in action or str(call.key).startswith("inner:"))):
            return call
        spec = (await self._calls.connection.submitter.catalog()).tools.get(call.tool)
        if not (spec and spec.effect == "read"):
            return call
        if "reconciles" in action and spec.cache_for and call.start_at is None:
            call = replace(call, delay=call.delay or 0)  # passes the cache, whose answer may be older than the write
        return replace(call, key=f"inner:{codec.digest(call.key, visit)}")

    async def _submit(self, call: Call) -> InnerHandle:
        handle = await self._send(call, awaited=False)
        return InnerHandle(handle.id, handle.duplicate, handle, self)

    async def _call(self, call: Call, timeout: float | None) -> Result:
        handle = await self._send(call, awaited=True)
        try:
            return await self.wait(handle, timeout, is_known=not handle.duplicate)
        except asyncio.CancelledError:
            # After any other stop it goes on, for the next attempt to join.
            if (
                self._stopped == "cancelled"
                and (await current_view(handle))["action"].get("parent") == self._claimed["action"]["id"]
            ):
                await handle.cancel("The call that made it was cancelled.")
            raise

    def _check_running(self) -> None:
        if self._stopped:
            raise PoolError("This call has been stopped or has ended, so it can make no more calls.")
