"""What a restore has settled, and what it could not."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Restore:
    """Redis had lost data, and got back what the audit knew. Times are Unix seconds."""

    since: float | None = None
    """The last moment that Redis still had; None if it was empty."""
    until: float
    """The last moment that the audit had."""
    was_torn: bool = False
    """A master failed while a cluster moved the pool's slot, so any of the keys may have been lost."""
    ended: int = 0
    """How many actions that Redis had as open or unsettled got their end from the audit."""
    unknown: int = 0
    """How many writes may or may not have taken effect, and must be settled."""
    unknown_ids: list[str] = field(default_factory=list)
    """The first hundred of those."""
    lost: int = 0
    """How many other open calls Redis no longer had. They have failed, and are safe to replay."""
    schedules: list[str] = field(default_factory=list)
    """The clients' schedules whose arguments the audit lacks, because they hold secrets."""
    secret_keys: list[str] = field(default_factory=list)
    """The tools whose keys may be made of secrets. Without a worker that outlived Redis, those are not recognised."""
    pruned_before: float | None = None
    """The keys of actions from before this time may be lost, since they were pruned from the audit."""
    erasures: int = 0
    """How many erasures were made since the copy, which may hold their data again."""

    def lines(self) -> list[str]:
        """In words, with what is left to do."""
        loss = f"went back to {_when(self.since)}" if self.since else "was emptied"
        lines = [f"Redis {loss}. It has what the audit knew at {_when(self.until)}; anything later may be lost."]
        if self.was_torn:
            lines = [
                f"A master failed while the pool's slot moved, at about {_when(self.until)}, so Redis may have lost "
                "keys. The pool was mended from what was left and from the audit, if it has one.",
                "What neither held is lost. That can be recent calls and their keys, limits' counts, files, "
                "and runs' memory and conversations.",
            ]
        if self.ended:
            lines.append(f"Actions that got their end from the audit: {self.ended:,}.")
        if self.unknown:
            lines.append(f"Writes to settle: {self.unknown:,}. See `executor-pool failures`.")
        if self.lost:
            lines.append(f"Lost calls: {self.lost:,}. They are safe to replay. See `executor-pool failures`.")
        if self.schedules:
            lines.append(f"Set these schedules again, since they hold secrets: {', '.join(self.schedules)}.")
        if self.secret_keys:
            lines.append(f"A key that is made of a secret argument may be free again: {', '.join(self.secret_keys)}.")
        if self.pruned_before:
            lines.append(f"Keys from before {_when(self.pruned_before)} were pruned, and may be free again.")
        if self.erasures:
            lines.append(f"Erasures to make again, since the copy has their data: {self.erasures:,}.")
        return lines


def restore_of(details: dict[str, Any]) -> Restore:
    """From a restore's details in the audit. Lua gives an empty list back as an empty table."""
    return Restore(**{name: value for name, value in details.items() if value != {}})


def _when(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S} UTC"
