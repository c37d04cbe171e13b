"""What commands, pages and exports write in the same way."""

import dataclasses
from itertools import islice
from typing import Any

from planner_client import RunState
from planner_client.core.refs import Ref


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def sampled(messages: dict[str, int], most: int = 3) -> list[str]:
    """A line for each of a group's first distinct messages, and one that counts the rest."""
    lines = [
        text if len(messages) == 1 else f"{count:,} \u00d7 {text}" for text, count in islice(messages.items(), most)
    ]
    if len(messages) > most:
        lines.append(f"and {len(messages) - most:,} more, with other ids or figures in the same words")
    return lines


def ref_of(run: RunState) -> Ref:
    return Ref.read(run._view["ref"])


def standing(run: RunState) -> str:
    waits = {"model": "waits for its model", "calls": "waits for a call", "backoff": "backs off"}
    has_message = run._view["sent"] > run._view["read"]
    idle = waits.get(run._view["state"], "has a message" if has_message else "left off")
    return "running" if run.running else str(run.stop or idle)


def public_fields(value: Any) -> dict[str, Any]:
    """A dataclass, one level deep. It serves as the `default` of `json.dumps`."""
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.name[0] != "_"}
