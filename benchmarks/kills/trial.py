"""One system's calls and kills, and the count of what came of them."""

import asyncio
import importlib
import itertools
import signal
import sys
from collections import Counter
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

from tests.support.pool import Pool
from tests.support.processes import Process, eventually

from .write import RECOVERY_SECONDS, WAVE

_PATIENCE_SECONDS = 4 * RECOVERY_SECONDS


@dataclass(frozen=True)
class Counts:
    """Each call is in exactly one."""

    succeeded: int = 0
    repeated: int = 0
    reported_written: int = 0
    reported_unwritten: int = 0
    silent_written: int = 0
    lost: int = 0


def count(answers: list[bool | None], writes: list[int]) -> Counts:
    """`answers[x]` is what the caller of `x` was told, or None if nothing. `writes` has `x` for each of its effects."""

    def kind(answer: bool | None, effects: int) -> str:
        if effects > 1:
            return "repeated"
        if answer is False:
            return "reported_written" if effects else "reported_unwritten"
        if not effects:
            return "lost"
        return "succeeded" if answer else "silent_written"

    effects = Counter(writes)
    return Counts(**Counter(kind(answer, effects[x]) for x, answer in enumerate(answers)))


class Trial:
    def __init__(self, pool: Pool, url: str, system: str, settings: str) -> None:
        self.system, self.settings = system, settings
        self._pool, self._url = pool, url
        self._peer = importlib.import_module(f"{__package__}.peer_{system}")
        self._probes, self._stack = itertools.count(-1, -1), AsyncExitStack()

    async def run(self, kills: int, turn: asyncio.Semaphore) -> Counts:
        """The kills wait for `turn`, since starting workers takes CPU. Waiting for late answers takes none."""
        async with self._stack:
            async with turn:
                calls = await self._call_and_kill(kills)
            for _ in range(_PATIENCE_SECONDS):
                self._send(next(self._probes))  # taskiq looks for lost tasks only when a new one arrives
                await asyncio.sleep(1)
            return count([call.result() if call.done() else None for call in calls], self._pool.effects("writes"))

    async def _call_and_kill(self, kills: int) -> list[asyncio.Task[bool]]:
        worker, calls = self._start_worker(), []
        self._call = await self._peer.connect(self._url, self.settings == "safest", self._stack)
        await self._wait_until_it_serves(worker)
        for _ in range(kills):
            calls += map(self._send, range(len(calls), len(calls) + WAVE))
            await self._wait_until_it_is_killed(worker)
            worker = self._start_worker()
            await self._wait_until_it_serves(worker)
        return calls

    def _start_worker(self) -> Process:
        return self._pool.start(sys.executable, "-m", f"{__package__}.worker", self.system, self._url, self.settings)

    def _send(self, x: int) -> asyncio.Task[bool]:
        task = asyncio.create_task(self._call(x))
        task.add_done_callback(lambda _: task.cancelled() or task.exception())  # some raise as their client closes
        self._stack.callback(task.cancel)
        return task

    async def _wait_until_it_is_killed(self, worker: Process) -> None:
        with suppress(AssertionError):
            await eventually(lambda: not worker.alive, timeout=120)
        assert worker.popen.returncode == -signal.SIGKILL, f"No write killed {self.system}'s worker.\n{worker.log}"

    async def _wait_until_it_serves(self, worker: Process) -> None:
        """A probe may fail, or go to the worker that was killed, so more are sent until one succeeds."""
        sent: list[asyncio.Task[bool]] = []
        while not any(probe.done() and probe.result() for probe in sent):
            assert worker.alive and len(sent) < 120, f"The worker of {self.system} does not serve.\n{worker.log}"
            sent.append(self._send(next(self._probes)))
            await asyncio.sleep(1)
