"""Getting an attempt its user's credential: decrypting it, refreshing it, or asking the user to connect."""

import asyncio
import contextvars
import os
from collections.abc import Callable, Coroutine, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from planner_client.core import codec
from planner_client.core.files import File
from planner_client.core.masking import Secrets, with_base64
from planner_client.core.sealing import UserAccount, key_id

from ..ledger.credentials import CredentialLedger, StoredCredential
from ..ledger.keyring import Keyring, Unreadable
from ..ledger.record import Record
from ..toolkit._secrets import GivenSecrets
from ..tools.account import Account
from ..tools.signals import RetryLater, ToolError
from .grants import Grant, Revoked
from .outcomes import NotYet, Outcome

if TYPE_CHECKING:
    from .oauth import Provider

T = TypeVar("T")

_LOCK_PAUSES = (0.02, 0.04, 0.08, 0.16, 0.3, 0.4, 0.5, 0.5)  # after these, the call waits in Redis and holds no slot
_AGAIN_MS = 500


@dataclass(frozen=True, repr=False)
class Credential:
    """A stored credential, opened."""

    grant: Grant
    version: int

    @property
    def forms(self) -> list[str]:
        return with_base64(self.grant.token)

    def hidden_in(self, json: str) -> str:
        """The JSON without this credential.

        Other secrets are masked only in what is shown, and this also where it is stored.
        """
        return Secrets(self.forms).mask_json(json)

    def is_in(self, files: Iterable[File]) -> bool:
        """Whether any of the files holds this credential. A file cannot be masked."""
        return any(map(GivenSecrets(self.forms).are_in, files))

    def complete(self, report: dict[str, Any]) -> None:
        """Names its version in a report that it was refused, and takes it out of the changes to the run's memory."""
        if report["kind"] == "unauthorized":
            report["credential"] = {**report["credential"], "version": self.version}
        if "memory" in report:
            report["memory"] = Secrets(self.forms).mask_value(report["memory"])


