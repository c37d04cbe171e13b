"""Reading the journal: every change to an action, in order, with secrets masked."""

import json
import logging
from dataclasses import dataclass
from typing import Any, Literal, Required, TypedDict

from planner_client.core.codec import loads, with_valid_text
from planner_client.core.wire import Input, read_items
from planner_client.redis.store import Store

from .record import Record, unpack

_log = logging.getLogger(__name__)

_RECORDER_SILENCE_SECONDS = 20
_STRETCH_ENTRIES, _STRETCH_BYTES = 2000, 1 << 20  # Redis serves nobody else while it reads them
_STRETCH_PAYLOAD_BYTES = 8 << 20
_LAST_ID = 2**64 - 1
_HEAD = 8  # an entry's first four fields, with their values

StoredEvent = dict[bytes, bytes]
"""An event's fields, not yet decoded: see journal.lua."""
EventType = Literal[
    "submitted",
    "judged",
    "approved",
    "held",
    "deferred",
    "started",
    "retrying",
    "handed_back",
    "fell_back",
    "cancel_requested",
    "ended",
    "amended",
    "joined",
    "replayed",
    "dismissed",
    "erased",
    "command",
    "conversation",
    "usage",
]

_GONE = {"notice": "It was large, and Redis no longer had it when the journal was read."}
_STAND_INS: dict[str, Any] = {"input": {"arguments": _GONE, "masked": True}, "output": _GONE, "report": {}}


class JournalEvent(TypedDict, total=False):
    """One change, as readers of the journal get it. Secrets are masked."""

    type: Required[EventType]
    action: Record
    """As the change left it. A command has none."""
    id: str
    """In place of `action`, for one that was erased."""
    input: Input
    output: Any
    report: dict[str, Any]
    """An attempt's traceback and logs."""
    of: str
    """Whose conversation or usage it is: `run <ref>`."""
    data: dict[str, Any]
    """Who joined, who replayed, or what the command was."""


@dataclass(frozen=True, slots=True)
class Entry:
    """The events of one call of the ledger."""

    id: str
    """Its place in the stream, to read on from."""
    version: int = 0
    """The format that it was written in; 0 for junk, which has no events."""
    at: int = 0
    """Milliseconds on Redis's clock."""
    mark: int = 0
    """Unique to this entry, also after Redis has lost data."""
    previous: int = 0
    """The mark of the entry written before it, or 0. A reader that did not see that one has a gap."""
    events: tuple[Any, ...] = ()
    """Each is a `JournalEvent`, unless a stranger wrote the entry."""


async def _read(store: Store, after: str | bytes, count: int, block_ms: int | None = None) -> dict[bytes, list[bytes]]:
    blocking = ("BLOCK", block_ms) if block_ms else ()
    reply = await store.command("XREAD", "COUNT", count, *blocking, "STREAMS", store.key("journal"), after)
    return dict(reply[0][1]) if reply else {}


async def read_journal(store: Store, after: str = "0", *, count: int = 100, block_ms: int | None = None) -> list[Entry]:
    """Without the large payloads."""
    return [_entry(entry_id.decode(), flat) for entry_id, flat in (await _read(store, after, count, block_ms)).items()]


def _offset(entry_id: bytes) -> int:
    return int(entry_id.partition(b"-")[0])


async def _stretch(
    store: Store, after: str | bytes, count: int, block_ms: int | None = None
) -> dict[bytes, list[bytes]]:
    """The next entries, bounded by size too. An entry's id counts the bytes before it."""
    entries = await _read(store, after, 1, block_ms)
    if entries and count > 1:
        (first,) = entries
        end = min(_offset(first) + _STRETCH_BYTES, _LAST_ID)
        entries.update(await store.command("XRANGE", store.key("journal"), first, end, "COUNT", count))
    return entries


async def read_stretch(store: Store, after: str, *, block_ms: int | None = None) -> list[Entry]:
    """With the large payloads, which entries only point to."""
    entries, size = [], 0
    for entry_id, flat in (await _stretch(store, after, _STRETCH_ENTRIES, block_ms)).items():
        entries.append(entry := _entry(entry_id.decode(), flat))
        for event in entry.events:
            size += await _fetch_payloads(store, event)
        if size > _STRETCH_PAYLOAD_BYTES:
            break
    return entries


