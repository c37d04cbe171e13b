"""What an approver's token lets a request do."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace

from planner_client import NotFound, Status
from planner_client.core.calls import Arguments
from planner_client.core.files import Reference

from ..audit.filter import Filter
from ..ledger.records import ActionRecord
from ..operations.console import Console
from ..operations.finder import place_of
from .identity import Forbidden, Identity

_NO_SUCH_APPROVAL = "You have no approval with this id, or it is no longer kept."


@dataclass(slots=True)
class Approver:
    """Keeps a request to its token's tenants and roles. The deciding itself is the `Operator`'s."""

    _identity: Identity
    _operator: Console

    async def waiting(self, tenant: str | None, tool: str | None, limit: int) -> tuple[list[ActionRecord], bool]:
        """The newest actions that this approver may decide, and whether there are more."""
        tenants = (self._identity.tenants or [None]) if tenant is None else [self._identity.tenant(tenant)]
        found, roles = [], await self._roles()
        for each in tenants:
            found += await self._newest(Filter(status="awaiting_approval", tenant=each, tool=tool), roles, limit + 1)
        found.sort(key=place_of, reverse=True)
        whole = await self._operator.read([record.id for record in found[:limit]])
        still = [each for each in whole if each.status is Status.AWAITING_APPROVAL and each.role in roles]
        return still, len(found) > limit

    async def show(self, action_id: str) -> ActionRecord:
        """The call, if it awaits a decision or has had one."""
        record = await self._find(action_id)
        if not (record.status is Status.AWAITING_APPROVAL or "approval" in record.decisions):
            raise NotFound(_NO_SUCH_APPROVAL)
        return await self._operator.show(action_id) if record.abridged else record

    async def open_file(self, action_id: str, file_id: str) -> tuple[Reference, AsyncGenerator[bytes]]:
        """One of the files in the call's arguments. Its output is not the approver's to see."""
        return await self._operator.open_file(replace(await self.show(action_id), output=None), file_id)

    async def approve(self, action_id: str, request: int, reason: str | None, arguments: Arguments) -> ActionRecord:
        await self._find(action_id)
        by = self._identity.name
        return await self._operator.approve(action_id, request=request, arguments=arguments, by=by, reason=reason)

    async def deny(self, action_id: str, request: int, reason: str | None) -> ActionRecord:
        await self._find(action_id)
        return await self._operator.deny(action_id, request=request, by=self._identity.name, reason=reason)

    async def _newest(self, which: Filter, roles: set[str | None], count: int) -> list[ActionRecord]:
        """The newest matches that these roles may decide.

        It reads on past other roles' calls, which must not hide them.
        """
        found: list[ActionRecord] = []
        size, before = count, None
        while len(found) < count:
            page = await self._operator.newest(which, size, before)
            found += [record for record in page if record.role in roles]
            if len(page) < size:
                break
            size, before = size * 4, place_of(page[-1])
        return found

    async def _roles(self) -> set[str | None]:
        """With None, for the calls that ask for no role."""
        return {None, *await self._operator.roles(self._identity.name)}

    async def _find(self, action_id: str) -> ActionRecord:
        """The call, if it is this approver's.

        Another tenant's raises the same `NotFound` as one that does not exist.
        """
        record = next(iter(await self._operator.read([action_id])), None)
        if not (record and self._identity.covers(record.tenant)):
            raise NotFound(_NO_SUCH_APPROVAL)
        if record.role and record.role not in await self._roles():
            raise Forbidden(f"This call needs the role {record.role}, which the policy does not give you.")
        return record