class Accounts:
    """What the attempts of one engine share."""

    def __init__(self, ledger: CredentialLedger, keyring: Keyring, accounts: Sequence[Account]) -> None:
        self._ledger, self._keyring = ledger, keyring
        self._providers: dict[str, Provider] = {}
        for account in (account for account in accounts if account.uses_oauth):
            from . import oauth  # it takes a second to load, which API keys need not pay

            self._providers[account.name] = oauth.Provider(account)
        self._under_way: dict[object, asyncio.Task[Any]] = {}

    async def close(self) -> None:
        """Lets refreshes end. One that is cut short may lose its user's grant."""
        if self._under_way:
            await asyncio.wait(self._under_way.values())

    def at_hand(self, account: Account, action: Record, record: StoredCredential | None) -> Credential | None:
        """The credential that came with the claim, if it can be used as it is."""
        grant = self._open(account, _owner(account, action), record)
        if record and grant and not (grant.is_due or _refusals_of(action, record) or _lacks_scopes(action, grant)):
            return Credential(grant, record["version"])
        return None

    async def obtain(self, account: Account, action: Record) -> Credential:
        """Raises `NotYet` if the call must wait, for its user or for another worker."""
        whose = _owner(account, action)
        answer = await self._ledger.read(whose)
        record = answer.get("record")
        if credential := self.at_hand(account, action, record):
            return credential
        if record and self._is_for_newer_workers(record, answer.get("public_key")):
            raise _later()
        grant = self._open(account, whose, record)
        if (
            grant
            and _refusals_of(action, record)
            and (needed := _scopes_needed(action))
            and needed <= set(grant.granted)
        ):
            said = f"The provider of the account {account.name} asks for scopes that the user has already granted."
            raise ToolError(said, code="credential_refused")
        if record and grant and grant.refresh and _refusals_of(action, record) < 2 and not _lacks_scopes(action, grant):
            version = record["version"]
            try:
                record = await self._once((whose, version), partial(self._refresh, whose, version, grant))
            except RetryLater:
                if grant.has_expired or _refusals_of(action, record):
                    raise
                return Credential(grant, version)  # it may last until the provider is back
            except Revoked:
                pass
            else:
                if record and (fresh := self._open(account, whose, record)):
                    return Credential(fresh, record["version"])
                raise _later(0)
        raise await self._asking(account, action, record, grant)

    async def finish_connecting(self, account: Account, action: Record, sealed_url: str) -> dict[str, Any]:
        """Trades the code in the URL that the provider redirected to for tokens, and stores those."""
        whose, link = _owner(account, action), action["connects"]
        answer = await self._ledger.open_link(whose, link)
        if "sealed" in answer:
            try:
                (secrets, _), (url, _) = (
                    self._keyring.open(answer["sealed"], link),
                    self._keyring.open(sealed_url, link),
                )
            except Unreadable:
                raise RetryLater("This worker lacks the secret key that the link was made with.", alone=True) from None
            grant = await self._providers[account.name].finish(secrets, url)
            answer = await self._ledger.redeem_link(whose, link, self._sealed(whose, grant) if grant else None)
            if grant is None:
                return {"account": account.name, "connected": False}
        if "record" not in answer or answer["record"].get("link") != link:
            raise ToolError("The link has been used or withdrawn.", code="link_void")
        return {"account": account.name, "connected": True}

    def _open(self, account: Account, whose: UserAccount, record: StoredCredential | None) -> Grant | None:
        """The stored grant. None if it is unreadable, is for another provider, or lacks one of the account's scopes."""
        try:
            text, is_by_worker = self._keyring.open(record["sealed"] if record else "", str(whose))
        except Unreadable:
            return None
        if not is_by_worker:
            return Grant(text)
        grant = Grant.read(text)
        return grant if grant.provider == account.provider and set(account.scopes) <= set(grant.scopes) else None

    def _sealed(self, whose: UserAccount, grant: Grant) -> str:
        return self._keyring.seal(grant.as_text(), str(whose))

    def _is_for_newer_workers(self, record: StoredCredential, public_key: str | None) -> bool:
        """Whether the credential is sealed with a secret key that a deploy is bringing, and this worker lacks."""
        sealed_by = record["sealed"].partition(".")[0]
        return sealed_by not in self._keyring.ids and sealed_by == key_id(public_key or "")

    async def _refresh(self, whose: UserAccount, version: int, grant: Grant) -> StoredCredential | None:
        """The record that follows this version, whichever worker brings it about. None if that has deleted it."""
        token = os.urandom(8).hex()
        for pause in _LOCK_PAUSES:
            answer = await self._ledger.lock(whose, version, token)
            if "locked" in answer:
                break
            if "record" not in answer or answer["record"]["version"] != version:
                return answer.get("record")
            await asyncio.sleep(pause)
        else:
            raise _later()
        try:
            sealed = self._sealed(whose, await self._providers[whose.account].refresh(grant))
        except Exception as error:
            is_gone = isinstance(error, Revoked) and error.is_certain
            await self._ledger.unlock(whose, version, token, None, revoked=is_gone)
            raise
        return await self._ledger.unlock(whose, version, token, sealed, revoked=False)

    async def _asking(
        self, account: Account, action: Record, record: StoredCredential | None, grant: Grant | None
    ) -> NotYet:
        whose, link = _owner(account, action), None
        if account.uses_oauth:
            needed = _scopes_needed(action)
            scopes = sorted({*needed, *(grant.scopes if grant and needed else ())})
            wants = codec.digest(repr(account), scopes)
            link = await self._once((whose, wants), partial(self._link, whose, wants, scopes))
        lack = codec.present(account=account.name, connected=record and record["connected"], link=link)
        return NotYet(Outcome("unconnected", more={"credential": lack}))

    async def _link(self, whose: UserAccount, wants: str, scopes: list[str]) -> str:
        if link := await self._ledger.shared_link(whose, wants):
            return link
        url, state, secrets = await self._providers[whose.account].begin(scopes)
        link = codec.digest_text(state)
        return await self._ledger.add_link(whose, wants, link, url, self._keyring.seal(secrets, link))

    async def _once(self, name: object, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Attempts that need the same work share it. It belongs to none of them, so it goes on if they are stopped."""

        def forget(task: asyncio.Task[T]) -> None:
            del self._under_way[name]
            if not task.cancelled():
                task.exception()  # which may have nobody left to hear of it

        if name not in self._under_way:
            self._under_way[name] = asyncio.create_task(work(), context=contextvars.Context())
            self._under_way[name].add_done_callback(forget)
        result: T = await asyncio.shield(self._under_way[name])
        return result


def _owner(account: Account, action: Record) -> UserAccount:
    if "user" not in action:  # it was accepted before a deploy gave its tool the account
        raise ToolError(f"The tool acts in a user's {account.name} account, and this call has no user.", code="no_user")
    return UserAccount(action.get("tenant"), action["user"], account.name)


def _refusals_of(action: Record, record: StoredCredential | None) -> int:
    """How often in a row the provider has refused the call's credential, if the last time was this very one."""
    refusals = action.get("refusals")
    return refusals["count"] if refusals and record and refusals["version"] == record["version"] else 0


def _scopes_needed(action: Record) -> set[str]:
    """Those that the provider asked for when it last refused the call."""
    return set(action["refusals"].get("scopes", "").split()) if "refusals" in action else set()


def _lacks_scopes(action: Record, grant: Grant) -> bool:
    return bool(grant.provider) and not _scopes_needed(action) <= set(grant.scopes)


def _later(ms: int = _AGAIN_MS) -> NotYet:
    return NotYet(Outcome("unstarted", more={"delay": ms}))
