"""Where the audit lives, worked out without loading SQLAlchemy."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from planner_client.core.errors import ConfigError, PoolError

DEFAULT_FILE = "executor-pool.db"
_SQLITE = "sqlite:///"
_FORMS = "sqlite:///path/to/audit.db or postgresql://user:password@host/database"


class AuditUnavailable(PoolError):
    """The audit's database does not exist yet, or cannot be used now."""


def another_audit(own: str, at_hand: str) -> str:
    """Says that the pool's own audit is not the one at hand."""
    return (
        f"This pool's audit is the one at {own}, and {at_hand} is {'not that one' if own != at_hand else 'another'}. "
        "Set EXECUTOR_POOL_DATABASE_URL to it, or give it up with `executor-pool audit detach`."
    )


@dataclass(frozen=True)
class Location:
    url: str = field(repr=False)
    file: Path | None
    """For SQLite."""
    is_default: bool = False
    """Nobody has said where it is."""

    @classmethod
    def resolve(cls, url: str | None = None) -> Self:
        """What is given, else the environment, else a file in the working folder."""
        given = url or os.environ.get("EXECUTOR_POOL_DATABASE_URL")
        url = (given or _SQLITE + DEFAULT_FILE).strip()
        if url.startswith(_SQLITE) and url.removeprefix(_SQLITE) not in ("", ":memory:"):
            return cls(url, Path(url.removeprefix(_SQLITE)).expanduser().absolute(), not given)
        scheme, _, rest = url.partition("://")
        if scheme in ("postgres", "postgresql", "postgresql+psycopg"):
            return cls(f"postgresql+psycopg://{rest}", None)
        raise ConfigError(f"The database URL (EXECUTOR_POOL_DATABASE_URL) must have the form {_FORMS}.")

    @classmethod
    def of_file(cls, shown: str) -> Self | None:
        """The location that is shown so, if that is a file on this machine."""
        return cls(_SQLITE + shown, Path(shown)) if os.path.isfile(shown) else None

    @property
    def shown(self) -> str:
        """Without credentials."""
        return str(self.file or "postgresql://" + self.url.partition("://")[2].rpartition("@")[2].partition("?")[0])
