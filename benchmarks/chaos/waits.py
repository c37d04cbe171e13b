"""The checker's part on calls that wait, and calls that belong together."""

from collections import Counter
from datetime import datetime

from .records import Record
from .workload import CACHE_SECONDS, Call, has_job_id

Effects = dict[str, list[Record]]
"""By job, in the order in which they happened."""

_ROUNDING = 0.002  # the ledger counts whole milliseconds


def flaw(call: Call, accepted: Record, result: Record, end: Record, effects: Effects) -> str | None:
    if (
        call.tool == "quote"
        and (age := accepted["sent_at"] - (result["ended_at"] or accepted["sent_at"])) > CACHE_SECONDS + _ROUNDING
    ):
        return f"was answered from a read that was {age:.2f} s old"
    # A job id is lost with a worker that dies before it has told the pool. A completion token is not.
    if call.tool == "render" and effects[call.job] and end["status"] != "succeeded" and not has_job_id(call.job):
        return f"was completed, and is {end['status']}"
    inner = end["output"]["inner"] if (call.tool, end["status"]) == ("bundle", "succeeded") else None
    if inner and inner["receipt"] not in [effect["receipt"] for effect in effects[f"{call.job}/send"]]:
        return f"was told of its inner call what the provider never said: {inner}"
    return None


def trip_flaw(call: Call, trip: Record, effects: Effects) -> str | None:
    excused = sum(code in ("worker_lost", "worker_shutdown") for code in trip["undone"])
    left = [job for job, status in trip["booked"].items() if status == "succeeded" and not effects[f"{job}/undo"]]
    if len(left) > excused:
        return f"left {left} as they were, and was told {trip['undone']}"
    if unbooked := [job for job in trip["booked"] if effects[f"{job}/undo"] and not effects[job]]:
        return f"undid {unbooked}, which never happened"
    return None


def program_flaw(call: Call, program: Record, effects: Effects) -> str | None:
    if program["stop"] == "succeeded":
        said = {(effect["job"], effect["receipt"]) for each in program["receipts"] for effect in effects[each["job"]]}
        invented = [each for each in program["receipts"] if (each["job"], each["receipt"]) not in said]
        return f"was told what the provider never said: {invented}" if invented else None
    code, message = program["error"]["code"], program["error"]["message"]
    if code == "worker_lost":  # again and again, with no step between
        return None
    if code != "outcome_unknown" and "(worker_lost)" not in message:
        return f"ended {program['stop']} for no reason: {message}"
    warned = "".join(line for line in message.splitlines() if "Do not repeat them" in line)
    writes = [f"{call.job}/{name}" for name in ("pay", *(f"notify-{number}" for number in range(4)))]
    untold = [job for job in writes if effects[job] and repr(job) not in warned]
    return f"failed, and did not tell of {untold}: {message}" if untold else None


def repeated_ticks(ticks: list[Record]) -> list[str]:
    runs = Counter(tick["due_at"] for tick in ticks)
    return [f"the occurrence of {due_at} ran {count} times" for due_at, count in runs.items() if count > 1]


def untimely(
    calls: list[Call],
    accepted: dict[int, Record],
    effects: Effects,
    ticks: list[Record],
    halts: list[tuple[int, float, float]],
    told: list[Record],
) -> list[str]:
    in_doubt = {job for line in told for job, status in line.get("booked", {}).items() if status == "unknown"}
    cases = [
        f"the occurrence of {tick['due_at']} ran early"
        for tick in ticks
        if tick["at"] < datetime.fromisoformat(tick["due_at"]).timestamp() - _ROUNDING
    ]
    latest_in_line: dict[str, Record] = {}
    for call in calls:
        sent = accepted.get(call.number)
        for effect in effects[sent["job"]][:1] if sent else ():
            if sent and sent["start_at"] and effect["at"] < sent["start_at"] - _ROUNDING:
                cases.append(f"{call.job} started {sent['start_at'] - effect['at']:.3f} s early")
            if call.tool == "step":
                line = call.job.partition("/")[0]
                if effect["at"] < (ahead := latest_in_line.get(line, effect))["at"]:
                    cases.append(f"{call.job} overtook {ahead['job']}")
                latest_in_line[line] = effect
        if call.tool == "trip" and f"{call.job}/back" not in in_doubt:  # one in doubt is left for a later undo
            for out, back in zip(effects[f"{call.job}/out/undo"], effects[f"{call.job}/back/undo"], strict=False):
                # An undo that is given up as `unknown` does not hold up the next.
                was_halted = any(pid == back["pid"] and since < back["at"] for pid, since, _ in halts)
                if out["at"] < back["at"] and not was_halted:
                    cases.append(f"{call.job} undid its first booking first")
    return cases
