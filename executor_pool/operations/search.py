"""What one search box finds: exact matches first, and then the calls whose arguments merely hold the words."""

from dataclasses import replace
from typing import NamedTuple

from ..audit.filter import Filter, Needle, Place, needle
from .finder import Finder, place_of

SEARCHED = ("key", "subject", "run_id", "text")
_AHEAD_MS = 10**14  # added to an exact match's time, which puts it ahead of all others


class Hit(NamedTuple):
    rank: Place
    """The highest comes first."""
    id: str

    @property
    def is_exact(self) -> bool:
        return self.rank[0] >= _AHEAD_MS


async def search(
    finder: Finder, words: str | None, fields: tuple[str, ...], which: Filter, limit: int, below: Place | None
) -> list[Hit]:
    """The action whose id is `words`, or else those that have them in any of `fields`. It goes on `below` a rank."""
    if not words:
        return await _newest(finder, [which], limit, below)
    if fields == SEARCHED and await finder.read([words], brief=True):
        return [Hit((_AHEAD_MS, 0), words)]
    exact = [replace(which, **{name: words}) for name in fields if name != "text"]  # type: ignore[arg-type]
    exact += [replace(which, text=value) for value in _as_whole_value(words) if "text" in fields]
    hits = []
    if below is None or below[0] >= _AHEAD_MS:
        found = await _newest(finder, exact, limit, below and (below[0] - _AHEAD_MS, below[1]))
        hits, below = [Hit((at + _AHEAD_MS, number), action_id) for (at, number), action_id in found], None
    has_all_exact = below is None
    while "text" in fields and len(hits) < limit:
        page = await _newest(finder, [replace(which, text=words)], limit, below)
        listed = {hit.id for hit in (hits if has_all_exact else await _exact_among(finder, exact, page, below))}
        hits += [hit for hit in page if hit.id not in listed]
        if len(page) < limit:
            break
        below = page[-1].rank
    return hits[:limit]


def _as_whole_value(words: str) -> list[Needle]:
    """The ways in which the words can stand in JSON as a value of their own: as a text, or as a field's number."""
    return [Needle(f'"{needle(words)}"'), *(Needle(f":{words}{end}") for end in ",}" if words.isdecimal())]


async def _exact_among(finder: Finder, exact: list[Filter], page: list[Hit], below: Place | None) -> list[Hit]:
    """The exact matches of the time that a page of other matches covers."""
    found: list[Hit] = []
    while page and (not found or found[-1].rank > page[-1].rank):
        since_page = [replace(each, since=page[-1].rank[0] / 1000) for each in exact]
        if not (more := await _newest(finder, since_page, len(page), found[-1].rank if found else below)):
            break
        found += more
    return found


async def _newest(finder: Finder, filters: list[Filter], limit: int, before: Place | None) -> list[Hit]:
    found = {
        Hit(place_of(record), record.id) for each in filters for record in await finder.newest(each, limit, before)
    }
    return sorted(found, reverse=True)[:limit]
