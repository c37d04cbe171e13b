"""An account that each user has with some provider, and in whose name tools act."""

import ipaddress
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from importlib.util import find_spec
from urllib.parse import urlsplit

from planner_client.core.errors import ConfigError
from planner_client.core.sealing import suite

from .limits import NAME

CONNECT_SUFFIX = ".connect"
"""After an OAuth account's name, it names the hidden tool that finishes connecting."""

_LONGEST_NAME = 128 - len(CONNECT_SUFFIX)
_OAUTH_OPTIONS = ("authorize_url", "token_url", "client_id", "client_secret", "scopes", "issuer")


@dataclass(frozen=True)
class Account:
    """Give it to tools as `account=`. They then get the call's user's credential as `ctx.credential`.

    With only a name, each user brings an API key. With `redirect_url` they connect through OAuth, at the provider that
    `authorize_url` and `token_url` name. A mounted MCP server can name its provider itself.
    """

    name: str
    _: KW_ONLY
    redirect_url: str | None = None
    """The page of your app that calls `client.connect`."""
    authorize_url: str | None = None
    """Its query is kept, for a provider's own parameters such as `?access_type=offline`."""
    token_url: str | None = None
    client_id: str | None = None
    client_secret: str | None = field(default=None, repr=False)
    scopes: Sequence[str] = ()
    issuer: str | None = None
    """The provider's `iss`. By default it may be any on the host of `authorize_url`, or the one an MCP server names."""
    server_url: str | None = None
    """The MCP server that names the provider. `mount_mcp` fills it in."""

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and NAME.fullmatch(self.name) and len(self.name) <= _LONGEST_NAME):
            raise ConfigError(f"An account's name has up to {_LONGEST_NAME} letters, digits, _ . or -")
        scopes = [self.scopes] if isinstance(self.scopes, str) else self.scopes
        object.__setattr__(self, "scopes", tuple(dict.fromkeys(" ".join(scopes).split())))
        try:
            self._check()
        except ConfigError as error:
            raise ConfigError(f"Account {self.name!r}: {error}") from None

    @property
    def uses_oauth(self) -> bool:
        """Whether users connect at a provider's consent page, and do not bring a key."""
        return self.redirect_url is not None

    @property
    def provider(self) -> str | None:
        """Whom its tokens are for. A token that was granted for another is not used."""
        return self.token_url or self.server_url

    def _check(self) -> None:
        suite()
        if not self.uses_oauth:
            for option in (option for option in _OAUTH_OPTIONS if getattr(self, option)):
                raise ConfigError(f"{option} is for OAuth, which also needs redirect_url, a page of your app.")
            return
        if find_spec("mcp") is None:
            raise ConfigError("OAuth needs the extra. In the pool's clone: pip install '.[accounts]'")
        for option in ("redirect_url", "authorize_url", "token_url", "issuer", "server_url"):
            if (url := getattr(self, option)) is not None and not _is_safe(url):
                raise ConfigError(f"{option} must be an https:// URL, or an http:// one on this machine.")
        for option in ("client_id", "client_secret"):
            if (text := getattr(self, option)) is not None and not (isinstance(text, str) and text.strip()):
                raise ConfigError(f"{option} must be text, and not empty. Is its variable set?")
        if (self.authorize_url or self.token_url) and not (self.authorize_url and self.token_url and self.client_id):
            raise ConfigError("authorize_url, token_url and client_id go together.")
        if self.client_secret and not self.client_id:
            raise ConfigError("client_secret needs client_id.")


def _is_safe(url: object) -> bool:
    try:
        parts = urlsplit(url) if isinstance(url, str) and not set(url) & set("{} \n") else None
        if not (parts and parts.hostname) or parts.port == 0 or parts.username:
            return False
        if parts.scheme != "http":
            return parts.scheme == "https"
        return parts.hostname.rpartition(".")[2] == "localhost" or ipaddress.ip_address(parts.hostname).is_loopback
    except ValueError:
        return False
