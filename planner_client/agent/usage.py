"""How many tokens a request may use, and what those that it used cost."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..core.codec import dumps
from .limits import Tokens
from .prompt import Prompt

CHARS_PER_TOKEN = 4

_FEWEST_CHARS_PER_TOKEN = 3
_USUAL_OUTPUT_TOKENS = 1000


def most_tokens(model: object, prompt: Prompt) -> Tokens:
    """A generous estimate, for a limit to hold back until the true count is known."""
    tools = sum(len(tool.name) + len(tool.description) + len(dumps(tool.schema)) for tool in prompt.tools)
    chars = len(prompt.instructions) + tools + sum(message._size for message in prompt.messages)
    return Tokens(chars // _FEWEST_CHARS_PER_TOKEN, getattr(model, "_max_tokens", None) or _USUAL_OUTPUT_TOKENS)


def cost_of(response: object, tokens: Tokens, price: Sequence[float]) -> float:
    """`tokens.input` includes what the provider's response says it read from its cache, or wrote to it."""
    plain, output, read_price, write_price = (*price, price[0], price[0])[:4]
    read = (
        _count(response, "prompt_tokens_details", "cached_tokens")
        or _count(response, "input_tokens_details", "cached_tokens")
        or _count(response, "cache_read_input_tokens")
    )
    written = _count(response, "cache_creation_input_tokens")
    uncached = max(0, tokens.input - read - written)
    return (uncached * plain + tokens.output * output + read * read_price + written * write_price) / 1e6


def _count(holder: Any, *path: str) -> int:
    for name in ("usage", *path):
        holder = holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
    return holder if isinstance(holder, int) and 0 < holder < 1e12 else 0
