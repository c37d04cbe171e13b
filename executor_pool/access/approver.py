"""What an approver's token lets a request do."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from planner_client import NotFound, Status
from planner_client.core.calls import Arguments

from ..audit.filter import Filter
from ..ledger.admin import Verdict, signed
from ..ledger.records import ActionRecord
from ..operations.finder import place_of
from ..operations.operator import Operator
from .identity import Forbidden, Identity

_NO_SUCH_APPROVAL = "You have no approval with this id, or it is no longer kept."


@dataclass(slots=True)
class Approver:
    _identity: Identity
    _operator: Operator

    async def waiting(self, tenant: str | None, tool: str | None, limit: int) -> tuple[list[ActionRecord], bool]:
        """The newest actions that this approver may decide, and whether there are more."""
        tenants = (self._identity.tenants or [None]) if tenant is None else [self._identity.tenant(tenant)]
        found, roles = [], await self._roles()
        for each in tenants:
            found += await self._newest(Filter(status="awaiting_approval", tenant=each, tool=tool), roles, limit + 1)
        found.sort(key=place_of, reverse=True)
        whole = await asyncio.gather(*(self._read(record.id) for record in found[:limit]))
        still = [each for each in whole if each and each.status is Status.AWAITING_APPROVAL and each.role in roles]
        return still, len(found) > limit

    async def show(self, action_id: str) -> ActionRecord:
        """An approver sees only what awaits a decision or has had one."""
        record = await self._find(action_id)
        if not (record.status is Status.AWAITING_APPROVAL or "approval" in record.decisions):
            raise NotFound(_NO_SUCH_APPROVAL)
        return record

    async def decide(
        self, action_id: str, verdict: Verdict, request: int, reason: str | None, arguments: Arguments = None
    ) -> ActionRecord:
        """The ledger checks the role again, and says why a decision comes too late."""
        await self._find(action_id)
        signature = signed(self._identity.name, reason)
        await self._operator._ledger.decide(action_id, verdict, signature, arguments=arguments, asked=request)
        return await self._operator.show(action_id)

    async def _newest(self, which: Filter, roles: set[str | None], count: int) -> list[ActionRecord]:
        """Reads on past the calls of other roles, which must not hide this approver's."""
        found: list[ActionRecord] = []
        size, before = count, None
        while len(found) < count:
            page = await self._operator._finder.newest(which, size, before)
            found += [record for record in page if record.role in roles]
            if len(page) < size:
                break
            size, before = size * 4, place_of(page[-1])
        return found

    async def _roles(self) -> set[str | None]:
        """With None, for the calls that ask for no role."""
        members = await self._operator._ledger.members()
        return {None, *(role for role, names in members.items() if self._identity.name in names)}

    async def _find(self, action_id: str) -> ActionRecord:
        if not (record := await self._read(action_id)):
            raise NotFound(_NO_SUCH_APPROVAL)
        if record.role and record.role not in await self._roles():
            raise Forbidden(f"This call needs the role {record.role}, which the policy does not give you.")
        return record

    async def _read(self, action_id: str) -> ActionRecord | None:
        with suppress(NotFound):
            record = await self._operator.show(action_id)
            if self._identity.covers(record.tenant):
                return record
        return None
