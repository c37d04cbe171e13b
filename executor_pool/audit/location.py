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


@dataclass(frozen=True)
class Location:
    url: str = field(repr=False)
    file: Path | None
    """For SQLite."""

    @classmethod
    def resolve(cls, url: str | None = None) -> Self:
        """What is given, else the environment, else a file in the working folder."""
        url = (url or os.environ.get("EXECUTOR_POOL_DATABASE_URL") or _SQLITE + DEFAULT_FILE).strip()
        if url.startswith(_SQLITE) and url.removeprefix(_SQLITE) not in ("", ":memory:"):
            return cls(url, Path(url.removeprefix(_SQLITE)).expanduser().absolute())
        scheme, _, rest = url.partition("://")
        if scheme in ("postgres", "postgresql", "postgresql+psycopg"):
            return cls(f"postgresql+psycopg://{rest}", None)
        raise ConfigError(f"The database URL (EXECUTOR_POOL_DATABASE_URL) must have the form {_FORMS}.")

    @property
    def shown(self) -> str:
        """Without credentials."""
        return str(self.file or "postgresql://" + self.url.partition("://")[2].rpartition("@")[2].partition("?")[0])
