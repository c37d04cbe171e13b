"""The faults of a run. The same seed gives the same faults at the same times, whichever system meets them."""

import math
import random
from dataclasses import dataclass

from .workload import LEASE_SECONDS, PLANNERS, WORKERS

NODES = {
    "worker": [f"worker-{number}" for number in range(WORKERS)],
    "planner": [f"planner-{number}" for number in range(PLANNERS)],
    "approver": ["approver"],
    "completer": ["completer"],
    "redis": ["redis"],
}

# Who, what, and for how many seconds. For `terminate` that is the time until the `kill -9`. A long
# stall outlasts the sockets' timeouts, so that requests are sent again and then arrive twice. A trap is
# a freeze just before the effect of a reconciled write, which outlasts the lease and the first reconcile.
_DECK = [
    *[("worker", "kill", 0, 1)] * 3,
    ("worker", "terminate", 4, 4),
    *[("worker", "freeze", 1.2 * LEASE_SECONDS, 2.5 * LEASE_SECONDS)] * 2,
    ("worker", "freeze", 0.1, LEASE_SECONDS),
    *[("worker", "trap", 5.5, 6.5)] * 2,
    ("worker", "cut", 0.5, 2 * LEASE_SECONDS),
    ("worker", "stall", 1, 6.5),
    *[("worker", "lossy", 1, 3)] * 2,
    *[("planner", "kill", 0, 1)] * 2,
    ("planner", "freeze", 1, 4),
    ("planner", "cut", 0.5, 4),
    ("planner", "stall", 5, 6.5),
    *[("planner", "lossy", 1, 3)] * 2,
    ("approver", "kill", 0, 1),
    ("completer", "kill", 0, 1),
    ("completer", "lossy", 1, 3),
    ("redis", "kill", 0, 1.5 * LEASE_SECONDS),
    ("redis", "freeze", 0.5, 1.5 * LEASE_SECONDS),
]
_MOVES = ["move", "broken move", "atomic move", "planned failover", "torn move"]  # of a cluster's slot
RECOVERY_SECONDS = 2  # that a node is left alone after a fault
_FAULTS_TO_A_KILLED_RECORDER = 10


@dataclass(frozen=True)
class Fault:
    at: float
    node: str
    kind: str
    seconds: float


def schedule(seed: int, seconds: float, count: int, deploys: int, failovers: int, moves: int = 0) -> list[Fault]:
    """Dealt from a shuffled deck, so that no kind is left out. Faults of different nodes overlap.

    Deploys, failovers and kills of the recorder come on top, spread over the run.
    A failover's seconds are the replica's lag, and a move's how long the slot stays half moved.
    """
    dice, faults = random.Random(f"faults-{seed}"), []
    free_at = {name: 0.0 for names in NODES.values() for name in names}
    deck = [card for _ in range(0, count, len(_DECK)) for card in dice.sample(_DECK, len(_DECK))]
    for turn in range(count):
        at = seconds * (turn + dice.random()) / count
        for card in deck:
            role, kind, shortest, longest = card
            if free := [name for name in NODES[role] if free_at[name] <= at]:
                fault = Fault(at, dice.choice(free), kind, dice.uniform(shortest, longest))
                free_at[fault.node] = at + fault.seconds + RECOVERY_SECONDS
                faults.append(fault)
                deck.remove(card)
                break
    for turn in range(deploys):
        faults.append(Fault(seconds * (turn + dice.uniform(0.2, 0.6)) / deploys, "workers", "deploy", 4))
    for turn in range(failovers):
        at = seconds * (turn + dice.uniform(0.1, 0.6)) / failovers
        faults.append(Fault(at, "redis", "failover", dice.uniform(0.5, LEASE_SECONDS)))
    for turn in range(math.ceil(count / _FAULTS_TO_A_KILLED_RECORDER)):
        at = seconds * (turn + dice.random()) / math.ceil(count / _FAULTS_TO_A_KILLED_RECORDER)
        faults.append(Fault(at, "recorder", "kill", dice.uniform(0, LEASE_SECONDS)))
    for turn in range(moves):
        at = seconds * (turn + dice.uniform(0.1, 0.6)) / moves
        faults.append(Fault(at, "redis", _MOVES[turn % len(_MOVES)], dice.uniform(0.5, 1.5 * LEASE_SECONDS)))
    return faults
