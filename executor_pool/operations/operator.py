"""Seeing and steering the pool from Python."""

from contextlib import aclosing
from typing import Any, Literal, Self

from planner_client.protocol.address import Address
from planner_client.protocol.calls import Arguments
from planner_client.protocol.codec import present
from planner_client.protocol.errors import ConfigError
from planner_client.protocol.results import Status
from planner_client.protocol.store import Store

from ..ledger.admin import AdminLedger, no_such_action, signed
from ..ledger.records import ActionRecord
from ..ledger.snapshot import PoolStatus
from ..tools.limits import Limit, Rate, parse_rate


class Operator:
    """Every change is recorded under `by`, which defaults to the login name, with its `reason`."""

    def __init__(self, url: str | None = None, *, namespace: str | None = None) -> None:
        self._ledger = AdminLedger(Store(Address.resolve(url, namespace)))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._ledger.close()

    async def status(self) -> PoolStatus:
        return await self._ledger.status()

    async def show(self, action_id: str) -> ActionRecord:
        for record in await self._ledger.read([action_id]):
            return record
        raise no_such_action(action_id)

    async def actions(
        self, *, status: str | None = None, tool: str | None = None, planner: str | None = None, limit: int = 50
    ) -> list[ActionRecord]:
        """The newest actions that Redis still lists, without their arguments and outputs."""
        found: list[ActionRecord] = []
        for wanted in [Status(status)] if status else [None, *(end for end in Status if end.ended)]:
            enough = len(found) + limit
            async with aclosing(self._ledger.scan(wanted)) as records:
                async for record in records:
                    if tool in (None, record.tool) and planner in (None, record.planner):
                        found.append(record)
                    if len(found) >= enough:
                        break
        return sorted(found, key=lambda record: record._state["order"], reverse=True)[:limit]

    async def replay(
        self,
        action_id: str,
        *,
        arguments: Arguments = None,
        allow_unknown: bool = False,
        by: str | None = None,
        reason: str | None = None,
    ) -> ActionRecord:
        """Runs an action that did not succeed again, and returns the replay. An action is replayed only once."""
        replay_id, _ = await self._ledger.replay(
            await self.show(action_id), arguments, allow_unknown, signed(by, reason)
        )
        return await self.show(replay_id)

    async def cancel(self, action_id: str, *, by: str | None = None, reason: str | None = None) -> ActionRecord:
        await self._ledger.cancel([action_id], signed(by, reason))
        return await self.show(action_id)

    async def resolve(
        self,
        action_id: str,
        outcome: Literal["succeeded", "failed"],
        *,
        output: Any = None,
        by: str | None = None,
        reason: str | None = None,
    ) -> ActionRecord:
        """Records what really happened to an `unknown` write."""
        if outcome not in ("succeeded", "failed"):
            raise ConfigError(f"The outcome must be 'succeeded' or 'failed', not {outcome!r}.")
        await self._ledger.decide(action_id, outcome, signed(by, reason), output)
        return await self.show(action_id)

    async def approve(self, action_id: str, *, by: str | None = None, reason: str | None = None) -> ActionRecord:
        """Raises `Refused` if somebody else decided first."""
        await self._ledger.decide(action_id, "approve", signed(by, reason))
        return await self.show(action_id)

    async def deny(self, action_id: str, *, by: str | None = None, reason: str | None = None) -> ActionRecord:
        """The reason goes to the model. Raises `Refused` if somebody else decided first."""
        await self._ledger.decide(action_id, "deny", signed(by, reason))
        return await self.show(action_id)

    async def pause(self, tool: str, *, by: str | None = None, reason: str | None = None) -> None:
        """Its calls are still accepted, and wait."""
        await self._ledger.steer("pause", tool, signed(by, reason))

    async def resume(self, tool: str, *, by: str | None = None, reason: str | None = None) -> None:
        await self._ledger.steer("resume", tool, signed(by, reason))

    async def retire(self, tool: str, *, by: str | None = None, reason: str | None = None) -> None:
        """Takes a tool out of the catalog and ends its waiting calls. A worker that starts with it brings it back."""
        await self._ledger.steer("retire", tool, signed(by, reason))

    async def set_limit(
        self,
        name: str,
        *,
        rate: Rate | None = None,
        concurrency: int | None = None,
        pace: bool | None = None,
        by: str | None = None,
        reason: str | None = None,
    ) -> None:
        """Overrides a named limit, or a tool's own, until `reset_limit`. `rate=[]` and `concurrency=0` lift one."""
        Limit(name, concurrency=concurrency or None)
        override = present(
            windows=None if rate is None else parse_rate(rate),
            concurrency=None if concurrency is None else concurrency or False,
            pace=pace,
        )
        if not override:
            raise ConfigError("Give a rate, a concurrency or a pace to set.")
        await self._ledger.steer("limit", name, signed(by, reason), override=override)

    async def reset_limit(self, name: str, *, by: str | None = None, reason: str | None = None) -> None:
        """Goes back to the figures in the tools' code."""
        await self._ledger.steer("limit", name, signed(by, reason))
