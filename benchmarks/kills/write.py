"""The write, and the settings that all systems share. A negative number is a probe, which writes nothing.

Calls are sent in waves, and those of a wave take effect one after another. The first of the second half then
kills its worker. A kill from outside would come later on a busy machine, and so would not hit every system alike.
"""

import asyncio
import os
import random
import signal
import time
from pathlib import Path

WAVE = 20
SLOTS = 24
"""Of each worker: enough to run a wave at once."""
RECOVERY_SECONDS = 10
"""The pool's default lease. Each peer's timeout for a lost worker is set to the same."""
POLL_SECONDS = 0.5


def _waits(x: int) -> tuple[float, float]:
    """The seconds before and after the effect, which stand for a request's way out and back."""
    return (1 + x % WAVE / 10, random.Random(x).uniform(0, 0.8)) if x >= 0 else (0, 0)


def _take_effect(x: int) -> None:
    if x < 0:
        return
    folder, (wave, place) = Path(os.environ["TEST_FOLDER"]), divmod(x, WAVE)
    with (folder / "writes.jsonl").open("a") as file:
        file.write(f"{x}\n")
    if place >= WAVE // 2 and not (killed := folder / f"killed-{wave}").exists():
        killed.touch()
        os.killpg(0, signal.SIGKILL)  # each worker has a process group of its own


def write(x: int) -> int:
    before, after = _waits(x)
    time.sleep(before)
    _take_effect(x)
    time.sleep(after)
    return x


async def write_async(x: int) -> int:
    before, after = _waits(x)
    await asyncio.sleep(before)
    _take_effect(x)
    await asyncio.sleep(after)
    return x
