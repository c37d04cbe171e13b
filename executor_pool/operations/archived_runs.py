"""What a run's keys become on their way to the archive, and on their way back from a Redis that has lost data."""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from planner_client.agent.agent import ASK_USER
from planner_client.agent.steps import Step, open_thought
from planner_client.core.codec import digest_text, dumps, loads
from planner_client.core.masking import Secrets
from planner_client.core.memory import read_value

from ..ledger.archive import RunKey, RunRecord

_LOOP, _MEMORY = "run-data:", "run-memory:"
"""No other key of a run holds what somebody wrote, except as digests."""
_WORDS = ("text", "detail", "answer", "question", "metadata")
"""The fields of steps, heads and messages that hold what people, models and tools wrote. The others steer the loop."""


class Masked(NamedTuple):
    keys: dict[str, RunKey]
    is_whole: bool = True
    """The run can go on from these. Not so if a paused turn has a secret that it still needs."""
    said_secret: bool = False
    """A user typed one."""


def masked(keys: dict[str, RunKey], record: RunRecord) -> Masked | None:
    """The run's keys without the secrets that its calls have held. None if the audit may not have its contents.

    Only a loop's steps say what the secrets are. Without those, a memory that may hold one cannot be masked.
    """
    may_hold_secret = _MEMORY in keys and "memory_may_hold_secret" in record
    if may_hold_secret and record["memory_may_hold_secret"] == "unnamed":
        return None
    if _LOOP not in keys:
        return None if may_hold_secret else Masked(keys)
    loop = dict(keys[_LOOP]["items"])
    head, steps = loads(loop["head"]), _steps_of(loop)
    if steps and not head.get("on_record"):
        return None
    loop["mark"] = loop.get("last_event", "0")  # the events stay behind
    secrets = Secrets(sorted({secret for step in steps for secret in step.get("secrets", ())}))
    if not list(secrets):
        return None if may_hold_secret else Masked(keys | {_LOOP: RunKey(type="hash", items=loop)})

    shown = list(_masked_steps(steps, secrets))
    loop |= {str(number): dumps(step) for number, step in enumerate(shown, 1)}
    loop["head"] = dumps(_masked_words(head, secrets))
    typed = [step["text"] for step in steps if step["kind"] in ("user", "answer")]
    typed += (loads(text)["text"] for name, text in loop.items() if name.startswith("message "))
    telling = {digest_text(text) for text in typed if secrets.mask(text) != text}
    hidden = {kind: _masked_memory(key, secrets) if kind == _MEMORY else key for kind, key in keys.items()}
    hidden[_LOOP] = RunKey(type="hash", items=dict(_masked_field(*field, secrets, telling) for field in loop.items()))
    return Masked(hidden, _open_calls(steps) == _open_calls(shown), bool(telling))


def with_new_epoch(keys: dict[str, RunKey]) -> dict[str, RunKey]:
    """Gives an old copy of a run a new epoch, so that no new turn joins the calls of a turn that the copy lacks."""
    loop = keys[_LOOP]["items"] if _LOOP in keys else {}
    if "listed" not in loop or any(call["name"] != ASK_USER.name for call in _open_calls(_steps_of(loop))):
        return keys  # a delegate has its parent's epoch, and a paused turn must find its own calls
    head = dumps(loads(loop["head"]) | {"epoch": os.urandom(6).hex()})
    return keys | {_LOOP: RunKey(type="hash", items=loop | {"head": head})}


def _steps_of(loop: dict[str, str]) -> list[Any]:
    return [loads(loop[str(number + 1)]) for number in range(int(loop.get("steps", 0)))]


def _open_calls(steps: list[Step]) -> list[dict[str, Any]]:
    return thought["calls"] if (thought := open_thought(steps)) else []


def _masked_steps(steps: list[Any], secrets: Secrets) -> Iterator[Any]:
    signatures_tell = False
    for step in steps:
        shown = _masked_words(step, secrets)
        if "secrets" in step:
            shown["secrets"] = []
        if step["kind"] == "thought":
            shown["calls"] = [_masked_call(call, secrets) for call in step["calls"]]
            signatures_tell = signatures_tell or shown["calls"] != step["calls"]
            # A provider's own form may spell a secret in any way, and is refused once it has been changed.
            if step["secrets"] or secrets.mask_value(step["native"]) != step["native"]:
                shown["native"] = None
        for name in {"seen", "unsettled"} & step.keys():
            shown[name] = [_masked_outcome(seen, secrets, signatures_tell) for seen in step[name]]
        yield shown


def _masked_words(holder: dict[str, Any], secrets: Secrets) -> dict[str, Any]:
    shown = holder | {name: secrets.mask_value(holder[name]) for name in _WORDS if name in holder}
    return shown | {name: _masked_words(holder[name], secrets) for name in ("stop", "sender") if holder.get(name)}


def _masked_call(call: dict[str, Any], secrets: Secrets) -> dict[str, Any]:
    return call | {"arguments": _masked_json(call["arguments"], secrets)}


def _masked_outcome(seen: dict[str, Any], secrets: Secrets, signatures_tell: bool) -> dict[str, Any]:
    """Masks a call's outcome. With `signatures_tell` its digests go too, since a short secret can be found from one."""
    shown = _masked_words(seen, secrets) | {"text": _masked_json(seen["text"], secrets)}
    return shown | {"call": seen["id"], "outcome": None} if signatures_tell else shown


def _masked_json(text: str, secrets: Secrets) -> str:
    """Masks a text. It stays JSON if it was, and stays as it was if it holds no secret."""
    try:
        value = loads(text)
    except ValueError:
        return secrets.mask(text)
    if (shown := secrets.mask_value(value)) != value:
        return dumps(shown)
    return dumps(secrets.mask(text)) if text in secrets else text


def _masked_field(name: str, value: str, secrets: Secrets, telling: set[str]) -> tuple[str, str]:
    """Masks one field of the hash that loops.lua describes. `telling` are the digests of texts that held a secret."""
    kind, _, rest = name.partition(" ")
    if kind == "message":
        return name, dumps(_masked_words(loads(value), secrets))
    if kind == "key" and value.partition(" ")[2] in telling:
        return name, f"{value.partition(' ')[0]} *"
    return (f"told {secrets.mask(rest)}" if kind == "told" else name), value


def _masked_memory(memory: RunKey, secrets: Secrets) -> RunKey:
    items = {secrets.mask(name): dumps(secrets.mask_value(read_value(text))) for name, text in memory["items"].items()}
    return RunKey(type="hash", items=items)
