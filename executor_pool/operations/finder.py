"""Finding actions in Redis and the audit together. Where both know an action, Redis is right."""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

from planner_client.protocol import codec
from planner_client.protocol.results import Status

from ..audit.filter import TEXT_FIELDS, Filter, Match
from ..ledger.admin import AdminLedger, no_such_action
from ..ledger.records import ActionRecord
from .trail import NoAudit, Trail

OPEN = tuple(status.value for status in Status if not status.ended)
FAILURES = ("failed", "unknown")


@dataclass(frozen=True, kw_only=True)
class Failure:
    """The actions of one tool that ended with one status and error code."""

    tool: str
    status: Status
    code: str | None
    count: int
    first_at: float
    last_at: float
    """When the first and the last of them were submitted."""
    example_id: str
    message: str
    """The error message of the example, which is the last of them."""


class Finder:
    def __init__(self, ledger: AdminLedger, trail: Trail) -> None:
        self._ledger, self._trail = ledger, trail

    async def one(self, action_id: str) -> ActionRecord:
        for record in await self._ledger.read([action_id]):
            return record
        try:
            views = await self._trail.ask(lambda audit: audit.read([action_id]))
        except NoAudit:
            views = []
        if not views:
            raise no_such_action(action_id)
        return ActionRecord._of(views[0])

    async def brief(self, ids: Sequence[str]) -> dict[str, ActionRecord]:
        found = {record.id: record for record in await self._ledger.read(ids, brief=True)}
        if missing := [action_id for action_id in ids if action_id not in found]:
            views = await self._trail.try_ask(lambda audit: audit.read(missing, brief=True)) or []
            found.update((record.id, record) for record in map(ActionRecord._of, views))
        return found

    async def newest(self, which: Filter, limit: int) -> list[ActionRecord]:
        views = await self._trail.try_ask(lambda audit: audit.newest(which, limit)) or []
        recorded = [_match(view["action"]) for view in views]
        matches = await self._confirm(recorded, which)
        for index in _indexes(which):
            enough = len(matches) + limit
            async with aclosing(self._ledger.listed(index, since=which.since)) as pages:
                async for ids in pages:
                    matches += await self._sift(ids, which)
                    if len(matches) >= enough:
                        break
        ids = list(dict.fromkeys(match.id for match in sorted(matches, key=_place, reverse=True)))[:limit]
        found = {view["action"]["id"]: ActionRecord._of(view) for view in views}
        found.update((record.id, record) for record in await self._ledger.read(ids, brief=True))
        return [found[action_id] for action_id in ids if action_id in found]

    async def matches(self, which: Filter) -> list[Match]:
        """Oldest first. An ended action that both list under the same status is not read from Redis again."""
        # Asked first: an action recorded between the two questions must not count as judged and unmatched.
        judged = {index: await self._judged(index, which) for index in _indexes(which)}
        recorded = {match.id: match for match in await self._trail.try_ask(lambda audit: audit.matches(which)) or []}
        found: dict[str, Match] = {}
        for index in judged:
            async for ids in self._ledger.listed(index, since=which.since):
                unsettled = []
                for action_id in ids:
                    match = recorded.pop(action_id, None)
                    if match and match.status == index and index not in OPEN:
                        found[action_id] = match
                    elif match or action_id not in judged[index]:
                        unsettled.append(action_id)
                found.update((match.id, match) for match in await self._sift(unsettled, which))
        found.update((match.id, match) for match in await self._confirm(list(recorded.values()), which))
        return sorted(found.values(), key=_place)

    async def failures(self, which: Filter) -> list[Failure]:
        groups: dict[tuple[str, str, str | None], list[Match]] = {}
        for match in await self.matches(replace(which._or_status(*FAILURES), replayed=which.replayed or False)):
            groups.setdefault((match.tool, match.status, match.error_code), []).append(match)
        examples = await self.brief([group[-1].id for group in groups.values()])
        messages = {record.id: record.error.message for record in examples.values() if record.error}
        failures = [
            Failure(
                tool=tool,
                status=Status(status),
                code=code,
                count=len(group),
                first_at=group[0].submitted_at / 1000,
                last_at=group[-1].submitted_at / 1000,
                example_id=group[-1].id,
                message=messages.get(group[-1].id, ""),
            )
            for (tool, status, code), group in groups.items()
        ]
        return sorted(failures, key=lambda failure: (-failure.count, failure.tool))

    async def _judged(self, index: str, which: Filter) -> set[str]:
        """The ids in a long index that the audit has already put the filter to."""
        if index not in FAILURES or replace(which, status=None, replayed=None) == Filter():
            return set()
        return await self._trail.try_ask(lambda audit: audit.ids(index)) or set()

    async def _sift(self, ids: Sequence[str], which: Filter) -> list[Match]:
        return [Match(*reply) for reply in await self._ledger.sift(ids, _request(which)) if isinstance(reply, list)]

    async def _confirm(self, recorded: list[Match], which: Filter) -> list[Match]:
        """Those of the audit's matches that Redis does not contradict. An action that Redis lacks is not open."""
        confirmed = []
        replies = await self._ledger.sift([match.id for match in recorded], _request(which))
        for match, reply in zip(recorded, replies, strict=True):
            if isinstance(reply, list):
                confirmed.append(Match(*reply))
            elif match.status not in OPEN and (
                reply == "forgotten" or (reply == "replayed" and which.replayed is not False)
            ):
                confirmed.append(match)
        return confirmed


def _indexes(which: Filter) -> list[str]:
    """The ledger's lists that can hold a match."""
    statuses = [str(status) for status in which.statuses or Status]
    if "queued" in statuses:
        return ["open", *(status for status in statuses if status not in OPEN)]
    return statuses


def _request(which: Filter) -> dict[str, Any]:
    texts = {name: getattr(which, name) for name in TEXT_FIELDS}
    return codec.present(
        **{name: text and codec.clean(text, len(text)) for name, text in texts.items()},
        statuses=dict.fromkeys(which.statuses, True) or None,
        since=None if which.since is None else round(which.since * 1000),
        until=None if which.until is None else round(which.until * 1000),
        replayed=which.replayed,
    )


def _match(state: dict[str, Any]) -> Match:
    code = state.get("error", {}).get("code")
    return Match(state["submitted_at"], state["order"], state["id"], state["status"], state["tool"], code)


def _place(match: Match) -> tuple[int, int]:
    return match.submitted_at, match.sequence
