"""Finding actions in Redis and the audit together. Where both know an action, Redis is right."""

import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace
from operator import methodcaller
from typing import Any

from planner_client.core import codec
from planner_client.core.results import Status

from ..audit.filter import TEXT_FIELDS, Filter, Match, Place, needle, searchable
from ..ledger.admin import AdminLedger, no_such_action
from ..ledger.records import ActionRecord, record_of, stored_state
from .trail import NoAudit, Trail

OPEN = tuple(status.value for status in Status if not status.ended)
FAILURES = ("failed", "unknown")
READ_AT_ONCE = 64  # a whole record may take megabytes

_KEPT_SECONDS = 31 * 86400  # by default, no ended action is listed in Redis for longer


class Finder:
    def __init__(self, ledger: AdminLedger, trail: Trail) -> None:
        self._ledger, self._trail = ledger, trail

    async def one(self, action_id: str) -> ActionRecord:
        for record in (await self._unpurged(await self._ledger.read([action_id]))).values():
            return record
        try:
            views = await self._trail.ask(lambda audit: audit.read([action_id]))
        except NoAudit:
            views = []
        if not views:
            raise no_such_action(action_id)
        return record_of(views[0])

    async def read(self, ids: Sequence[str], *, brief: bool = False) -> dict[str, ActionRecord]:
        records = await self._ledger.read(ids, brief=brief)
        found = {record.id: record for record in records} if brief else await self._unpurged(records)
        if missing := [action_id for action_id in ids if action_id not in found]:
            views = await self._trail.try_ask(lambda audit: audit.read(missing, brief=brief)) or []
            found.update((record.id, record) for record in map(record_of, views))
        return found

    async def _unpurged(self, records: list[ActionRecord]) -> dict[str, ActionRecord]:
        """The records by id. Those that were purged get their arguments, output and logs back from the audit."""
        found = {record.id: record for record in records}
        if purged := [r.id for r in records if "purged" in stored_state(r) and "erasure" not in stored_state(r)]:
            for view in await self._trail.try_ask(lambda audit: audit.read(purged)) or []:
                action_id = view["action"]["id"]
                found[action_id] = record_of({**view, "action": stored_state(found[action_id])})
        return found

    async def newest(self, which: Filter, limit: int, before: Place | None = None) -> list[ActionRecord]:
        """Brief records of the newest matches. With `before`, they go on from the last of an earlier answer."""
        recorded_until = await self._recorded_until() if _is_search(which) or which.run_id else None
        recorded = await self._newest_recorded(which, limit, before)
        matches = {match.id: match for match in recorded or ()}
        for index in _indexes(which):
            since = which.since
            if recorded is not None and recorded_until and await self._audit_answers_for(index, which):
                since = max(since or 0, recorded_until)
            await self._add_newest(matches, index, since, which, limit, before)
        ids = [match.id for match in sorted(matches.values(), reverse=True)[:limit]]
        found = await self.read(ids, brief=True)
        return [found[action_id] for action_id in ids if action_id in found]

    async def unrecorded(self, which: Filter) -> list[Match]:
        """The matches in Redis that the audit may lack."""
        since = await self._recorded_until()
        found: list[Match] = []
        for index in _indexes(which):
            async for ids in self._listed(index, since):
                found += await self.in_redis(ids, which)
        return found

    async def matches(self, which: Filter) -> list[Match]:
        """All matches, oldest first.

        An ended action that both list under the same status is not read from Redis again.
        """
        # Asked first: an action recorded between the two questions must not count as judged and unmatched.
        judged = {index: await self._judged(index, which) for index in _indexes(which)}
        recorded = {match.id: match for match in await self._trail.try_ask(lambda audit: audit.matches(which)) or []}
        found: dict[str, Match] = {}
        for index in judged:
            async for ids in self._ledger.listed(index, since=which.since):
                unsettled = []
                for action_id in ids:
                    match = recorded.get(action_id)
                    if match and match.status == index and index not in OPEN:
                        found[action_id] = recorded.pop(action_id)
                    elif not match and action_id not in judged[index]:
                        unsettled.append(action_id)
                found.update((match.id, match) for match in await self.in_redis(unsettled, which))
        found.update((match.id, match) for match in await self._confirm(list(recorded.values()), which))
        return sorted(found.values())

    async def _listed(self, index: str, since: float | None) -> AsyncGenerator[list[str]]:
        """Pages of ids, newest first, back to the actions that were submitted or ended at `since`."""
        async with aclosing(self._ledger.listed(index, since=since)) as pages:
            async for ids in pages:
                yield ids
                if since and index == "open" and await self._is_older(ids[-1], since):
                    return

    async def _audit_answers_for(self, index: str, which: Filter) -> bool:
        """Whether the audit's word on the recorded part of an index is as good as Redis's.

        For open actions it is not if the filter asks how they stand, or if one is older than a gap may be.
        """
        if index != "open":
            return index not in OPEN
        if which.statuses or which.error or which.message:
            return False
        async with aclosing(self._ledger.listed(index, oldest_first=True)) as pages:
            oldest = await anext(pages, None)
        return not (oldest and await self._is_older(oldest[0], time.time() - _KEPT_SECONDS))

    async def _is_older(self, action_id: str, than: float) -> bool:
        return bool(await self.in_redis([action_id], Filter(until=than)))

    async def _recorded_until(self) -> float | None:
        """The audit knows all that Redis lists as ended before then. None if it may have missed or pruned some."""
        since, until = await self._trail.try_ask(lambda audit: audit.whole_between()) or (0, 0)
        return until if until and since < time.time() - _KEPT_SECONDS else None

    async def _newest_recorded(self, which: Filter, limit: int, before: Place | None) -> list[Match] | None:
        """The audit's newest matches, or None without an audit. It reads on past those that Redis contradicts."""
        confirmed: list[Match] = []
        while len(confirmed) < limit:
            views = await self._trail.try_ask(methodcaller("newest", which, limit, before))
            if views is None:
                return None
            recorded = [_match(view["action"]) for view in views]
            confirmed += await self._confirm(recorded, which)
            if len(recorded) < limit:
                break
            before = recorded[-1].place
        return confirmed

    async def _add_newest(
        self,
        matches: dict[str, Match],
        index: str,
        since: float | None,
        which: Filter,
        limit: int,
        before: Place | None,
    ) -> None:
        """Adds those of one index that may be among the newest `limit`."""
        seen: set[str] = set()

        async def add(ids: list[str]) -> int:
            found = await self.in_redis([action_id for action_id in ids if action_id not in seen], which)
            wanted = {match.id: match for match in found if before is None or match.place < before}
            seen.update(ids)
            matches.update(wanted)
            return len(wanted)

        count = 0
        if len(matches) < limit or index == "open":
            async with aclosing(self._listed(index, since)) as pages:
                async for ids in pages:
                    if (count := count + await add(ids)) >= limit:
                        break
                else:
                    return
        if index != "open":  # the others are in the order of ending, and no action ends before it is submitted
            oldest = sorted(matches.values())[-limit].submitted_at / 1000
            async for ids in self._ledger.listed(index, since=max(since or 0, oldest)):
                await add(ids)

    async def _judged(self, index: str, which: Filter) -> set[str]:
        """The ids in a long index that the audit has already put the filter to."""
        if index not in FAILURES or replace(which, status=None, replayed=None, dismissed=None) == Filter():
            return set()
        return await self._trail.try_ask(lambda audit: audit.ids(index)) or set()

    async def in_redis(self, ids: Sequence[str], which: Filter) -> list[Match]:
        request = _request(which) | codec.present(
            key=_text(which.key), subject=_text(which.subject), text=which.text and needle(which.text)
        )
        matches = [Match(*reply) for reply in await self._ledger.sift(ids, request) if isinstance(reply, list)]
        if not which.text:
            return matches
        candidates = self._ledger.shown_arguments([match.id for match in matches])
        found = {action_id async for action_id, arguments in candidates if request["text"] in searchable(arguments)}
        return [match for match in matches if match.id in found]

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
    """The filter as sift.lua takes it, but for key, subject and text. By those the audit finds more than Redis does."""
    return codec.present(
        **{name: _text(getattr(which, name)) for name in TEXT_FIELDS},
        statuses=dict.fromkeys(which.statuses, True) or None,
        since=None if which.since is None else round(which.since * 1000),
        until=None if which.until is None else round(which.until * 1000),
        replayed=which.replayed,
        dismissed=which.dismissed,
    )


def _text(text: str | None) -> str | None:
    return text and codec.clean(text, len(text))


def _match(state: dict[str, Any]) -> Match:
    code = state.get("error", {}).get("code")
    return Match(state["submitted_at"], state["order"], state["id"], state["status"], state["tool"], code)


def _is_search(which: Filter) -> bool:
    return bool(which.key or which.subject or which.user or which.text)


def place_of(record: ActionRecord) -> Place:
    return stored_state(record)["submitted_at"], stored_state(record)["order"]
