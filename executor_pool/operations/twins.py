"""Which failures a replay by filter must leave out, because another action stands for the same call."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from planner_client.core import codec

from ..audit.filter import Filter
from ..ledger.records import ActionRecord
from .finder import OPEN, READ_AT_ONCE, Finder

_MAY_TAKE_EFFECT = ("succeeded", "unknown", *OPEN)
_BRIEFS_AT_ONCE = 512


def _likeness(record: ActionRecord) -> Hashable:
    """What two actions must share before their arguments are worth comparing."""
    return record.tool, record.planner, record.tenant, record.user


def _place(record: ActionRecord) -> tuple[int, int]:
    return record._state["submitted_at"], record._state["order"]


@dataclass
class Twins:
    """Only unkeyed writes need this: a tool's key stops a repeat by itself, and a read may be repeated."""

    finder: Finder
    _calls: dict[str, tuple[Hashable, ...]] = field(default_factory=dict)

    async def superseded(self, ids: Sequence[str], reads: set[str]) -> dict[str, str]:
        """By id, why each of these should not be replayed. `reads` names the tools that only read."""
        failures = [
            record
            for record in await self._briefs(ids)
            if record.tool not in reads and not record._state.keys() & {"tool_key", "internal", "parent"}
        ]
        reasons: dict[str, str] = {}
        for tool in {record.tool for record in failures}:
            own = sorted((record for record in failures if record.tool == tool), key=_place)
            reasons |= await self._among(own, await self._later(tool, own))
        return reasons

    async def _briefs(self, ids: Sequence[str]) -> list[ActionRecord]:
        pages = (ids[start : start + _BRIEFS_AT_ONCE] for start in range(0, len(ids), _BRIEFS_AT_ONCE))
        return [record for page in pages for record in (await self.finder.read(page, brief=True)).values()]

    async def _later(self, tool: str, failures: list[ActionRecord]) -> list[ActionRecord]:
        """The tool's calls since the first failure that may have taken effect, and may be the same as one of these."""
        which = Filter(tool=tool, status=_MAY_TAKE_EFFECT, since=_place(failures[0])[0] / 1000)
        chosen = {record.id for record in failures}
        found = await self._briefs([match.id for match in await self.finder.matches(which) if match.id not in chosen])
        callers, prints = set(map(_likeness, failures)), {record._state.get("fingerprint") for record in failures}
        revisions = {record._state.get("revision") for record in failures}
        return [
            record
            for record in found
            if _likeness(record) in callers
            and (record._state.get("fingerprint") in prints or revisions != {record._state.get("revision")})
        ]

    async def _among(self, failures: list[ActionRecord], later: list[ActionRecord]) -> dict[str, str]:
        await self._identify([record.id for record in (*failures, *later)])
        chosen, reasons = {record.id for record in failures}, {}
        stands_for: dict[Hashable, ActionRecord] = {}
        for record in sorted((*failures, *later), key=_place, reverse=True):
            names = self._calls.get(record.id, ())
            twin = next(filter(None, map(stands_for.get, names)), None)
            if record.id in chosen and twin:
                reasons[record.id] = _reason(twin, twin.id in chosen)
            elif record.id in chosen:
                stands_for |= {name: record for name in names if name[0] == "run"}  # type: ignore[index]
            elif not record.replay_of or record.run_id:  # outside a run, a replay stands for its own original alone
                stands_for |= dict.fromkeys(names, record)
        return reasons

    async def _identify(self, ids: Sequence[str]) -> None:
        """Gives each action the names that it shares with the same call: in its run, and with its metadata."""
        for start in range(0, len(ids), READ_AT_ONCE):
            for record in (await self.finder.read(ids[start : start + READ_AT_ONCE])).values():
                spellings = [record._state.get("fingerprint")]
                if record.arguments is not None and not record.masked:  # a deploy changes fingerprints
                    spellings.append(codec.digest(record.arguments))
                scopes = [("metadata", codec.digest(record.metadata))]
                if run := record._state.get("run"):
                    scopes.append(("run", run))
                self._calls[record.id] = tuple(
                    (*scope, _likeness(record), spelling) for scope in scopes for spelling in spellings
                )


def _reason(twin: ActionRecord, is_replayed: bool) -> str:
    if is_replayed:
        return f"Its run made the same call again as {twin.id}, which stands for both. To run it anyway, give its id."
    state = "has succeeded" if twin.status == "succeeded" else f"is {twin.status}"
    return f"The same call was made again as {twin.id}, which {state}. To run it anyway, give its id."
