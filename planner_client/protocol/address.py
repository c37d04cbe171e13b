"""Where a pool lives: a Redis URL and a namespace."""

import os
import re
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlsplit

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import Sentinel
from redis.backoff import NoBackoff

from .errors import ConfigError

DEFAULT_URL = "redis://localhost:6379/0"
DEFAULT_NAMESPACE = "executor-pool"
SOCKET_TIMEOUT = 5.0

_SENTINEL_FORM = "sentinel://[user:password@]host:port[,host:port...]/master[/db][?sentinel_password=...]"


@dataclass(frozen=True)
class Sentinels:
    hosts: list[tuple[str, int]]
    master: str
    db: int
    username: str | None
    password: str | None = field(repr=False)
    sentinel_password: str | None = field(repr=False)


@dataclass(frozen=True)
class Address:
    url: str = field(repr=False)
    namespace: str

    @classmethod
    def resolve(cls, url: str | None = None, namespace: str | None = None) -> Self:
        """What is given, else the environment, else the defaults."""
        address = cls(
            (url or os.environ.get("EXECUTOR_POOL_REDIS_URL") or DEFAULT_URL).strip(),
            namespace or os.environ.get("EXECUTOR_POOL_NAMESPACE") or DEFAULT_NAMESPACE,
        )
        if not re.fullmatch(r"[\w.-]{1,64}", address.namespace, re.ASCII):
            raise ConfigError(f"The namespace {address.namespace!r} must be 1 to 64 letters, digits, '_', '.' or '-'.")
        if not address.url.startswith(("redis://", "rediss://", "sentinel://")):
            raise ConfigError(f"The Redis URL must start with redis://, rediss:// or sentinel://, as in {DEFAULT_URL}")
        return address

    @property
    def prefix(self) -> str:
        return f"{self.namespace}:"

    @property
    def shown(self) -> str:
        """The URL without its credentials."""
        scheme, _, rest = self.url.partition("://")
        return f"{scheme}://{rest.rpartition('@')[2].partition('?')[0]}"

    def sentinels(self) -> Sentinels | None:
        if not self.url.startswith("sentinel://"):
            return None
        parts = urlsplit(self.url)
        master, _, db = parts.path.strip("/").partition("/")
        hosts = [urlsplit(f"//{host}") for host in parts.netloc.rpartition("@")[2].split(",")]
        if not master or master.isdigit() or not (db or "0").isdigit():
            raise ConfigError(f"A Sentinel URL has the form {_SENTINEL_FORM}")
        return Sentinels(
            [(host.hostname or "localhost", host.port or 26379) for host in hosts],
            master,
            int(db or 0),
            unquote(parts.username or "") or None,
            unquote(parts.password or "") or None,
            dict(parse_qsl(parts.query)).get("sentinel_password"),
        )

    def connect(self, timeout: float = SOCKET_TIMEOUT) -> Redis:
        """A client that leaves retrying to `Store`, which knows what is safe to send again."""
        options: dict[str, Any] = {
            "protocol": 2,
            "socket_timeout": timeout,
            "socket_connect_timeout": timeout,
            "retry": Retry(NoBackoff(), 0),
        }
        try:
            if (found := self.sentinels()) is None:
                return Redis.from_url(self.url, **options)
            manager = Sentinel(  # type: ignore[no-untyped-call]
                found.hosts, sentinel_kwargs={**options, "socket_timeout": 1, "password": found.sentinel_password}
            )
            master: Redis = manager.master_for(
                found.master, db=found.db, username=found.username, password=found.password, **options
            )
            return master
        except ConfigError:
            raise
        except ValueError:  # its message may quote a password that was mistaken for the port
            raise ConfigError(
                "The Redis URL cannot be read. Check its port and options, and percent-encode the password."
            ) from None
