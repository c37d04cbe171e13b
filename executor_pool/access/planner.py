"""What a planner's token lets a request do. Calls and runs are reached only through here."""

import hmac
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace
from typing import Literal, Unpack

import anyio

from planner_client import (
    ActionState,
    Client,
    Error,
    Handle,
    NotFound,
    RedisUnavailable,
    Run,
    RunEvent,
    ToolSpec,
)
from planner_client._client import connection_of
from planner_client._handle import Asker
from planner_client._run import scope_of
from planner_client._scope import RunOptions
from planner_client.core import codec
from planner_client.core.calls import Arguments, Call, CallOptions, check_label
from planner_client.files.file_store import Owner
from planner_client.judging.submission import Submission, new_id
from planner_client.providers.definitions import definitions
from planner_client.providers.formats import Format, Json
from planner_client.providers.names import Names
from planner_client.submitting.completing import decide_as_user
from planner_client.turns.turn import BUILT_IN

from .files import Files
from .identity import Identity

_CHEAP_BYTES = 4096
_FIRST_PAGE_SECONDS = 10
_CONNECT_SECONDS = 25
_NO_ARGUMENTS = "[]"  # no tool takes them
_UNDO = "-u"  # an undo has the id of its write, and this
_NO_SUCH_CALL = "You have no call with this id, or it is no longer kept."


@dataclass(slots=True)
class Ticket:
    """A planner's right to follow one action."""

    id: str
    """What the planner comes back with: the action's id, and a signature if it has joined another's action."""
    handle: Handle
    state: ActionState | None = None
    """Where the action stood, if this request has looked."""

    async def cancel(self, reason: str | None) -> None:
        self.state = None
        await self.handle.cancel(reason)


