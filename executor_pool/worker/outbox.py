"""Reports on their way to the ledger.

Redis serves nobody else while it takes a large output. So those go one at a time, each followed by a rest, and small
reports overtake them. They keep their attempts' slots until they leave, which bounds how many a worker holds.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from planner_client.core.batcher import MOST_ITEMS

from ..ledger.work import Report

_MOST_BYTES, _LARGE_BYTES = 1 << 20, 64 << 10
_REST, _LONGEST_REST = 2, 0.1  # times as long as the request took, and seconds
_PUT_OFF_SECONDS = 1
_TURN_SECONDS = 0.008  # for a megabyte of text, which is about four times what encoding it takes


class Parcel(NamedTuple):
    report: Report
    on_stored: Callable[[], object]
    free_slot: Callable[[], object]
    is_large: bool


class Turns:
    """Spaces out the encoding of long texts. Dozens of them in a row would hold up every other call on the loop.

    Other values cannot wait, since whoever else holds them might change them meanwhile.
    """

    def __init__(self) -> None:
        self._lock = asyncio.Lock()

    @staticmethod
    def is_needed(output: object) -> bool:
        return isinstance(output, str) and len(output) > _LARGE_BYTES

    async def take(self, text: str) -> None:
        await self._lock.acquire()
        asyncio.get_running_loop().call_later(_TURN_SECONDS * min(1, len(text) / _MOST_BYTES), self._lock.release)


class Outbox:
    def __init__(self, on_parcel: Callable[[], object]) -> None:
        self._on_parcel = on_parcel
        self._parcels, self._large = deque[Parcel](), deque[Parcel]()
        self._large_left_at: float | None = None
        self._is_resting = False
        self.is_urgent = False
        """The worker is about to exit, so it takes no rests."""

    def __bool__(self) -> bool:
        """Whether there is something to send now."""
        return bool(self._parcels) or self._may_send_large()

    def add(
        self, report: Report, on_stored: Callable[[], object], free_slot: Callable[[], object] = lambda: None
    ) -> None:
        """`free_slot` comes with an attempt's last report."""
        is_large = _bytes_in(report.get("output", "")) > _LARGE_BYTES
        if not is_large:
            free_slot()
        self._parcels.append(Parcel(report, on_stored, free_slot, is_large))
        self._on_parcel()

    def take(self) -> list[Parcel]:
        """As many as keep one call of the ledger to a few milliseconds."""
        batch, size = list[Parcel](), 0
        while self._parcels and len(batch) < MOST_ITEMS and size < _MOST_BYTES:
            if (parcel := self._parcels.popleft()).is_large:
                self._large.append(parcel)  # only now, so that it cannot overtake its attempt's earlier reports
            else:
                batch.append(parcel)
                size += _bytes_in(parcel.report.get("output", "")) + _bytes_in(parcel.report.get("report", ""))
        if self._may_send_large():
            batch.append(parcel := self._large.popleft())
            parcel.free_slot()
            self._large_left_at = time.monotonic()
        return batch

    def settle(self, batch: list[Parcel], put_off: list[int]) -> None:
        loop = asyncio.get_running_loop()
        if self._large_left_at is not None:
            loop.call_later(min(_LONGEST_REST, _REST * (time.monotonic() - self._large_left_at)), self._end_rest)
            self._is_resting, self._large_left_at = True, None
        for position, parcel in enumerate(batch):
            if position in put_off:
                loop.call_later(_PUT_OFF_SECONDS, self.add, parcel.report, parcel.on_stored)
            else:
                parcel.on_stored()

    def _may_send_large(self) -> bool:
        return bool(self._large) and (self.is_urgent or not self._is_resting)

    def _end_rest(self) -> None:
        self._is_resting = False
        if self._large:
            self._on_parcel()


def _bytes_in(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))
