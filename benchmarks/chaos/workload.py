"""The calls of a run. The same seed gives the same calls."""

import random
from dataclasses import dataclass

WORKERS, PLANNERS, SLOTS = 3, 4, 32
LEASE_SECONDS = 2
SEARCHES_PER_SECOND, EXPORTS_AT_ONCE = 60, 4
MAX_ATTEMPTS = 8

# lookup is a plain read, search has a rate limit and export a concurrency limit. Of the writes,
# send has the caller's key, refund has the tool's key, and notify has none.
_SHARES = {"lookup": 40, "search": 6, "export": 6, "send": 24, "refund": 12, "notify": 12}
WRITES = ("send", "refund", "notify")

# The tool refuses, asks for a retry, crashes after its effect or outlasts a lease; or the planner
# cancels the call, or gives it little time to start.
_TWISTS = {"": 88, "refuse": 2, "retry": 4, "crash": 1, "long": 0.3, "cancel": 2.7, "hurry": 2}

_BURST_SECONDS = 3  # calls of limited tools come in bursts, so that their limits bind


@dataclass(frozen=True)
class Call:
    number: int
    planner: int
    at: float
    """Seconds into the run."""
    tool: str
    job: str
    """What the provider is asked to do. For a write it must happen at most once."""
    twist: str
    seconds: float


def plan(seed: int, actions: int, seconds: float, *, shared_jobs: bool) -> list[Call]:
    """With `shared_jobs`, a second planner asks for some of the refunds too."""
    dice, calls = random.Random(seed), []
    for number in range(actions):
        (tool,) = dice.choices(list(_SHARES), list(_SHARES.values()))
        (twist,) = dice.choices(list(_TWISTS), list(_TWISTS.values()))
        at, planner, shared = seconds * number / actions, dice.randrange(PLANNERS), dice.random() < 0.25
        if tool in ("search", "export"):
            at -= at % _BURST_SECONDS
        if (tool, twist) in (("export", "long"), ("refund", "cancel"), ("refund", "hurry")):
            twist = ""
        lasts = 1.5 * LEASE_SECONDS if twist == "long" else dice.uniform(0, 0.04)
        calls.append(Call(number, planner, at, tool, f"{tool}-{number}", twist, lasts))
        if tool == "refund" and shared and shared_jobs:
            later = min(seconds, at + dice.choice([0, 0.02, 1, 10]))
            calls.append(Call(actions + number, (planner + 1) % PLANNERS, later, tool, calls[-1].job, twist, lasts))
    return sorted(calls, key=lambda call: call.at)
