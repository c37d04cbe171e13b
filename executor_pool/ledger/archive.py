"""The ledger's part in moving runs to the audit and back: see lua/runs/archive.lua. Times are milliseconds."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, Literal, NotRequired, Required, TypedDict

from planner_client.core.batcher import MOST_ITEMS
from planner_client.core.codec import loads
from planner_client.core.files import stored_file
from planner_client.files.blobs import open_blobs
from planner_client.redis.store import Store

_READ_AT_ONCE = 100
_WANTED_AT_ONCE = 16
_ITEMS_TO_A_PART, _BYTES_TO_A_PART = 400, 256 << 10
_SCANS = {"hash": "HSCAN", "set": "SSCAN", "zset": "ZSCAN"}

RunRecord = dict[str, Any]
"""As runs.lua stores it."""


class DueRun(TypedDict):
    record: RunRecord
    stamp: str


class Due(TypedDict):
    runs: list[DueRun]
    now: int
    contents: list[str]
    leads: list[str]
    """These two are the kinds of a run's keys, such as "run-data:"."""


class RunKey(TypedDict):
    """One of a run's keys. A set's members have empty values, and a sorted set's have their scores."""

    type: Literal["hash", "set", "zset"]
    items: dict[str, str]


class Blob(TypedDict):
    """One stored copy of a file: see files.lua. If `url` is empty, its bytes are in Redis."""

    blob: str
    id: str
    reference: str
    url: str
    tenant: str
    planners: list[str]


class Copied(TypedDict):
    ref: str
    stamp: str
    active_at: int
    is_whole: bool
    """The copy can stand in for the run's contents."""
    blobs: list[str]
    """Those whose bytes it has."""
    said_secret: bool


class ArchiveEntry(TypedDict):
    """What the archive has of a run, but for its contents."""

    ref: str
    active_at: int
    record: NotRequired[RunRecord]
    """Absent if the run was erased."""
    last_event: NotRequired[str]
    """Absent if the archive has no contents."""
    blobs: list[Blob]
    """Those in a file store."""


class Part(TypedDict, total=False):
    ref: Required[str]
    away: Required[str]
    pieces: list[dict[str, Any]]
    """Each is {kind, type, items}, with the items as HSET, SADD or ZSCAN has them."""
    blobs: list[Blob]
    is_gone: bool
    """The archive has no contents."""
    is_last: bool


class ArchiveLedger:
    def __init__(self, store: Store) -> None:
        self._store, self._blobs = store, open_blobs("", store)

    async def due(self) -> Due:
        due: Due = await self._store.run("runs_to_copy", {})
        return due

    async def read_keys(self, ref: str, kinds: Sequence[str]) -> dict[str, RunKey]:
        """By kind, those that exist."""
        found = {kind: await self._read_key(kind + ref) for kind in kinds}
        return {kind: key for kind, key in found.items() if key}

    async def all_subjects(self, record: RunRecord) -> list[str]:
        more = await self._read_key(f"run-subjects:{record['ref']}") if "subjects" in record else None
        return [*record.get("subjects", ()), *(more["items"] if more else ())]

    async def read_blobs(self, ref: str) -> list[Blob]:
        held, blobs = await self._read_key(f"blobs-of:run {ref}"), []
        for name in held["items"] if held else ():
            stored = {field: value.decode() for field, value in (await self._store.hash(f"blob:{name}")).items()}
            if "written" in stored:
                planners = [field.removeprefix("reader ") for field in stored if field.startswith("reader ")]
                described: Any = {field: stored[field] for field in ("id", "reference", "url", "tenant")}
                blobs.append(Blob(blob=name, planners=planners, **described))  # type: ignore[typeddict-item]
        return blobs

    async def read_bytes(self, blob: str) -> bytes:
        return await self._store.command("GET", self._store.key(f"blob-data:{blob}")) or b""

    async def is_unchanged(self, run: DueRun) -> bool:
        text = await self._store.command("GET", self._store.key(f"run:{run['record']['ref']}"))
        return hashlib.sha1(text or b"", usedforsecurity=False).hexdigest() == run["stamp"]

    async def report_copied(self, copied: list[Copied]) -> None:
        if copied:
            await self._store.run("runs_copied", copied)

    async def wanted(self, wait_seconds: float) -> dict[str, str]:
        """By ref, the `away` of some runs that somebody waits for. With none, it waits for one to be asked for."""
        flat = await self._store.command("HRANDFIELD", self._store.key("runs-wanted"), _WANTED_AT_ONCE, "WITHVALUES")
        if not flat:
            await self._store.command("BLPOP", self._store.key("runs-wanted-bell"), wait_seconds)
        return {ref.decode(): away.decode() for ref, away in zip(flat[::2], flat[1::2], strict=True)}

    async def put_back(self, part: Part) -> bool:
        """False if the run has come back by other hands, or its contents have ended."""
        return bool(await self._store.run("return_run", part))

    async def put_back_bytes(self, blob: Blob, data: bytes) -> None:
        await self._blobs.write(blob["blob"], stored_file(loads(blob["reference"]), data))
        await self._store.run("files_written", {"blobs": [blob["blob"]], "url": ""})

    async def known_until(self) -> int | None:
        """Redis knows every copy that was written until then. None if it has never met the archive."""
        known = await self._store.command("HGET", self._store.key("meta"), "archives")
        return None if known is None else int(known)

    async def adopt(self, copies: list[ArchiveEntry]) -> None:
        await self._store.run("adopt_runs", {"copies": copies})

    async def note_known_until(self, written_at: int) -> None:
        await self._store.run("adopt_runs", {"copies": [], "known_until": written_at})

    async def prune(self, refs: Sequence[str], before: int) -> list[str]:
        """Returns those whose contents the archive need keep no longer."""
        pruned = []
        for start in range(0, len(refs), MOST_ITEMS):
            page = refs[start : start + MOST_ITEMS]
            answers = await self._store.run("prune_runs", {"ids": page, "before": before})
            pruned += [ref for ref, answer in zip(page, answers, strict=True) if answer == "pruned"]
        return pruned

    async def scrub_said_secrets(self) -> bool:
        """Takes the recorded conversations in which a user typed a secret out of the journal. False if it has none."""
        if not await self._store.command("EXISTS", *map(self._store.key, ("said-secrets", "said-secrets-in-hand"))):
            return False
        while not await self._store.run("scrub", {"only_secrets": True}):
            pass
        return True

    async def _read_key(self, name: str) -> RunKey | None:
        key, items = self._store.key(name), dict[str, str]()
        if (kind := (await self._store.command("TYPE", key)).decode()) == "none":
            return None
        async for page in self._store.scan(_SCANS[kind], key, count=_READ_AT_ONCE):
            texts = [each.decode() for each in page]
            items |= dict.fromkeys(texts, "") if kind == "set" else dict(zip(texts[::2], texts[1::2], strict=True))
        return RunKey(type=kind, items=items)


def parts_of(keys: dict[str, RunKey]) -> Iterator[list[dict[str, Any]]]:
    """The `pieces` of each part, which is small enough not to hold up Redis."""
    for kind, key in keys.items():
        page: list[tuple[str, str]] = []
        size = 0
        for count, (name, value) in enumerate(key["items"].items(), 1):
            page.append((name, value))
            size += len(name) + len(value)
            if len(page) == _ITEMS_TO_A_PART or size > _BYTES_TO_A_PART or count == len(key["items"]):
                items = [name for name, _ in page] if key["type"] == "set" else list(chain(*page))
                yield [{"kind": kind, "type": key["type"], "items": items}]
                page, size = [], 0
