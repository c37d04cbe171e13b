"""How many tokens a request may use, what those that it used cost, and reporting that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..core.codec import dumps
from ..core.results import MILLIONTHS
from ..ledger.loops import ModelRequest
from ..providers.formats import Reply, arguments_text, cached_tokens
from ..providers.history import size_of
from .prompt import Prompt
from .traits import traits_of

_CHARS_PER_TOKEN, _FEWEST_CHARS_PER_TOKEN = 4, 3
_USUAL_OUTPUT_TOKENS = 1000
_MOST_COST = 1e8 - 1  # as for a tool


@dataclass
class TokenCounts:
    input: int
    output: int


class Meter:
    """Numbers one driver's requests to its model, and keeps each until the ledger has counted it."""

    def __init__(self, agent: str) -> None:
        self._agent, self._count, self._remainder = agent, 0, 0.0
        self.unreported: list[ModelRequest] = []

    def add(self, user: str | None, tokens: int, cost: float) -> None:
        if tokens or cost:
            self._count += 1
            exact = max(0, min(cost, _MOST_COST)) * MILLIONTHS + self._remainder
            self._remainder = exact - round(exact)
            request = ModelRequest(number=self._count, agent=self._agent, tokens=max(0, tokens), cost=round(exact))
            self.unreported.append({**request, "user": user} if user else request)

    def note_reported(self, requests: Sequence[ModelRequest]) -> None:
        self.unreported = [each for each in self.unreported if each not in requests]


def most_tokens(model: object, prompt: Prompt) -> TokenCounts:
    """A generous estimate, for a limit to hold back until the true count is known."""
    output = traits_of(model).max_tokens or _USUAL_OUTPUT_TOKENS
    return TokenCounts(chars_in(prompt) // _FEWEST_CHARS_PER_TOKEN, output)


def counted(reply: Reply, prompt: Prompt, *, is_whole: bool) -> Reply:
    """The reply, with estimates where the provider gave no count of its tokens, or broke off before its last."""
    if is_whole and (reply.input_tokens or reply.output_tokens):
        return reply
    wrote = len(reply.text) + sum(len(arguments_text(call)) for call in reply.calls)
    asked = reply.input_tokens or chars_in(prompt) // _CHARS_PER_TOKEN
    return replace(reply, input_tokens=asked, output_tokens=max(reply.output_tokens, wrote // _CHARS_PER_TOKEN))


def cost_of(reply: Reply, price: Sequence[float]) -> float:
    """Its `input_tokens` include those that the provider read from its cache, or wrote to it."""
    if reply.cost is not None:
        return reply.cost
    plain, output, read_price, write_price = (*price, price[0], price[0])[:4]
    read, written = cached_tokens(reply)
    uncached = max(0, reply.input_tokens - read - written)
    return (uncached * plain + reply.output_tokens * output + read * read_price + written * write_price) / 1e6


def chars_in(prompt: Prompt, *, files: bool = True) -> int:
    """Without `files`, only its plain text: no picture, and nothing that a provider has added to a turn."""
    tools = sum(len(tool.name) + len(tool.description) + len(dumps(tool.schema)) for tool in prompt.tools)
    return (
        len(prompt.instructions) + tools + sum(size_of(each) if files else len(each.text) for each in prompt.messages)
    )
