"""The part of the migration that must read a loop's JSON: see lua/migration/3b_steps.lua."""

from typing import Any

from planner_client.agent.chat import message_key
from planner_client.agent.events import call_id
from planner_client.core.codec import digest_text, dumps, loads


def convert_page(page: dict[str, Any]) -> dict[str, Any]:
    """`page["texts"]` are some of a loop's steps, and then of its unread messages."""
    progress, steps, keys = dict(page["progress"]), {}, {}
    for text in page["texts"]:
        entry = loads(text)
        progress["count"] += 1
        if entry.get("key"):
            keys[message_key(entry["key"])] = digest_text(entry["text"])
        if entry.get("kind") not in (None, "stop", "answer"):
            progress["has_open_turn"] = bool(entry.get("calls"))
        progress["turn"] = entry.get("turn", progress["turn"])
        if (step := converted(entry, progress["turn"])) != entry:
            steps[str(progress["count"])] = dumps(step)
    return {"after": page["progress"]["count"], "progress": progress, "steps": steps, "keys": keys}


def converted(step: dict[str, Any], turn: int) -> dict[str, Any]:
    """Format 1 gave a call's outcome neither its id nor whether it is in doubt."""
    if step.get("kind") != "observation":
        return step
    added = ({"id": call_id(turn, at), "in_doubt": seen["status"] == "unknown"} for at, seen in enumerate(step["seen"]))
    return {**step, "seen": [fields | seen for fields, seen in zip(added, step["seen"], strict=True)]}
