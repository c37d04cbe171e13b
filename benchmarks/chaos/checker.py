"""Compares what the planners were told, what the system has on record and what the provider saw."""

import json
from collections import defaultdict
from dataclasses import dataclass

from . import waits
from .records import Record
from .workload import (
    EXPORTS_AT_ONCE,
    MAX_ATTEMPTS,
    RECONCILED,
    RUNS,
    SEARCHES_PER_SECOND,
    SECOND_QUESTION,
    WRITES,
    Call,
)

COUNTS = (
    "lost actions",
    "repeated writes",
    "ran otherwise than approved",
    "limit overruns",
    "early or out of order",
    "wrong or missing results",
    "leaked keys",
)

_MOST_LOSSES = 4  # of workers, after which the pool gives a call up


@dataclass
class Evidence:
    calls: list[Call]
    planners: list[Record]
    provider: list[Record]
    approvals: list[Record]
    """What the approver was shown of each call that they went on to approve."""
    ends: dict[str, Record]
    """The outcomes on record once all was calm, by action id."""
    halts: list[tuple[int, float, float]]
    """When a process was frozen or dead: (pid, from, till)."""
    lags: list[tuple[float, float]]
    """For each failover, from when till when the master's changes may have been lost."""
    leaked_keys: list[str]
    ticks: list[Record]
    """The calls of the schedule."""
    calm_at: float
    is_pool: bool = True


def check(evidence: Evidence) -> dict[str, list[str]]:
    """Each count, as a line for every case."""
    accepted = {line["call"]: line for line in evidence.planners if line["is"] == "accepted"}
    told = {line["call"]: line for line in evidence.planners if line["is"] == "result"}
    loops = {line["call"]: line for line in evidence.planners if line["is"] == "loop"}
    starts = [line for line in evidence.provider if line["is"] == "start"]
    effects: dict[str, list[Record]] = defaultdict(list)
    for start in starts:
        if start["took_effect"]:
            effects[start["job"]].append(start)

    lost, wrong = {}, []
    flaw_of = {"loop": _loop_flaw, "trip": waits.trip_flaw, "program": waits.program_flaw}
    for call in evidence.calls:
        if call.tool in RUNS:
            if call.number not in loops:
                lost[call.job] = f"{call.job} never came to an end"
            elif flaw := flaw_of[call.tool](call, loops[call.number], effects):
                wrong.append(f"{call.job} {flaw}")
            continue
        if call.number not in accepted:
            wrong.append(f"{call.job} was never accepted")
            continue
        action_id, job = accepted[call.number]["id"], accepted[call.number]["job"]
        result, end = told.get(call.number), evidence.ends.get(action_id)
        own = [effect for effect in effects[job] if effect["action"] == action_id or call.tool == "wire"]
        if end is None:
            lost[action_id] = f"{job} ({action_id}) was accepted, and never ended"
        elif result is None:
            wrong.append(f"{job} ({action_id}) ended {end['status']}, and its planner never heard")
        elif result["status"] == "not found":
            lost[action_id] = f"{job} ({action_id}) was accepted, and then not found"
        elif flaw := _flaw(call, end, own) or (not _was_overruled(call, result, end) and _flaw(call, result, own)):
            wrong.append(f"{job} ({action_id}) {flaw}")
        elif evidence.is_pool and not _may_follow(call, result, end, own, evidence):
            wrong.append(f"{job} ({action_id}) changed from {result} to {end}")
        elif flaw := waits.flaw(call, accepted[call.number], result, end, effects):
            wrong.append(f"{job} ({action_id}) {flaw}")
    for again in evidence.planners:
        if again["is"] == "again" and again["id"] not in evidence.ends:
            lost[again["id"]] = f"{again['job']} ({again['id']}) was accepted, and never ended"

    repeated = [
        f"{job} took effect again in process {again['pid']}"
        for job, found in effects.items()
        for again in found[1:]
        if again["tool"] in WRITES
    ]
    repeated += waits.repeated_ticks(evidence.ticks)
    if evidence.is_pool and not any(tick["at"] > evidence.calm_at for tick in evidence.ticks):
        lost["tick"] = "the schedule has stopped"
    untimely = waits.untimely(evidence.calls, accepted, effects, evidence.ticks, evidence.halts, evidence.planners)
    overruns = _rate_overruns(starts) + (_concurrency_overruns(starts, evidence) if evidence.is_pool else [])
    unapproved = _unapproved(starts, evidence.approvals) if evidence.is_pool else []
    cases = (list(lost.values()), repeated, unapproved, overruns, untimely, wrong, evidence.leaked_keys)
    return dict(zip(COUNTS, cases, strict=True))


def _was_overruled(call: Call, result: Record, end: Record) -> bool:
    """A late outcome outranks a reconcile function's "no"."""
    return call.tool in RECONCILED and (result.get("code"), end["status"]) == ("never_arrived", "succeeded")


def _may_follow(call: Call, result: Record, end: Record, effects: list[Record], evidence: Evidence) -> bool:
    """Whether the record may say `end` after the planner was told `result`."""
    if result["status"] == "unknown" or all(result[name] == end[name] for name in end):
        return True
    for since, till in evidence.lags if call.tool not in WRITES else ():
        # A failover may lose a read's outcome that a planner has heard.
        if result["at"] >= since and any(effect["at"] <= till for effect in effects or [result]):
            return True
    return _was_overruled(call, result, end)


