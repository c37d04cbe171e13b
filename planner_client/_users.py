"""What an app does for the user who is logged in: connect their accounts, and pass on their decisions."""

from ._connection import Connection
from .core.calls import check_label
from .core.codec import clean
from .core.errors import ConfigError, Refused, did_you_mean
from .core.sealing import UserAccount
from .ledger import accounts
from .submitting.completing import decide_as_user


class ForUsers:
    """The part of a client that acts for the app's user.

    The app vouches for `user` and `tenant`. Take them from its session, never from a model or a URL.
    """

    planner: str
    _connection: Connection

    async def connect(self, redirected_url: str, *, user: str, tenant: str | None = None, timeout: float = 60) -> str:
        """Finishes connecting an account, given the URL that the provider sent the user back to. Returns its name.

        The calls that waited for it go on. Raises `Refused` if the link was made for somebody else, or if the user or
        the provider said no. The same URL may be given again, as when the page is reloaded.
        """
        _check(user, tenant)
        action_id = await accounts.connect(self._connection.store, redirected_url, self.planner, tenant, user)
        result = await self._connection.handle(action_id).result(timeout)
        if result.error:
            raise Refused(f"The account was not connected. {result.error.message}")
        if not result.output.get("connected"):
            raise Refused("The user declined to connect the account.")
        return str(result.output["account"])

    async def set_credential(self, account: str, credential: str, *, user: str, tenant: str | None = None) -> None:
        """Stores the user's API key for an account, encrypted so that only workers can read it. Waiting calls go on."""
        await accounts.set_credential(self._connection.store, await self._account(account, user, tenant), credential)

    async def disconnect(self, account: str, *, user: str, tenant: str | None = None) -> bool:
        """Deletes the user's credential for an account. False if there was none."""
        return await accounts.disconnect(self._connection.store, await self._account(account, user, tenant))

    async def approve(
        self, action_id: str, *, user: str, tenant: str | None = None, request: int = 1, reason: str | None = None
    ) -> None:
        """Confirms a call whose tool has `approvers="user"`. `request` is the number of the request that was shown.

        Raises `NotFound` unless the call is this user's, and `Refused` if that request is not theirs to decide or open.
        """
        _check(user, tenant)
        store, files = self._connection.store, self._connection.submitter.files
        await decide_as_user(store, files, action_id, "approve", request, tenant, user, reason)

    async def deny(
        self, action_id: str, *, user: str, tenant: str | None = None, request: int = 1, reason: str | None = None
    ) -> None:
        """Refuses such a call, as `approve` confirms one. The reason goes to the model."""
        _check(user, tenant)
        store, files = self._connection.store, self._connection.submitter.files
        await decide_as_user(store, files, action_id, "deny", request, tenant, user, reason)

    async def _account(self, name: str, user: str, tenant: str | None) -> UserAccount:
        """A planner has a say only in the accounts of the tools that it may call."""
        _check(user, tenant)
        known = {spec.account for spec in await self._connection.offered(self.planner, None) if spec.account}
        if not (isinstance(name, str) and name in known):
            # The name is not quoted, since it may be the credential, given in the wrong place.
            hint = did_you_mean(clean(str(name), 200), known) or f" They have: {', '.join(sorted(known)) or 'none'}."
            raise ConfigError(f"None of the tools that {self.planner} may call has an account of this name.{hint}")
        return UserAccount(tenant, user, name)


def _check(user: str, tenant: str | None) -> None:
    check_label("user", user)
    if tenant is not None:
        check_label("tenant", tenant)
