"""The calls of a run. The same seed gives the same calls."""

import random
from dataclasses import dataclass, replace

WORKERS, PLANNERS, SLOTS = 3, 4, 32
LEASE_SECONDS = 2
SEARCHES_PER_SECOND, EXPORTS_AT_ONCE = 60, 4
MAX_ATTEMPTS = 8
DELAY_SECONDS, CACHE_SECONDS, CHANGED_AMOUNT = 1.5, 1, 300
SECOND_QUESTION = "Close the account"
RECONCILED_TIMEOUT = 9  # above the longest freeze: a write that is frozen for longer may happen after a "no"

# lookup is a plain read, search has a rate limit and export a concurrency limit. Of the writes,
# send has the caller's key, refund has the tool's key, and notify has none. charge and debit have
# a reconcile function, but the middleware refuses debit's. pay may need approval. A loop is an
# agent's run of three calls.
_SHARES = {"lookup": 22, "search": 6, "export": 6, "send": 20, "refund": 12, "notify": 10}
_SHARES |= {"charge": 5, "debit": 1, "pay": 4, "loop": 1}
# render is completed from outside, and encode is polled. credit asks two questions itself. step comes
# as three calls under an ordered limit. quote is a cached read, and bundle calls send. A trip is a run
# that books twice and is then undone.
_WAITS = {"render": 2, "encode": 2, "credit": 1, "step": 1.5, "quote": 3, "bundle": 2, "trip": 0.5}
# wire is keyed on a job that its validator lowers, needs approval by two decimals, and makes up a reference. order
# calls send, and then asks for approval.
_WAITS |= {"wire": 1, "order": 1}
# A program gathers reads and keyless writes, and pays with approval.
_WAITS |= {"program": 1}
_SHARES |= _WAITS
WRITES = ("send", "refund", "notify", "charge", "debit", "pay")
WRITES += ("render", "encode", "credit", "wire", "order", "step", "book", "book.undo")
RUNS = ("loop", "trip", "program")
RECONCILED = ("charge", "debit")
_KEYED_BY_TOOL = ("refund", "wire", "order", *RECONCILED)

# The tool refuses, asks for a retry, crashes after its effect or outlasts a lease; or the planner
# cancels the call, or gives it little time to start, or a later start; or the approver denies it, or
# changes its amount.
_TWISTS = {"": 85, "later": 3, "refuse": 2, "retry": 4, "crash": 1, "long": 0.3, "cancel": 2.7, "hurry": 2}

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
    amount: int | None = None
    """Of a payment, unless it is left to the default."""
    after: int | None = None
    """The call that must have been accepted before this one is sent."""


def has_job_id(job: str) -> bool:
    """Whether a render's webhook names the provider's job id, and not the completion token."""
    return job[-1] in "01234"


def plan(seed: int, actions: int, seconds: float, *, is_pool: bool) -> list[Call]:
    """For the pool, a second planner asks for some refunds and wires too. Celery gets a lookup for what it lacks."""
    dice, calls = random.Random(seed), []
    for number in range(actions):
        (tool,) = dice.choices(list(_SHARES), list(_SHARES.values()))
        (twist,) = dice.choices(list(_TWISTS), list(_TWISTS.values()))
        at, planner, shared = seconds * number / actions, dice.randrange(PLANNERS), dice.random() < 0.25
        if tool in ("search", "export"):
            at -= at % _BURST_SECONDS
        if not is_pool:
            tool, twist = "lookup" if tool in ("loop", *_WAITS) else tool, twist.replace("later", "")
        if tool in ("quote", "bundle", "step"):
            twist = dice.choice(["", {"quote": "", "bundle": "crash", "step": "retry"}[tool]])
        if (tool, twist) == ("export", "long") or (tool in _KEYED_BY_TOOL and twist in ("cancel", "hurry", "later")):
            twist = ""
        if tool in (*RECONCILED, "render") and dice.random() < 0.1:
            twist = "crash"
        if tool in ("pay", "credit") and dice.random() < 0.25:
            twist = dice.choice(["deny", "change"])
        if tool == "order":
            twist = dice.choice(["", "change", "refuse"])
        amount = dice.choice([None, 50, 500]) if tool == "pay" else 500 if tool in ("credit", "order") else None
        lasts = 1.5 * LEASE_SECONDS if twist == "long" else dice.uniform(0, 0.04)
        job = f"{tool}-{number % 5 if tool == 'quote' else number}"
        calls.append(Call(number, planner, at, tool, job, twist, 0.02 if tool == "quote" else lasts, amount))
        for place in (1, 2) if tool == "step" else ():
            ahead, twist = calls[-1], dice.choice(["", "", "", "retry", "crash"])
            calls.append(
                replace(ahead, number=place * actions + number, job=f"{job}/{place}", twist=twist, after=ahead.number)
            )
        if tool in ("refund", "wire") and shared and is_pool:
            later = min(seconds, at + dice.choice([0, 0.02, 1, 10]))
            calls.append(Call(actions + number, (planner + 1) % PLANNERS, later, tool, calls[-1].job, twist, lasts))
    return sorted(calls, key=lambda call: call.at)
