"""The ledger as a worker uses it."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from planner_client.protocol import FORMAT, codec
from planner_client.protocol.store import Store

from ..settings import Settings
from ..tools.registry import Registry
from ..tools.tool import Tool
from .policy import PolicyFile
from .scripts import CLAIM, FINISH, PUBLISH, UPKEEP


@dataclass(frozen=True)
class Membership:
    """Who a worker is, and which of its registry's tools it serves."""

    name: str
    registry: Registry
    tools: dict[str, Tool]
    settings: Settings

    @cached_property
    def serves(self) -> dict[str, str]:
        """How this worker knows each of its tools. `options` differs where two workers disagree on anything."""
        known = {}
        for name, tool in self.tools.items():
            figures = [limit._figures() for limit in tool.limits.values()]
            options = codec.digest(tool.published(None), tool.rules(), figures)[:8]
            known[name] = codec.dumps({"effect": tool.spec.effect, "revision": tool.revision, "options": options})
        return known

    @cached_property
    def group(self) -> str:
        """Workers with the same tools share a wake-up queue, so a wake-up never reaches one that cannot use it."""
        return codec.digest(self.serves)[:12]

    @property
    def queue(self) -> str:
        return f"{self.settings.address.prefix}wake:{self.group}"


@dataclass(frozen=True)
class Upkeep:
    due_in: float
    """Seconds until the ledger's next timer."""
    lost: list[str]
    """Leases that had lapsed."""
    stops: dict[str, str]
    """Running actions that were cancelled, with their leases."""


class WorkLedger:
    def __init__(self, store: Store, member: Membership) -> None:
        self.store, self._member = store, member
        self._lease_ms = round(member.settings.lease_seconds * 1000)
        self._identity = {"worker": member.name, "group": member.group, "lease_ms": self._lease_ms}
        path = member.settings.policy
        self._policy = PolicyFile(path, store, member.name) if path else None

    async def publish(self, *, only_if_empty: bool = False) -> None:
        """Publishes the whole registry, so that planners also see tools whose workers are down."""
        if self._policy:
            await self._policy.apply()
        member = self._member
        everything = member.registry._tools
        request = {
            **self._identity,
            "serves": member.serves,
            "tools": {name: tool.published(member.registry._notifier) for name, tool in everything.items()},
            "rules": {name: tool.rules() for name, tool in everything.items()},
            "limits": {name: codec.dumps(limit._figures()) for name, limit in member.registry._limits.items()},
            "config": codec.dumps(member.settings.ledger_config()),
            "salt": os.urandom(16).hex(),
            "token": os.urandom(8).hex(),
            "only_if_empty": only_if_empty,
        }
        for limit in (await self.store.run(PUBLISH, request))["changed"]:
            await reopen_gates(self.store, limit)

    async def claim(self, lease: str, slots: int, margin_ms: int) -> tuple[list[dict[str, Any]], float]:
        """What may start now, and the seconds until the ledger's next timer."""
        reply = await self.store.run(CLAIM, {**self._identity, "lease": lease, "slots": slots, "margin": margin_ms})
        return reply["claimed"], reply["due_in"] / 1000

    async def finish(self, reports: list[dict[str, Any]]) -> float:
        """Returns the seconds until the ledger's next timer."""
        due_in: int = (await self.store.run(FINISH, {"reports": reports}))["due_in"]
        return due_in / 1000

    async def upkeep(
        self, leases: Collection[str], info: dict[str, Any], *, abandoned: Collection[str] = (), leaving: bool = False
    ) -> Upkeep:
        about = codec.dumps({**info, "group": self._member.group, "format": FORMAT})
        request = {**self._identity, "info": about, "leases": leases, "abandoned": abandoned, "leaving": leaving}
        reply = await self.store.run(UPKEEP, request)
        if reply.get("unregistered") and not leaving:  # Redis lost its data, or we were away for long
            await self.publish(only_if_empty=True)
        if self._policy and not leaving:
            await self._policy.follow()
        return Upkeep(reply["due_in"] / 1000, reply["lost"], reply.get("stops", {}))

    async def let_lapse(self, leases: Collection[str], in_ms: int) -> None:
        """Cuts short the leases of a process that is about to exit."""
        seconds, micros = map(int, await self.store.command("TIME"))
        at = seconds * 1000 + micros // 1000 + in_ms
        for lease in leases:
            await self.store.command("ZADD", self.store.key("leases"), "XX", at, lease)


async def reopen_gates(store: Store, limit: str) -> None:
    """Has everything that waits on a limit looked at again, after its figures changed."""
    due, pattern, cursor = store.key("due"), "gate " + re.sub(r"(\W)", r"\\\1", limit) + "|*", b""
    while cursor != b"0":
        cursor, found = await store.command("ZSCAN", due, cursor or 0, "MATCH", pattern, "COUNT", 500)
        if found:
            await store.command("ZADD", due, "XX", *(word for timer in found[::2] for word in (0, timer)))
