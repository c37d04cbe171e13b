"""The tokens that a response is billed for, read from its `usage` in any provider's words."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Counts(NamedTuple):
    input: int
    """With those that were read from a cache or written to it."""
    output: int
    """With those of the model's reasoning."""
    cache_read: int
    cache_written: int


def counts_of(usage: Any) -> Counts:
    # Anthropic bills the passes of a compaction or an advisor too, and leaves them out of its totals.
    passes = found if isinstance(found := field_of(usage, "iterations"), list) else []
    apart = [each for each in passes if field_of(each, "type") in ("compaction", "advisor_message")]
    return Counts(*map(sum, zip(*map(_own_counts, [usage, *apart]), strict=True)))


def _own_counts(usage: Any) -> Counts:
    read_apart, written_apart = _count(usage, "cache_read_input_tokens"), _count(usage, "cache_creation_input_tokens")
    asked = _count(usage, "prompt_tokens") or _count(usage, "input_tokens") + read_apart + written_apart
    wrote = _count(usage, "completion_tokens") or _count(usage, "output_tokens")
    details = field_of(usage, "prompt_tokens_details") or field_of(usage, "input_tokens_details")
    return Counts(
        input=asked,
        # Gemini and xAI count reasoning in the total alone.
        output=max(wrote, _count(usage, "total_tokens") - asked) if asked else wrote,
        cache_read=_count(details, "cached_tokens") or _count(usage, "prompt_cache_hit_tokens") or read_apart,
        cache_written=_count(details, "cache_write_tokens") or written_apart,
    )


def field_of(holder: Any, name: str) -> Any:
    """A field of an SDK's object or of a dict, or None."""
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


def _count(holder: Any, name: str) -> int:
    count = field_of(holder, name)
    return int(count) if isinstance(count, int | float) and 0 < count < 1e12 else 0
