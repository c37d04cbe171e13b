"""When a run must stop because it gets nowhere.

Verdicts depend on saved steps alone, so a resumed run reaches the same.
"""

from collections import Counter
from collections.abc import Sequence

from ..core.codec import digest
from ..core.results import Result
from .agent import Agent
from .steps import CallOutcome, Note, Stop

_NUDGE_AFTER, _STOP_AFTER = 2, 4  # turns in a row that brought nothing new
_REFUSALS = 2
_BY_POLICY = frozenset({"forbidden", "over_budget", "denied"})
_UNFINISHED = frozenset({"pending", "queued", "running", "processing", "in_progress", "in progress", "waiting"})

_NUDGE = (
    "[You are repeating calls, and they return what you have already seen. "
    "Try something different, or answer with what you have.]"
)
_NUDGE_IN_DOUBT = "[You are repeating a call that may have taken effect. Tell the user that its outcome is not known.]"


def result_digest(result: Result, agent: Agent) -> str | None:
    """What a repeat of the call is compared by, or None if it polls work that has not finished."""
    output = result.output
    states = [output.get("status"), output.get("state")] if isinstance(output, dict) else [output]
    unfinished = any(isinstance(state, str) and state.lower() in _UNFINISHED for state in states)
    if result.ok and (unfinished or result.tool in agent.polling):
        return None
    return digest(result.status, output, result.error and result.error.code)


def verdict(turns: Sequence[Sequence[CallOutcome]], agent: Agent) -> Note | None:
    """What to tell the model after the last of `turns`, which are those since the user's latest request."""
    failures: Counter[str] = Counter()
    refusals: Counter[str] = Counter()
    known: set[tuple[str, str | None]] = set()
    stale = 0
    for turn in turns:
        worked = {seen["name"] for seen in turn if not seen["is_error"]}
        failures.update({seen["name"] for seen in turn} - worked)
        refusals.update({seen["name"] for seen in turn if _is_refusal(seen)})
        for name in worked:
            del failures[name]
        news = {(seen["call"], seen["outcome"]) for seen in turn}
        stale = stale + 1 if news <= known else 0
        known |= {pair for pair in news if pair[1] is not None}

    for seen in turns[-1]:
        name = seen["name"]
        if refusals[name] >= _REFUSALS and _is_refusal(seen):
            return wrap_up(Stop.BLOCKED, f"{name} was refused again ({seen['code']})")
        if failures[name] >= agent.max_failures:
            return wrap_up(Stop.TOOL_FAILING, f"{name} failed in {failures[name]} turns in a row ({seen['code']})")
    if stale >= _STOP_AFTER:
        return wrap_up(Stop.LOOPING, f"{stale} turns in a row brought nothing new")
    nudge = _NUDGE_IN_DOUBT if any(seen["in_doubt"] for seen in turns[-1]) else _NUDGE
    return Note(kind="note", text=nudge) if stale >= _NUDGE_AFTER else None


def wrap_up(reason: Stop, detail: str) -> Note:
    text = f"[Stop now: {detail}. Call no more tools. Give your best answer so far, and say what is left undone.]"
    return Note(kind="note", text=text, ends=reason, detail=detail)


def _is_refusal(seen: CallOutcome) -> bool:
    return seen["status"] == "rejected" and seen["code"] in _BY_POLICY
