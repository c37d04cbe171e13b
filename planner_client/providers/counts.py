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
    # Anthropic bills each pass of a compaction, and lists those only here.
    passes = _at(usage, "iterations")
    if isinstance(passes, list) and any(_at(each, "type") == "compaction" for each in passes):
        return Counts(*map(sum, zip(*map(counts_of, passes), strict=True)))
    read_apart, written_apart = _count(usage, "cache_read_input_tokens"), _count(usage, "cache_creation_input_tokens")
    asked = _count(usage, "prompt_tokens") or _count(usage, "input_tokens") + read_apart + written_apart
    wrote = _count(usage, "completion_tokens") or _count(usage, "output_tokens")
    details = _at(usage, "prompt_tokens_details") or _at(usage, "input_tokens_details")
    return Counts(
        input=asked,
        # Gemini and xAI count reasoning in the total alone.
        output=max(wrote, _count(usage, "total_tokens") - asked) if asked else wrote,
        cache_read=_count(details, "cached_tokens") or _count(usage, "prompt_cache_hit_tokens") or read_apart,
        cache_written=_count(details, "cache_write_tokens") or written_apart,
    )


def _at(holder: Any, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


def _count(holder: Any, name: str) -> int:
    count = _at(holder, name)
    return int(count) if isinstance(count, int | float) and 0 < count < 1e12 else 0