async def _fetch_payloads(store: Store, event: dict[str, Any]) -> int:
    size = 0
    for name, stand_in in _STAND_INS.items():
        if field := event.pop(f"{name}_at", None):
            text = await store.command("HGET", store.key(f"payload:{event['action']['id']}"), field)
            event[name], size = _json(text) if text else stand_in, size + len(text or b"")
    return size


def _entry(entry_id: str, flat: list[bytes]) -> Entry:
    fields = dict(zip(flat[:_HEAD:2], flat[1:_HEAD:2], strict=True))
    try:
        numbers = [int(fields[name]) for name in (b"v", b"at", b"mark", b"previous")]
        if not all(0 <= number < 2**53 for number in numbers):
            raise ValueError
        events = tuple(_event(stored) for stored in read_items(flat, b"type"))
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        _log.warning("Skipped journal entry %s, which the pool did not write.", entry_id)
        return Entry(entry_id)
    return Entry(entry_id, numbers[0], numbers[1], numbers[2], numbers[3], events)


def _event(stored: StoredEvent) -> dict[str, Any]:
    event: dict[str, Any] = {
        name.decode(): text.decode() if name == b"type" or name.endswith(b"_at") else _json(text)
        for name, text in stored.items()
        if name != b"id"
    }
    if "action" in event:
        event["action"] = unpack(stored[b"id"].decode(), event["action"])
    elif event["type"] == "erased":
        event["id"] = stored[b"id"].decode()
    return event


def action_of(event: StoredEvent) -> Record:
    return unpack(event[b"id"].decode(), loads(event[b"action"]))


def _json(text: bytes) -> Any:
    try:
        return loads(text)
    except ValueError:  # one character that is not Unicode must not cost every event of the entry
        return with_valid_text(json.loads(text.decode(errors="replace")))


async def last_mark(store: Store) -> int:
    """The mark of the last entry written, even if the journal no longer holds it; 0 if there was none."""
    return int(await store.command("HGET", store.key("meta"), "journal_mark") or 0)


async def redis_micros(store: Store) -> int:
    seconds, micros = await store.command("TIME")
    return int(seconds) * 1_000_000 + int(micros)


async def say_recorder_is_alive(store: Store) -> None:
    await store.command("SET", store.key("recorder"), 1, "EX", _RECORDER_SILENCE_SECONDS)


async def recorder_is_alive(store: Store) -> bool:
    return bool(await store.command("EXISTS", store.key("recorder")))


class Feed:
    """The journal for a consumer that any worker may be, one at a time so that order is kept."""

    _TURN_MS = 3000

    def __init__(self, store: Store, name: str, reader: str) -> None:
        self._store, self._reader = store, reader
        self._turn, self._cursor = store.key(f"feed-turn:{name}"), store.key(f"feed:{name}")

    async def read(self, count: int) -> tuple[dict[bytes, list[bytes]], bool]:
        """The entries after the last `advance`, by id and as stored, and whether a bound cut them short.

        There are none while it is another reader's turn.
        """
        written = _offset(await self.end())
        turn, cursor = await self._store.command("MGET", self._turn, self._cursor)
        if turn not in (None, self._reader.encode()):
            return {}, False
        entries = await _stretch(self._store, cursor or "0", count if turn else 1)
        if entries and not turn:
            taken = await self._store.command("SET", self._turn, self._reader, "NX", "PX", self._TURN_MS)
            return await self.read(count) if taken else ({}, False)
        return entries, bool(entries) and _offset(next(reversed(entries))) < written

    async def end(self) -> bytes:
        """The id of the last entry written."""
        return b"%d-0" % int(await self._store.command("HGET", self._store.key("meta"), "journal_offset") or 0)

    async def advance(self, entry_id: bytes) -> None:
        await self._store.command("SET", self._cursor, entry_id, "EX", 30 * 86400)

    async def leave(self) -> None:
        if await self._store.command("GET", self._turn) == self._reader.encode():
            await self._store.command("DEL", self._turn)
