"""Loads what a model gets of a stored file. Each turn of a run needs the same files again, so the latest are kept."""

import asyncio
import os
import threading
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from weakref import WeakValueDictionary

from ..core.errors import NotFound
from ..core.files import PIECE
from ..files.conversion import ConversionCutShort, NotConverted
from ..files.converter import MOST_BYTES
from ..files.file_store import FileStore, Found, Owner
from .viewable import FileView, converted, job_for

_MOST_CACHED, _CACHED_BYTES = 1000, 4 * MOST_BYTES
_AT_ONCE = 4

_cache: OrderedDict[str, FileView] = OrderedDict()
_cache_lock = threading.Lock()
_turns: WeakValueDictionary[tuple[asyncio.AbstractEventLoop, str], asyncio.Lock] = WeakValueDictionary()


async def view_of(files: FileStore, found: Found, owner: Owner) -> FileView:
    """A run converts one file at a time, so that its files cannot keep those of other runs waiting."""
    if view := _cached(found):
        return view
    async with _turns.setdefault((asyncio.get_running_loop(), repr(owner)), asyncio.Lock()):
        try:
            view = _cached(found) or await _load(files, found)
        except NotFound:
            return FileView(refusal="it is no longer kept")
        except ConversionCutShort as why:
            return FileView(refusal=str(why))
        except NotConverted as why:
            view = FileView(refusal=str(why))
        with _cache_lock:
            _cache[found.blob] = view
            while len(_cache) > _MOST_CACHED or sum(each.size for each in _cache.values()) > _CACHED_BYTES:
                _cache.popitem(last=False)
    return view


@cache
def _threads(process_id: int) -> ThreadPoolExecutor:
    """Not the loop's own, which other work needs. A forked process gets new ones."""
    return ThreadPoolExecutor(_AT_ONCE, "convert")


def _cached(found: Found) -> FileView | None:
    with _cache_lock:
        if found.blob in _cache:
            _cache.move_to_end(found.blob)
        return _cache.get(found.blob)


async def _load(files: FileStore, found: Found) -> FileView:
    start = await files.read(found, 0, PIECE)
    if (job := job_for(found.reference, start)) is None:
        return FileView()
    data = start + await files.read(found, len(start))
    return await asyncio.get_running_loop().run_in_executor(
        _threads(os.getpid()), converted, job, found.reference, data
    )
