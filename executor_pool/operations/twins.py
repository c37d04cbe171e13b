"""Which failures a replay of many must leave out, because a later action stands for the same call."""

from collections.abc import AsyncIterator, Hashable, Sequence

from planner_client.core import codec

from ..audit.filter import Filter
from ..ledger.records import ActionRecord, stored_state
from .finder import OPEN, READ_AT_ONCE, Finder, place_of

_MAY_TAKE_EFFECT = ("succeeded", "unknown", *OPEN)
_BRIEFS_AT_ONCE = 512
_Name = tuple[Hashable, ...]


async def superseded(finder: Finder, ids: Sequence[str], reads: set[str]) -> dict[str, str]:
    """By id, why each should not be replayed. `reads` names the tools that may be repeated without harm.

    A call with a tool's key is left to that key, and an inner call to its outer call's lineage.
    """
    by_tool: dict[str, list[ActionRecord]] = {}
    async for record in _read(finder, ids, brief=True):
        if record.tool not in reads and not stored_state(record).keys() & {"tool_key", "internal", "parent"}:
            by_tool.setdefault(record.tool, []).append(record)
    reasons: dict[str, str] = {}
    for failures in by_tool.values():
        reasons |= await _among(finder, failures, await _later_calls(finder, failures))
    return reasons


async def _read(finder: Finder, ids: Sequence[str], *, brief: bool) -> AsyncIterator[ActionRecord]:
    size = _BRIEFS_AT_ONCE if brief else READ_AT_ONCE
    for start in range(0, len(ids), size):
        for record in (await finder.read(ids[start : start + size], brief=brief)).values():
            yield record


def _caller(record: ActionRecord) -> Hashable:
    return record.planner, record.tenant, record.user


async def _later_calls(finder: Finder, failures: list[ActionRecord]) -> list[ActionRecord]:
    """The tool's calls since the first of these that may have taken effect, and may be the same as one of them."""
    which = Filter(tool=failures[0].tool, status=_MAY_TAKE_EFFECT, since=min(each.submitted_at for each in failures))
    chosen, callers = {each.id for each in failures}, set(map(_caller, failures))
    fingerprints, revisions = (
        {stored_state(each).get(name) for each in failures} for name in ("fingerprint", "revision")
    )
    ids = [match.id for match in await finder.matches(which) if match.id not in chosen]
    return [
        record
        async for record in _read(finder, ids, brief=True)
        if _caller(record) in callers
        and (
            stored_state(record).get("fingerprint") in fingerprints
            or revisions != {stored_state(record).get("revision")}
        )
    ]


def _names(record: ActionRecord) -> tuple[list[_Name], list[_Name]]:
    """What the action shares with the same call: in its own run, and anywhere that has the same metadata."""
    spellings = [stored_state(record).get("fingerprint")]
    if record.arguments is not None and not record.masked:  # a deploy may change the fingerprint
        spellings.append(codec.digest(record.arguments))
    run, metadata = stored_state(record).get("run"), codec.digest(record.metadata)
    in_run: list[_Name] = [("run", run, _caller(record), each) for each in spellings if run]
    return in_run, [("metadata", metadata, _caller(record), each) for each in spellings]


async def _among(finder: Finder, failures: list[ActionRecord], later: list[ActionRecord]) -> dict[str, str]:
    records, chosen = sorted((*failures, *later), key=place_of, reverse=True), {each.id for each in failures}
    names = {each.id: _names(each) async for each in _read(finder, [each.id for each in records], brief=False)}
    reasons, twins = {}, dict[_Name, ActionRecord]()
    for record in records:
        in_run, anywhere = names.get(record.id, ([], []))
        if record.id in chosen and (twin := next(filter(None, map(twins.get, in_run + anywhere)), None)):
            state = "stands for both" if twin.id in chosen else f"is now {twin.status}"
            reasons[record.id] = (
                f"The same call was made again as {twin.id}, which {state}. To run this one too, replay it by its id."
            )
        else:  # outside its run, neither a failure nor a replay stands for any call but its own
            twins |= dict.fromkeys(in_run if record.id in chosen or record.replay_of else in_run + anywhere, record)
    return reasons
