"""What a ready model tells the loop of itself. A user's own function tells nothing, and gets the defaults."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from .prompt import Prompt


@dataclass(frozen=True, kw_only=True)
class Traits:
    source: str = ""
    """A digest that stands for the model. Reasoning goes back only to the source that it came from."""
    provider: str | None = None
    name: str | None = None
    max_tokens: int | None = None
    """The most that one reply may take."""
    unasked: Callable[[Prompt], Iterable[str]] | None = None
    """Gives the fields that the model would add to a request of its own accord."""


def traits_of(model: object) -> Traits:
    return traits if isinstance(traits := getattr(model, "_traits", None), Traits) else Traits()
