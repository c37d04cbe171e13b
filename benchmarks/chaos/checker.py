"""Compares what the planners were told, what the system has on record and what the provider saw."""

from collections import defaultdict
from dataclasses import dataclass

from .records import Record
from .workload import EXPORTS_AT_ONCE, MAX_ATTEMPTS, SEARCHES_PER_SECOND, WRITES, Call

COUNTS = ("lost actions", "repeated writes", "limit overruns", "wrong or missing results", "leaked keys")

_MOST_LOSSES = 4  # of workers, after which the pool gives a call up


@dataclass
class Evidence:
    calls: list[Call]
    planners: list[Record]
    provider: list[Record]
    ends: dict[str, Record]
    """The outcomes on record once all was calm, by action id."""
    halts: list[tuple[int, float, float]]
    """When a process was frozen or dead: (pid, from, till)."""
    leaked_keys: list[str]
    is_pool: bool = True


def check(evidence: Evidence) -> dict[str, list[str]]:
    """Each count, as a line for every case."""
    accepted = {line["call"]: line for line in evidence.planners if line["is"] == "accepted"}
    told = {line["call"]: line for line in evidence.planners if line["is"] == "result"}
    starts = [line for line in evidence.provider if line["is"] == "start"]
    effects: dict[str, list[Record]] = defaultdict(list)
    for start in starts:
        if start["took_effect"]:
            effects[start["job"]].append(start)

    lost, wrong = {}, []
    for call in evidence.calls:
        if call.number not in accepted:
            wrong.append(f"{call.job} was never accepted")
            continue
        action_id, job = accepted[call.number]["id"], accepted[call.number]["job"]
        result, end = told.get(call.number), evidence.ends.get(action_id)
        own = [effect for effect in effects[job] if effect["action"] == action_id]
        if end is None:
            lost[action_id] = f"{job} ({action_id}) was accepted, and never ended"
        elif result is None:
            wrong.append(f"{job} ({action_id}) ended {end['status']}, and its planner never heard")
        elif flaw := _flaw(call, result, own) or _flaw(call, end, own):
            wrong.append(f"{job} ({action_id}) {flaw}")
        elif evidence.is_pool and result["status"] != "unknown" and any(result[name] != end[name] for name in end):
            wrong.append(f"{job} ({action_id}) changed from {result} to {end}")

    repeated = [
        f"{job} took effect again in process {again['pid']}"
        for job, found in effects.items()
        for again in found[1:]
        if again["tool"] in WRITES
    ]
    overruns = _rate_overruns(starts) + (_concurrency_overruns(starts, evidence) if evidence.is_pool else [])
    return dict(zip(COUNTS, (list(lost.values()), repeated, overruns, wrong, evidence.leaked_keys), strict=True))


def _flaw(call: Call, outcome: Record, effects: list[Record]) -> str | None:
    status, code, is_write = outcome["status"], outcome.get("code"), call.tool in WRITES
    if status == "succeeded":
        output = outcome["output"]
        if not any((output["job"], output["receipt"]) == (effect["job"], effect["receipt"]) for effect in effects):
            return f"has an output that the provider never gave for it: {output}"
        if output["attempt"] != outcome["attempts"]:
            return f"has the output of attempt {output['attempt']}, though attempt {outcome['attempts']} was its last"
        return None
    has_cause = {
        "unknown": is_write,
        "cancelled": call.twist == "cancel",
        "expired": call.twist == "hurry",
        "failed": (call.twist, code) == ("refuse", "tool_error")
        or (code == "worker_lost" and (is_write or outcome["attempts"] >= _MOST_LOSSES))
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
