"""The ledger's side of its link with the audit: see core/audit.lua and core/mirror.lua."""

import os
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NotRequired, TypedDict

from planner_client.core.codec import present
from planner_client.core.errors import PoolError
from planner_client.redis.store import Store


class Standing(TypedDict):
    """One piece of the standing data that the audit keeps a copy of. Without a value, it was deleted."""

    kind: str
    name: str
    version: str
    value: NotRequired[str]
    is_field: NotRequired[bool]
    """It is in the hash that its kind names."""
    lapses_at: NotRequired[int]


@dataclass(frozen=True)
class AuditLink:
    """What the ledger knows of its audit."""

    id: str | None
    where: str | None
    is_halted: bool
    is_compared: bool
    is_torn: bool
    """A move on a cluster may have lost any of its keys."""
    is_expected: bool
    """It has an audit, or has been told to wait for one."""
    is_new: bool
    """No worker and no recorder has been here, or Redis was emptied."""
    backlog: float
    """The share of the journal's room that is taken by what the audit lacks."""
    head: int
    """The mark of the journal's last entry, even if the journal no longer holds it; 0 if there was none."""
    saved: int | None
    """The version up to which it knows its standing data to be saved. None if it has never had an audit."""

    @property
    def is_detached(self) -> bool:
        """An operator has given its audit up."""
        return self.saved is not None and not self.is_expected


def _audit_link_of(state: dict[str, Any]) -> AuditLink:
    audit, saved = state.get("audit", {}), state.get("saved")
    names = ("is_halted", "is_compared", "is_torn", "is_expected", "is_new", "backlog")
    flags = {name: state[name] for name in names}
    return AuditLink(audit.get("id"), audit.get("where"), **flags, head=int(state["head"]), saved=saved and int(saved))


class ComparisonInterrupted(PoolError):
    """The ledger is no longer known to agree with the audit, or somebody else has taken its comparison over."""


async def _send(store: Store, command: str, patience: float | None = None, **request: object) -> Any:
    return await store.run("audit", present(command=command, **request), patience=patience)


async def read_link(store: Store, patience: float | None = None) -> AuditLink:
    return _audit_link_of(await _send(store, "state", patience))


async def expect_audit(store: Store) -> None:
    """Halts a new ledger until it has been compared."""
    await _send(store, "expect")


async def expect_no_audit(store: Store) -> None:
    """Takes that back, unless the ledger has heard of an audit since."""
    await _send(store, "detach", if_unknown=True)


async def detach(store: Store, signature: dict[str, str]) -> bool:
    """Has the ledger go on without an audit. False if it had none."""
    return bool(await _send(store, "detach", None, **signature))


async def read_unsaved(store: Store, audit_id: str) -> tuple[list[Standing], bool]:
    """The oldest changes of standing data, and whether more wait.

    Raises `ComparisonInterrupted` if a comparison is due.
    """
    reply = _checked(await _send(store, "unsaved", id=audit_id))
    return reply["items"], reply["has_more"]


async def acknowledge(store: Store, audit_id: str, *, entry_id: str | None = None, saved: str | None = None) -> None:
    """Says how far the audit has the journal, or the standing data."""
    request = {"id": audit_id, "offset": entry_id and entry_id.partition("-")[0], "saved": saved}
    while (reply := await _send(store, "acknowledge", None, **request)) and reply["has_more"]:
        pass


class HaltedLedger:
    """A ledger that is held still for one comparison. Its methods raise `ComparisonInterrupted`."""

    link: AuditLink
    """As it was before."""

    def __init__(self, store: Store) -> None:
        self.store, self._token = store, os.urandom(8).hex()

    async def begin(self, audit_id: str | None, *, again: bool = False) -> bool:
        """False if somebody else compares it, or has done so and it is not to be done `again`.

        Only a torn ledger that has no audit can be held without an `audit_id`.
        """
        if state := await _send(self.store, "begin", token=self._token, id=audit_id, again=again or None):
            self.link = _audit_link_of(state)
        return bool(state)

    async def renew(self) -> None:
        _checked(await _send(self.store, "renew", token=self._token))

    async def abandon(self) -> None:
        """Lets somebody else begin at once. The ledger stays halted."""
        await _send(self.store, "abandon", 0, token=self._token)

    async def restore(self, **request: object) -> Any:
        """See operations/restore.lua."""
        return _checked(await self.store.run("restore", {"token": self._token, **request}))

    async def mend(self, walk: Literal["prepare", "reset", "count", "seat"], known_until: int) -> dict[str, str]:
        """Makes a walk of operations/mend.lua. Returns the verdicts on the actions that it has ended, by id."""
        request = {"token": self._token, "walk": walk, "known_until": known_until}
        place, verdicts = None, dict[str, str]()
        while place != "0":
            reply = _checked(await self.store.run("mend", {**request, "place": place or "0"}))
            place = reply["place"]
            verdicts.update(reply["verdicts"])
        return verdicts

    async def fields(self, kind: str) -> AsyncIterator[Sequence[str]]:
        """The names of a kind of standing data that is a hash, a page at a time."""
        async for flat in self.store.scan("HSCAN", self.store.key(kind), count=200):
            yield [name.decode() for name in flat[::2]]

    async def finish(self, audit_id: str, where: str, entry_id: str, saved: int, *, is_new: bool) -> None:
        """Lets the ledger go on with this audit, which gets all standing data anew if it `is_new` to the ledger."""
        request = {"id": audit_id, "where": where, "offset": entry_id.partition("-")[0], "saved": str(saved)}
        _checked(await _send(self.store, "finish", None, token=self._token, is_new=is_new or None, **request))


def _checked(reply: Any) -> Any:
    if not reply:
        raise ComparisonInterrupted("The comparison of Redis with the audit was interrupted.")
    return reply
