"""OAuth's authorization code flow with PKCE. The MCP SDK's client makes the requests, for any provider."""

import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from urllib.parse import parse_qs, urlsplit

import httpx2
from mcp.client import oauth

from ..tools.account import Account
from ..tools.signals import RetryLater, ToolError
from .grants import Grant, Revoked

_STEPS = oauth.OAuthSteps()
_NO_RESOURCE = {"resource": None}  # MCP asks for this parameter, and some other providers refuse it


class Provider:
    """Its methods raise `RetryLater` if the provider is down, and `ToolError` if it refuses the app."""

    def __init__(self, account: Account) -> None:
        self._account = account
        self._tls = _tls()

    async def begin(self, scopes: Sequence[str]) -> tuple[str, str, str]:
        """A link's URL, its `state`, and the secrets that `finish` needs. `scopes` add to the account's own."""
        with self._explained():
            context = self._context(self._account.issuer)
            discovery = self._configured() or await _STEPS.discover(context)
            context = replace(self._context(discovery.authorization_server.issuer), additional_scopes=scopes)
            wanted = await _STEPS.select_scopes(context, discovery)
            client = await _STEPS.get_client(context, discovery, wanted)
            pending = await _STEPS.start_authorization(context, discovery, client, wanted)
        return pending.url, pending.state, pending.model_dump_json()

    async def finish(self, secrets: str, redirected_url: str) -> Grant | None:
        """None if the user has declined."""
        pending = oauth.PendingAuthorization.model_validate_json(secrets)
        # The ledger says how long a link lasts, which is as long as its calls wait.
        pending = self._with_stated_issuer(pending, redirected_url).model_copy(update={"expires_at": float("inf")})
        with self._explained():
            try:
                context = self._context(pending.client.issuer)
                return self._grant(await _STEPS.finish_authorization(context, pending, redirected_url))
            except oauth.AuthorizationFailedError as error:
                if error.reason == "access_denied":
                    return None
                raise

    async def refresh(self, grant: Grant) -> Grant:
        """Raises `Revoked` if the user must connect again."""
        tokens = oauth.Tokens.model_validate_json(str(grant.refresh))
        with self._explained():
            try:
                return self._grant(await _STEPS.refresh(self._context(tokens.authorization_server.issuer), tokens))
            except oauth.AuthorizationRequiredError as error:
                raise Revoked(is_certain=error.error_code == "invalid_grant") from None

    def _configured(self) -> oauth.Discovery | None:
        """What the account says of its provider, unless an MCP server is to be asked."""
        account = self._account
        if not (account.authorize_url and account.token_url):
            return None
        server = oauth.AuthorizationServerMetadata(
            issuer=account.issuer or _origin(account.authorize_url),
            authorization_endpoint=account.authorize_url,
            token_endpoint=account.token_url,
            code_challenge_methods_supported=("S256",),
        )
        return oauth.Discovery(authorization_server=server, resource=account.token_url)

    def _with_stated_issuer(self, pending: oauth.PendingAuthorization, url: str) -> oauth.PendingAuthorization:
        """An issuer often has a path, which the account need not spell out. Another host's answer is still refused."""
        server, stated = pending.discovery.authorization_server, parse_qs(urlsplit(url).query).get("iss", [""])[0]
        if self._account.issuer or not self._account.authorize_url or not stated.startswith(f"{server.issuer}/"):
            return pending
        named = {"issuer": stated}
        discovery = pending.discovery.model_copy(update={"authorization_server": server.model_copy(update=named)})
        return pending.model_copy(update={"discovery": discovery, "client": pending.client.model_copy(update=named)})

    def _context(self, issuer: str | None) -> oauth.StepContext:
        account, client = self._account, None
        is_discovered, client_id = not account.token_url, account.client_id
        # MCP lets the URL of a document about the app stand for its id.
        document = client_id if is_discovered and str(client_id).startswith("https://") else None
        if client_id and issuer and not document:
            client = oauth.RegisteredClient(issuer=issuer, client_id=client_id, client_secret=account.client_secret)
        settings = oauth.ServerSettings(
            client=client,
            issuer=account.issuer,
            scopes=account.scopes or (None if is_discovered else ()),
            redirect_uri=account.redirect_url,
            allow_fixed_redirect_uri=True,
            authorization_params={} if is_discovered else _NO_RESOURCE,
            token_params={} if is_discovered else _NO_RESOURCE,
        )
        return oauth.StepContext(
            server_url=str(account.provider),
            settings=settings,
            client_name=urlsplit(str(account.redirect_url)).hostname,
            client_metadata_url=document,
            http_client_factory=lambda: httpx2.AsyncClient(verify=self._tls),
        )

    def _grant(self, tokens: oauth.Tokens) -> Grant:
        return Grant(
            token=tokens.access_token,
            provider=self._account.provider,
            scopes=list(tokens.requested_scopes),
            granted=list(tokens.scopes),
            issued_at=tokens.issued_at,
            expires_at=tokens.expires_at,
            refresh=tokens.model_dump_json(exclude={"extra"}) if tokens.refresh_token else None,
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except oauth.OAuthUnavailableError as error:
            said = f"The provider of the account {self._account.name} is unavailable. {_cause(error)}."
            raise RetryLater(said, after=error.retry_after, alone=True) from None
        except oauth.OAuthError as error:
            raise ToolError(
                f"OAuth failed for the account {self._account.name}. {_cause(error)}.", code="oauth_error"
            ) from None


def _cause(error: oauth.OAuthError) -> str:
    """Without the SDK's advice, which is about settings that an `Account` does not have."""
    return str(error).partition(". ")[0]


@cache
def _tls() -> ssl.SSLContext:
    """Shared, since loading the certificates takes longer than a request."""
    return httpx2.create_ssl_context()


def _origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}"