@dataclass(slots=True)
class Planner:
    _identity: Identity
    _client: Client

    async def catalog(self) -> list[ToolSpec]:
        return await self._client.catalog()

    async def tools(self, format: Format, strict: bool) -> list[Json]:
        """The definitions of all the planner's tools, under the names that any run shows a model."""
        specs = await self.catalog()
        names = Names((spec.name for spec in specs), BUILT_IN)
        return definitions(format, [replace(spec, name=names.shown(spec.name)) for spec in specs], strict=strict)

    async def spec(self, tool: str) -> ToolSpec | None:
        """None unless the planner may call the tool."""
        return next((spec for spec in await self.catalog() if spec.name == tool), None)

    async def run(self, run_id: str, **options: Unpack[RunOptions]) -> Run:
        """The planner's run. A token that is bound to tenants always names one, so it finds only their runs."""
        options["tenant"] = self._identity.tenant(options.get("tenant"))
        return self._client.run(run_id, **options)

    async def submit(
        self,
        tool: str,
        arguments: Arguments,
        run_id: str | None = None,
        *,
        from_model: bool = False,
        **options: Unpack[CallOptions],
    ) -> Ticket:
        """Submits a call. One `from_model` joins an unsettled write that it repeats, as any call of a run does."""
        tenant = options["tenant"] = self._identity.tenant(options.get("tenant"))
        caller = self._client if run_id is None else await self.run(run_id, tenant=tenant)
        if not _is_cheap([arguments, options]) and not await self.spec(tool):
            # The ledger still words and records the refusal, but nothing large is checked or stored for it.
            arguments, options["metadata"] = _NO_ARGUMENTS, None
        with anyio.CancelScope(shield=True):  # a submit cut short could leave an action that nobody can cancel
            if from_model and run_id is None:
                submission = Submission(Call(tool, arguments, **options), self._identity.name, from_model=True)
                handle = await connection_of(self._client).send(submission)
            else:
                handle = await caller.submit(tool, arguments, **options)
            ticket_id = await self.joined_id(handle.id, options.get("user"), run_id) if handle.duplicate else handle.id
        return Ticket(ticket_id, handle)

    async def find(self, ticket_id: str, user: str | None = None) -> Ticket:
        """The ticket with this id.

        Another planner's or user's raises the same `NotFound` as one that does not exist.
        """
        action_id, _, signature = ticket_id.partition(".")
        if not (ticket_id.isascii() and action_id.removesuffix(_UNDO).isalnum() and len(ticket_id) < 200):
            raise NotFound(_NO_SUCH_CALL)
        state = await self._look(action_id)
        if signature:
            is_theirs = hmac.compare_digest(ticket_id, await self._signed(action_id))
        else:
            is_theirs = state.planner == self._identity.name and user in (None, state.user)
        if not (is_theirs and self._identity.covers(state.tenant)):
            raise NotFound(_NO_SUCH_CALL)
        if signature:  # it looks again as a guest, who is not shown what is meant for another user
            return Ticket(
                ticket_id, connection_of(self._client).handle(action_id, Asker(self._identity.name, user, None, True))
            )
        return Ticket(ticket_id, self._client.handle(action_id), state)

    async def decide(
        self,
        ticket_id: str,
        verdict: Literal["approve", "deny"],
        request: int,
        tenant: str | None,
        user: str,
        reason: str | None,
    ) -> Ticket:
        """Passes on the verdict of the call's own user.

        The call may be a delegate's, within one of this planner's runs.
        """
        action_id, tenant = ticket_id.partition(".")[0], self._identity.tenant(tenant)
        store, files = connection_of(self._client).store, connection_of(self._client).submitter.files
        await decide_as_user(store, files, action_id, verdict, request, tenant, user, reason, self._identity.name)
        return Ticket(ticket_id, self._client.handle(action_id))

    async def connect(self, redirected_url: str, tenant: str | None, user: str) -> str:
        return await self._client.connect(
            redirected_url, tenant=self._identity.tenant(tenant), user=user, timeout=_CONNECT_SECONDS
        )

    async def set_credential(self, account: str, credential: str, tenant: str | None, user: str) -> None:
        await self._client.set_credential(account, credential, tenant=self._identity.tenant(tenant), user=user)

    async def disconnect(self, account: str, tenant: str | None, user: str) -> bool:
        return await self._client.disconnect(account, tenant=self._identity.tenant(tenant), user=user)

    def files(self, tenant: str | None) -> Files:
        if (tenant := self._identity.tenant(tenant)) is not None:
            check_label("tenant", tenant)
        return Files(connection_of(self._client).submitter.files, Owner(self._identity.name, tenant))

    async def undo(self, run: Run) -> list[tuple[str, str, Ticket | Error]]:
        """For each write of the run, the latest first: its id, its tool, and its undo or why there is none."""
        return [
            (
                write["id"],
                write["tool"],
                Ticket(write["undo"], self._client.handle(write["undo"]))
                if "undo" in write
                else Error(**write["error"]),
            )
            for write in await scope_of(run).stored.undo()
        ]

    async def follow(self, run: Run, after: str) -> tuple[list[RunEvent], AsyncGenerator[RunEvent]]:
        """The first page of the run's events, and those to come. What is wrong with the request is raised now."""
        later = run.events(after=after)
        with anyio.move_on_after(_FIRST_PAGE_SECONDS):
            page = await connection_of(self._client).link.follow(scope_of(run).specs, after)
            return [await anext(later) for _ in page["events"]], later
        raise RedisUnavailable("Redis did not give a run's events in time.")

    async def joined_id(self, action_id: str, user: str | None, run_id: str | None) -> str:
        """The ticket's id for an action that the ledger has just joined a call of this user and run to."""
        try:
            view = await connection_of(self._client).inbox.look(action_id)
        except NotFound:
            raise NotFound(_NO_SUCH_CALL) from None
        is_own = Asker(self._identity.name, user, run_id).owns(view["action"])
        return action_id if is_own else await self._signed(action_id)

    async def _look(self, action_id: str) -> ActionState:
        try:
            return await self._client.handle(action_id).state()
        except NotFound:
            raise NotFound(_NO_SUCH_CALL) from None

    async def _signed(self, action_id: str) -> str:
        """A ticket's id that proves to any server that a tool's key has joined this planner to another's action."""
        # There is no salt until a worker has been up.
        salt = (await connection_of(self._client).submitter.catalog(fresh=True)).salt or new_id()
        signature = hmac.new(salt.encode(), f"mcp {self._identity.name} {action_id}".encode(), "sha256")
        return f"{action_id}.{signature.hexdigest()[:24]}"


def _is_cheap(request: object) -> bool:
    try:
        codec.encode(request, most=_CHEAP_BYTES)
    except codec.NotJSON:
        return False
    return True
