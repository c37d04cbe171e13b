"""The rules that a call has not passed, in words for people."""

from dataclasses import dataclass
from typing import Literal, Self

from . import record_parts

_HEADINGS = {"deny": "denied by a rule", "ask": "asked by a rule", "log": "logged by a rule"}


@dataclass(frozen=True)
class Ruling:
    """A rule that a call has not passed."""

    rule: str
    """Its name; "approval" for the tool's own option, where that asks about the run's past."""
    otherwise: Literal["deny", "ask", "log"]
    require: str | None
    facts: list[str]
    """Sentences that say where each value came from, and whether the run had read a stranger's text."""

    @classmethod
    def of(cls, stored: record_parts.Ruling) -> Self:
        facts = [*map(_origin, stored.get("origins", ())), *filter(None, [stored.get("doubt")])]
        if (tool := stored.get("untrusted")) is not None:
            source = f"from {tool}" if tool else "such as an attached file"
            facts.append(f"The run had read untrusted text, {source}.")
        return cls(stored["rule"], stored["otherwise"], stored.get("require"), facts)

    @property
    def heading(self) -> str:
        return _HEADINGS[self.otherwise]

    def __str__(self) -> str:
        return " ".join([f"{self.heading}: {self.rule}.", *self.facts])


def _origin(origin: record_parts.Origin) -> str:
    sources = ["was said by the user"] if origin.get("said") else []
    if tool := origin.get("trusted"):
        sources.append(f"was returned by {tool}")
    elif tool := origin.get("untrusted"):
        sources.append(f"was returned by {tool}, which is untrusted")
    if origin.get("stored"):
        sources.append("was given to an earlier call by the model")
    name = origin["value"] + (f", item {origin['item']}," if "item" in origin else "")
    return f"{name} {' and '.join(sources) or 'came from neither the user nor a trusted tool'}."
