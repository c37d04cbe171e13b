"""What follows from how a model's turn ended: an answer, a word to the model, or a stop."""

from collections.abc import Sequence
from itertools import takewhile

from pydantic_core import ValidationError

from ..core.codec import clean
from ..core.masking import Mask
from ..providers.endings import Ending, ending_of
from .agent import Agent, answer_checker
from .steps import Note, Step, Stop, Stopped, Thought

TRIES = 3
"""The turns in a row that may be empty, cut off or failed."""
DISCARDED = (Ending.FAILED, Ending.OVERFLOWED)
FINAL = (Ending.REFUSED, Ending.UNKNOWN)

_EMPTY = "[Your reply was empty. Call a tool, or give your answer.]"
_CUT = "[Your reply was cut off. Go on from exactly where it stopped, and repeat nothing.]"
_UNFIT = "[Your answer does not fit the schema: {faults}. Give it again, as JSON alone.]"
_CAUSES = {
    Ending.WHOLE: f"the model's reply was empty {TRIES} times in a row",
    Ending.PAUSED: f"the model's reply was empty {TRIES} times in a row",
    Ending.CUT: f"the model could not finish its reply in {TRIES} turns, so any answer is not whole",
    Ending.OVERFLOWED: "the conversation does not fit the model's context window",
    Ending.FAILED: f"the model failed {TRIES} times in a row",
    Ending.REFUSED: "the model refused",
    Ending.UNKNOWN: "the model stopped for a reason that is not known to mean a whole turn",
}


def aftermath(steps: Sequence[Step], mask: Mask, agent: Agent) -> list[Step]:
    """The steps to save with the thought that is the last of `steps`, which are those since the latest request."""
    thought, *before = [step for step in reversed(steps) if step["kind"] == "thought"]
    ending, has_text = _ending(thought), bool(thought["text"].strip())
    pieces = [thought, *takewhile(lambda each: _ending(each) is not Ending.WHOLE and not each["calls"], before)]
    answer = "".join(each["text"] for each in reversed(pieces))
    if ending is Ending.WHOLE and has_text and not thought["calls"]:
        try:
            return [Stopped(kind="stop", reason=Stop.FINAL_ANSWER, detail="", answer=_fitted(answer, agent))]
        except ValidationError as error:
            each = (f"{'.'.join(map(str, fault['loc'])) or 'it'}: {fault['msg']}" for fault in error.errors()[:10])
            faults = clean("; ".join(each), 2000)
        if sum(step["kind"] == "note" and step["text"].startswith(_UNFIT[:20]) for step in steps) + 1 < TRIES:
            return [Note(kind="note", text=_UNFIT.format(faults=faults))]
        detail = mask(f"the model's answer did not fit answer_type {TRIES} times ({faults})")
        return [Stopped(kind="stop", reason=Stop.MODEL_ERROR, detail=detail)]
    if ending in FINAL or len(list(takewhile(_is_wasted, [thought, *before]))) >= TRIES:
        thought["calls"], thought["native"] = [], None  # no reply will follow them
        reason = thought.get("stop_reason")
        detail = mask(_CAUSES[ending] + (f" ({reason})" if reason else ""))
        return [Stopped(kind="stop", reason=Stop.MODEL_ERROR, detail=detail, answer=answer or None)]
    if thought["calls"] or ending in (Ending.PAUSED, *DISCARDED):
        return []
    return [Note(kind="note", text=_CUT if has_text else _EMPTY)]


def last_word(thought: Thought, agent: Agent) -> str | None:
    """The answer of a run that is stopping. Half a sentence is none."""
    try:
        return (_fitted(thought["text"], agent) or None) if _ending(thought) is Ending.WHOLE else None
    except ValidationError:
        return None


def _fitted(answer: str, agent: Agent) -> str:
    """Models often put JSON in a fenced block, whatever they are told."""
    if not (checker := answer_checker(agent)):
        return answer
    text = answer.strip().removeprefix("```json").strip("`").strip()
    checker.validate_json(text)
    return text


def _ending(thought: Thought) -> Ending:
    return ending_of(thought.get("stop_reason"))


def _is_wasted(thought: Thought) -> bool:
    if _ending(thought) is Ending.PAUSED:  # its work may lie in the provider's own blocks alone
        has_work = thought["text"].strip() or any(message.get("content") for message in thought["native"] or ())
        return bool(thought["calls"]) or not has_work
    return _ending(thought) is not Ending.WHOLE or not (thought["calls"] or thought["text"].strip())