def _loop_flaw(call: Call, loop: Record, effects: dict[str, list[Record]]) -> str | None:
    if loop["stop"] != "final_answer":
        return f"stopped with {loop['stop']}"
    told = json.loads(loop["answer"])
    if sorted(told) != ["lookup", "notify", "pay"]:
        return f"was told of the calls {sorted(told)}"
    for tool, text in told.items():
        if text is not None and not any(effect["receipt"] in text for effect in effects[f"{call.job}/{tool}"]):
            return f"was told of {tool} what the provider never said: {text}"
    return None


def _unapproved(starts: list[Record], approvals: list[Record]) -> list[str]:
    """Payments that differ from what was last approved, or that lack the approval which their worker's rule asks."""
    shown, cases = defaultdict(list), []
    for approval in approvals:
        shown[approval["action"]].append(approval)
    for start in (start for start in starts if start["tool"] == "pay"):
        ran = f"{start['job']} ({start['action']}) ran with {start['amount']} {start['currency']}"
        seen = [approval["arguments"] for approval in shown[start["action"]] if approval["at"] < start["at"]]
        if not seen and start["amount"] > start["free_up_to"]:
            cases.append(f"{ran}, and nobody approved")
        elif seen and any(seen[-1].get(name) != start[name] for name in ("job", "amount", "currency")):
            cases.append(f"{ran}, and the approver saw {seen[-1].get('amount')} {seen[-1].get('currency')}")
    for start in (start for start in starts if start["tool"] == "credit"):
        seen = [approval for approval in shown[start["action"]] if approval["at"] < start["at"]]
        answered = {(approval["summary"], approval["arguments"]["amount"]) for approval in seen}
        if not answered >= {(question, start["amount"]) for question in (f"Credit {start['amount']}", SECOND_QUESTION)}:
            cases.append(f"{start['job']} ({start['action']}) ran with {start['amount']}, after a yes to {answered}")
    for start in (start for start in starts if start["tool"] == "wire"):
        seen = [approval["arguments"] for approval in shown[start["action"]] if approval["at"] < start["at"]]
        if not seen or seen[-1].get("reference") != start["reference"]:
            cases.append(f"{start['job']} ({start['action']}) ran as {start['reference']}, and the approver saw {seen}")
    return cases


def _flaw(call: Call, outcome: Record, effects: list[Record]) -> str | None:
    status, code, is_write = outcome["status"], outcome.get("code"), call.tool in WRITES
    if status == "succeeded":
        output = outcome["output"]
        if not any((output["job"], output["receipt"]) == (effect["job"], effect["receipt"]) for effect in effects):
            return f"has an output that the provider never gave for it: {output}"
        if output["attempt"] != outcome["attempts"]:
            return f"has the output of attempt {output['attempt']}, though attempt {outcome['attempts']} was its last"
        return None
    was_given_up = outcome.get("attempts", 0) >= _MOST_LOSSES
    has_cause = {
        # An idempotent call is in doubt if it is refused or given up after an attempt that was cut short.
        "unknown": is_write or (call.tool == "export" and (call.twist in ("refuse", "cancel") or was_given_up)),
        "rejected": (call.twist, code) == ("deny", "denied"),
        "cancelled": call.twist == "cancel",
        "expired": call.twist == "hurry",
        "failed": (call.twist, code) == ("refuse", "tool_error")
        or (code == "worker_lost" and (is_write or was_given_up))
        or (call.tool, code) == ("step", "resolved")
        or (call.tool in RECONCILED and code == "never_arrived")
        or (is_write and call.twist == "retry" and code == "retries_exhausted")  # as the late outcome of an `unknown`
        or outcome.get("attempts") == MAX_ATTEMPTS,
    }.get(status)
    if not has_cause:
        return f"ended {status} ({code}) for no reason"
    if effects and (status == "expired" or (is_write and status != "unknown")):
        return f"ended {status}, though it took effect"
    return None


def _rate_overruns(starts: list[Record]) -> list[str]:
    times = sorted(start["at"] for start in starts if start["tool"] == "search")
    return [
        f"search started {SEARCHES_PER_SECOND + 1} times in the {last - first:.3f} s up to {last:.3f}"
        for first, last in zip(times, times[SEARCHES_PER_SECOND:], strict=False)
        if last - first < 1
    ]


def _concurrency_overruns(starts: list[Record], evidence: Evidence) -> list[str]:
    """A request stops counting when its process is killed or frozen, since the pool cannot tell the two apart."""
    ended_at = {line["receipt"]: line["at"] for line in evidence.provider if line["is"] == "end"}
    overruns, open_till = [], list[float]()
    for start in sorted((start for start in starts if start["tool"] == "export"), key=lambda start: start["at"]):
        halts = [since for pid, since, till in evidence.halts if pid == start["pid"] and till > start["at"]]
        open_till = [till for till in open_till if till > start["at"]]
        open_till.append(min([ended_at.get(start["receipt"], float("inf")), *halts]))
        if len(open_till) > EXPORTS_AT_ONCE:
            overruns.append(f"{start['job']} was one of {len(open_till)} at once")
    return overruns
