"""Where a pool lives: a Redis URL and a namespace."""

import os
import re
from dataclasses import dataclass, field, replace
from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlsplit

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import MasterNotFoundError, Sentinel
from redis.backoff import NoBackoff

from ..core.codec import digest
from ..core.errors import ConfigError, did_you_mean

DEFAULT_URL = "redis://localhost:6379/0"
DEFAULT_NAMESPACE = "executor-pool"
SOCKET_TIMEOUT = 5.0

_SENTINEL_FORM = "sentinel://[user:password@]host:port[,host:port...]/master[/db][?sentinel_password=...]"
_SENTINEL_TIMEOUT = 1.0  # the next sentinel is asked only after this
_SENTINEL_OPTIONS = ("sentinel_username", "sentinel_password")
_TLS_SCHEMES = ("rediss://", "sentinel+tls://")
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_CHOICES = {"ssl_cert_reqs": ("required", "none"), "ssl_check_hostname": ("true", "false")}
_TLS_OPTIONS = (*_TLS_FILES, *_CHOICES)


@dataclass(frozen=True)
class Sentinels:
    hosts: list[tuple[str, int]]
    master: str
    db: int
    username: str | None
    password: str | None = field(repr=False)
    asking: dict[str, Any] = field(repr=False)
    """redis-py's options for a connection to a sentinel itself."""


class _AskedTwice(Sentinel):
    """Asks the sentinels again before it gives up, since a client's first request is not retried.

    The first connection over TLS loads the trusted certificates, and on a busy machine that alone outlasts the timeout.
    """

    async def discover_master(self, service_name: str) -> Any:
        try:
            return await super().discover_master(service_name)
        except MasterNotFoundError:
            return await super().discover_master(service_name)


@dataclass(frozen=True)
class Address:
    url: str = field(repr=False)
    namespace: str
    is_cluster: bool = field(default=False, compare=False)
    """Only the server can tell, so this holds for the address of a `Store` that has reached it."""

    @classmethod
    def resolve(cls, url: str | None = None, namespace: str | None = None) -> Self:
        """What is given, else the environment, else the defaults."""
        address = cls(
            (url or os.environ.get("EXECUTOR_POOL_REDIS_URL") or DEFAULT_URL).strip(),
            namespace or os.environ.get("EXECUTOR_POOL_NAMESPACE") or DEFAULT_NAMESPACE,
        )
        if not re.fullmatch(r"[\w.-]{1,64}", address.namespace, re.ASCII):
            raise ConfigError(f"The namespace {address.namespace!r} must be 1 to 64 letters, digits, '_', '.' or '-'.")
        address._check()
        return address

    def on_cluster(self) -> Self:
        return replace(self, is_cluster=True)

    @property
    def prefix(self) -> str:
        """What the pool's keys start with. On a cluster, the braces put them all in one slot."""
        return f"{{{self.namespace}}}:" if self.is_cluster else f"{self.namespace}:"

    @property
    def db(self) -> int:
        return found.db if (found := self.sentinels()) else int(urlsplit(self.url).path.strip("/") or 0)

    @property
    def host_and_port(self) -> tuple[str, int]:
        """Of a URL that names no sentinels."""
        parts = urlsplit(self.url)
        return unquote(parts.hostname or "localhost"), parts.port or 6379

    @property
    def function(self) -> str:
        """The name of this pool's ledger among Redis's functions, which all databases and namespaces share."""
        return f"executor_pool_{digest(self.db, self.namespace)[:16]}"

    @property
    def shown(self) -> str:
        """The URL without its credentials."""
        scheme, _, rest = self.url.partition("://")
        return f"{scheme}://{rest.rpartition('@')[2].partition('?')[0]}"

    @property
    def tls(self) -> dict[str, Any]:
        """TLS options as redis-py takes them; empty without TLS."""
        if not self.url.startswith(_TLS_SCHEMES):
            return {}
        given = {name: value for name, value in self._options().items() if name in _TLS_OPTIONS}
        checks_name = given.get("ssl_check_hostname") != "false" and given.get("ssl_cert_reqs") != "none"
        return {"ssl_cert_reqs": "required", **given, "ssl_check_hostname": checks_name}

    def sentinels(self) -> Sentinels | None:
        if not self.url.startswith("sentinel"):
            return None
        parts, options = urlsplit(self.url), self._options()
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
            {
                "username": options.get("sentinel_username"),
                "password": options.get("sentinel_password"),
                "protocol": 2,
                "socket_timeout": _SENTINEL_TIMEOUT,
                "socket_connect_timeout": _SENTINEL_TIMEOUT,
                "ssl": bool(self.tls),
                **self.tls,
            },
        )

    @property
    def seconds_to_find(self) -> float:
        """How long it may take to learn where the master is, if sentinels are silent."""
        return _SENTINEL_TIMEOUT * len(found.hosts) if (found := self.sentinels()) else 0

    def connect(self, node: tuple[str, int] | None = None) -> Redis:
        """A client that leaves retries and timeouts to `Store`. redis-py's timeout can swallow a cancel.

        `node` is the host and port of a cluster's node, in place of the URL's.
        """
        once = Retry(NoBackoff(), 0)
        options = {"protocol": 2, "socket_timeout": None, "socket_connect_timeout": None, "retry": once, **self.tls}
        if (found := self.sentinels()) is None:
            redis = Redis.from_url(self.url.partition("?")[0], **options)
            redis.connection_pool.connection_kwargs.update(zip(("host", "port"), node or (), strict=False))
            return redis
        manager = _AskedTwice(found.hosts, sentinel_kwargs={**found.asking, "retry": once})
        login: dict[str, Any] = {"username": found.username, "password": found.password}
        master: Redis = manager.master_for(found.master, db=found.db, ssl=bool(self.tls), **login, **options)
        return master

    def _options(self) -> dict[str, str]:
        return dict(parse_qsl(urlsplit(self.url).query))

    def _check(self) -> None:
        """redis-py and kombu both read the URL, so it may hold only what they read alike."""
        if not self.url.startswith(("redis://", "sentinel://", *_TLS_SCHEMES)):
            raise ConfigError(
                f"The Redis URL must start with redis://, rediss://, sentinel:// or sentinel+tls://, like {DEFAULT_URL}"
            )
        try:
            parts = urlsplit(self.url)
            if "@" in parts.path + parts.fragment + parts.query.partition("=")[0] or (
                not self.sentinels() and parts.port == 0
            ):
                raise ValueError
        except ConfigError:
            raise
        except ValueError:  # its message may quote a password that was mistaken for the port
            raise ConfigError(
                "The Redis URL cannot be read. Check its port, and percent-encode the password."
            ) from None
        if not (self.sentinels() or re.fullmatch(r"/?[0-9]*", parts.path)):
            raise ConfigError(f"The Redis URL's path must be a database number, as in {DEFAULT_URL}")
        known = [*(_TLS_OPTIONS if self.tls else ()), *(_SENTINEL_OPTIONS if self.sentinels() else ())]
        for name, value in self._options().items():
            if name not in known:
                hint = did_you_mean(name, known) or f" It takes {', '.join(known) or 'none'}."
                raise ConfigError(f"A {parts.scheme}:// URL has no option {name!r}.{hint}")
            if name in _CHOICES and value not in _CHOICES[name]:
                raise ConfigError(f"The Redis URL's {name} must be one of: {', '.join(_CHOICES[name])}.")
            if name in _TLS_FILES and not os.path.isfile(value):
                raise ConfigError(f"The Redis URL's {name} names {value}, and there is no such file.")
