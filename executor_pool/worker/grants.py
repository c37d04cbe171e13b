"""A user's credential in the clear, which only a worker's memory ever holds."""

import time
from dataclasses import asdict, dataclass, field

from planner_client.core import codec

_EARLY_SECONDS = 60.0


@dataclass(frozen=True, repr=False)
class Grant:
    token: str
    """An access token, or the API key that the user gave."""
    provider: str | None = None
    """The `Account.provider` that it was granted for. A key has none."""
    scopes: list[str] = field(default_factory=list)
    """Those that were asked for."""
    granted: list[str] = field(default_factory=list)
    issued_at: float = 0
    expires_at: float | None = None
    refresh: str | None = None
    """What a refresh needs, if the provider allows one."""

    @classmethod
    def read(cls, text: str) -> "Grant":
        return cls(**codec.loads(text))

    def as_text(self) -> str:
        return codec.dumps(asdict(self))

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and time.time() >= self.expires_at

    @property
    def is_due(self) -> bool:
        """Whether to refresh it now, so that it does not expire in a tool's hands."""
        if self.expires_at is None or not self.refresh:
            return self.has_expired
        return time.time() >= self.expires_at - min(_EARLY_SECONDS, (self.expires_at - self.issued_at) / 2)


class Revoked(Exception):
    """The provider refuses to refresh a grant. If it is not certain to do so again, the grant is kept."""

    def __init__(self, *, is_certain: bool) -> None:
        self.is_certain = is_certain
