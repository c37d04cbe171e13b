"""Putting inner calls back from the audit, so that a replay of their outer call joins them."""

from collections.abc import Sequence
from typing import Any

from planner_client.core import codec
from planner_client.core.batcher import MOST_ITEMS
from planner_client.core.files import is_stowed
from planner_client.redis.store import Store

from .record import declared

_MOST_BYTES = 1 << 20
_GONE_FROM_REDIS = {
    *("pins", "outstanding", "joined", "watched", "waiter", "followed", "follows", "spilled", "report_at", "files"),
    *("hold", "lines", "sublines", "borrows", "express"),
}
_UNENDED = {"code": "unknown", "message": "The audit does not say how it ended. It may or may not have taken effect."}


async def recall(store: Store, views: Sequence[dict[str, Any]], replay_id: str) -> None:
    """`views` are the audit's, outer calls first. The replay keeps them from then on."""
    batch, size = list[dict[str, Any]](), 0
    for left, view in zip(reversed(range(len(views))), views, strict=True):
        payloads: dict[str, str] = {name: codec.dumps(view[name]) for name in ("input", "output") if name in view}
        batch.append({"action": _record(view), **payloads})
        size += sum(map(len, payloads.values()))
        if not left or len(batch) == MOST_ITEMS or size > _MOST_BYTES:
            await store.run("recall", {"actions": batch, "keeper": replay_id})
            batch, size = [], 0


def without_links(state: dict[str, Any]) -> dict[str, Any]:
    """A recorded action without the fields that stand for other data in Redis."""
    return {name: value for name, value in declared(state).items() if name not in _GONE_FROM_REDIS}


def has_masked_output(view: dict[str, Any]) -> bool:
    """Whether the audit's output may differ from the real one. Without secrets, any stars are the tool's own."""
    action, text = view["action"], codec.dumps(view.get("output"))
    if view.get("input", {"masked": True}).get("masked"):
        return codec.MASK in text or is_stowed(view.get("output"))
    # An inner call may have been given a secret, and any tool may return its completion token.
    return (codec.MASK if "has_inner" in action else f"{action['id']}.{codec.MASK}") in text


def _record(view: dict[str, Any]) -> dict[str, Any]:
    record = without_links(view["action"])
    record.pop("lease", None)
    if "ended_at" not in record:
        record |= {"status": "unknown", "ended_at": view["changed_at"], "error": _UNENDED}
    if has_masked_output(view):
        record.setdefault("output_lost", "part")
    return record
