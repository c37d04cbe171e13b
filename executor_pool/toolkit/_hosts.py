"""The hosts that an HTTP tool may reach, and the credentials for each."""

import asyncio
import inspect
import logging
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import httpx

from planner_client.core.errors import ConfigError

from ..tools.account import Account
from ..tools.context import Context
from ..tools.signals import CredentialRefused, RetryLater, ToolError
from ._common import listed
from ._secrets import secrets_among

_Headers = Mapping[str, str]
Credentials = Mapping[str, _Headers | Callable[[Context], _Headers | Awaitable[_Headers]]]

_log = logging.getLogger(__name__)

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HOST = re.compile(rb"[\w.:-]+")


@dataclass(frozen=True)
class _Origin:
    scheme: str
    host: bytes
    port: int | None
    subdomains: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        scheme, _, rest = text.rpartition("://")
        try:
            url = httpx.URL(f"{scheme.lower() or 'https'}://{rest.removeprefix('*.')}")
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not _HOST.fullmatch(url.raw_host) or url.raw_path != b"/":
            raise ConfigError(
                f"{text.rpartition('@')[2]!r} is not a host. "
                "Write it without a path, like 'api.example.com', '*.example.com' or 'http://localhost:8000'."
            )
        if url.userinfo:
            raise ConfigError(f"The host {url.host} has a login in it. Pass that as a header in credentials=.")
        return cls(url.scheme, url.raw_host, url.port, rest.startswith("*."))

    def covers(self, url: httpx.URL) -> bool:
        host = url.raw_host
        named = host.endswith(b"." + self.host) if self.subdomains else host == self.host
        return named and bool(_HOST.fullmatch(host)) and (url.scheme, url.port) == (self.scheme, self.port)


class Hosts:
    """URLs are judged as httpx parsed them, so what is checked is what is connected to."""

    def __init__(
        self,
        hosts: str | Iterable[str],
        credentials: Credentials | None,
        headers: Mapping[str, str] | None = None,
        account: Account | None = None,
    ) -> None:
        names = listed("hosts", hosts, "api.example.com")
        self.shown = ", ".join(name if "://" in name else f"https://{name}" for name in names)
        self._origins = {name: _Origin.parse(name) for name in names}
        self.are_several = len(set(self._origins.values())) > 1 or any(o.subdomains for o in self._origins.values())
        self._credentials = dict(credentials or {})
        for name, given in self._credentials.items():
            if name not in self._origins or not (callable(given) or isinstance(given, Mapping)):
                raise ConfigError(
                    f"credentials maps entries of hosts to their headers, like {{{names[0]!r}: {{'X-Key': key}}}}."
                )
            if not callable(given):
                checked_headers(given)
        self._has_account = account is not None
        if account and not any(map(callable, self._credentials.values())):
            self._send_as_bearer(names[0])
        self.headers = checked_headers(headers or {})
        """For every host."""
        self.secrets = list(secrets_among(self.headers))
        """The credentials among those."""
        if self.secrets and len(set(self._origins.values())) > 1:
            name = next(name for name, value in self.headers.items() if any(secrets_among({name: value})))
            raise ConfigError(
                f"The header {name} holds a credential, and headers= go to every host. "
                f"Give it to one, like credentials={{{names[0]!r}: {{{name!r}: ...}}}}."
            )

    def _send_as_bearer(self, host: str) -> None:
        if self.are_several:
            raise ConfigError(
                "With several hosts, say which gets the user's credential, like "
                f"credentials={{{host!r}: lambda ctx: {{'Authorization': f'Bearer {{ctx.credential}}'}}}}."
            )
        fixed: Any = self._credentials.get(host, {})

        async def bearer(ctx: Context) -> _Headers:
            return {**fixed, "Authorization": f"Bearer {for_a_header(ctx.credential)}"}

        self._credentials[host] = bearer

    def admit(self, text: str, base: httpx.URL | None = None, query: str = "") -> httpx.URL:
        """The URL with `query` added, if it may be asked for. `base` is the one that redirected to it."""
        try:
            url = base.join(text) if base else httpx.URL(text.strip())
            if query:
                url = url.copy_with(query=b"&".join(filter(None, (url.query, query.encode()))))
            # Each raises for a name that no host can have. Later, that would pass for a failure of the tool.
            _ = url.host, url.raw_host.decode().encode("idna")
        except (httpx.InvalidURL, ValueError):
            raise ToolError("The URL is not valid.", code="invalid_url") from None
        if url.userinfo or not any(origin.covers(url) for origin in self._origins.values()):
            what = "The URL redirects to a host that is not allowed" if base else "The URL is not allowed"
            raise ToolError(f"{what}. This tool reaches only {self.shown}.", code="host_not_allowed")
        return url

    def gets_users_credential(self, url: httpx.URL) -> bool:
        return self._has_account and callable(self._entry(url))

    def _entry(self, url: httpx.URL) -> Any:
        """The credentials of the narrowest entry that has any for this URL."""
        covering = [name for name in self._credentials if self._origins[name].covers(url)]
        return self._credentials[max(covering, key=lambda name: len(self._origins[name].host))] if covering else {}

    async def credentials(self, ctx: Context, url: httpx.URL) -> dict[str, str]:
        """The headers for this URL. A plain function runs on a thread, since it may have to ask a vault."""
        headers = self._entry(url)
        try:
            if callable(headers):
                headers = (
                    headers(ctx) if inspect.iscoroutinefunction(headers) else await asyncio.to_thread(headers, ctx)
                )
            return checked_headers(await headers if inspect.isawaitable(headers) else headers)
        except ConfigError as error:
            raise ToolError(f"The tool's credentials are wrong. {error}") from None
        except (ToolError, RetryLater, CredentialRefused):
            raise
        except Exception as error:  # say, for a tenant that has none: nothing was sent, and others are not concerned
            _log.warning("The credentials function of %s failed.", ctx.tool, exc_info=True)
            raise RetryLater(f"The tool could not get its credentials: {type(error).__name__}.", alone=True) from None


def for_a_header(credential: str) -> str:
    if not credential.isascii():
        raise CredentialRefused("The credential is not ASCII text, so no header can hold it.")
    return credential


def checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """The headers, stripped. httpx would refuse a wrong one only when it sends it, and would quote the value."""
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise ConfigError("A header's name may have letters, digits and dashes, but no space or colon.")
        if not (isinstance(value, str) and value.isascii() and value.strip().isprintable()):
            raise ConfigError(f"The header {name} must be one line of ASCII text. Is its variable set?")
    return {name: value.strip() for name, value in headers.items()}
