"""The ledger's operations on users' credentials, for workers and for erasing. credentials.lua has the layout."""

import logging
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

from planner_client.core import codec
from planner_client.core.errors import ConfigError
from planner_client.core.sealing import UserAccount
from planner_client.redis.store import Store

from ..settings import LOST_KEY

if TYPE_CHECKING:
    from .keyring import Keyring

_log = logging.getLogger(__name__)

_AT_ONCE = 100


class StoredCredential(TypedDict):
    account: str
    version: int
    """It grows with each change."""
    connected: int
    """The version that the user last gave or granted. A refresh leaves it."""
    sealed: str
    link: NotRequired[str]
    """The link that the user followed."""


class CredentialReply(TypedDict, total=False):
    record: StoredCredential
    """As the operation left it."""
    public_key: str
    """That of the worker that started last."""
    locked: bool
    link: str
    sealed: str


class CredentialLedger:
    """One worker's way to credentials. credential.lua says what each step does."""

    def __init__(self, store: Store, worker: str, lease_ms: int) -> None:
        self._store, self._identity = store, {"worker": worker, "lease_ms": lease_ms}

    async def read(self, whose: UserAccount) -> CredentialReply:
        return await self._step("read", whose)

    async def lock(self, whose: UserAccount, version: int, token: str) -> CredentialReply:
        return await self._step("lock", whose, version=version, token=token, **self._identity)

    async def unlock(
        self, whose: UserAccount, version: int, token: str, sealed: str | None, *, revoked: bool
    ) -> StoredCredential | None:
        answer = await self._step("unlock", whose, version=version, token=token, sealed=sealed, revoked=revoked)
        return answer.get("record")

    async def shared_link(self, whose: UserAccount, wants: str) -> str | None:
        return (await self._step("link", whose, wants=wants)).get("link")

    async def add_link(self, whose: UserAccount, wants: str, link_id: str, url: str, sealed: str) -> str:
        """Returns the id of another link, if that has come first."""
        return (await self._step("link", whose, wants=wants, id=link_id, url=url, sealed=sealed))["link"]

    async def open_link(self, whose: UserAccount, link_id: str) -> CredentialReply:
        return await self._step("open", whose, id=link_id)

    async def redeem_link(self, whose: UserAccount, link_id: str, sealed: str | None) -> CredentialReply:
        return await self._step("redeem", whose, id=link_id, sealed=sealed)

    async def _step(self, step: str, whose: UserAccount, **more: Any) -> CredentialReply:
        answer: CredentialReply = await self._store.run("credential", codec.present(step=step, **whose.fields, **more))
        return answer


async def all_credentials(store: Store) -> AsyncIterator[dict[str, StoredCredential]]:
    """Pages of them, by id. One may come twice."""
    async for flat in store.scan("HSCAN", store.key("credentials"), count=_AT_ONCE):
        yield {name.decode(): codec.loads(text) for name, text in zip(flat[::2], flat[1::2], strict=True)}


async def erase_credentials(store: Store, ids: list[str]) -> None:
    for start in range(0, len(ids), _AT_ONCE):
        await store.run("erase_credentials", {"ids": ids[start : start + _AT_ONCE]})


async def check_keys(store: Store, keyring: "Keyring") -> None:
    """Refuses a worker that could not read the stored credentials, since it would ask their users to connect again."""
    counts = (await store.run("secret_keys", {})).get("counts", {})
    unreadable = sum(int(count) for key_id, count in counts.items() if key_id not in keyring.ids)
    if unreadable and not keyring.has_lost_some:
        raise ConfigError(
            f"EXECUTOR_POOL_SECRET_KEY lacks the key of {unreadable:,} stored credentials. List that key too, after a "
            f"comma. If it is gone for good, write {LOST_KEY} in its place, and those users will connect again."
        )


async def publish_key(store: Store, keyring: "Keyring", *, replaces: bool) -> None:
    """Gives planners the public key. If that `replaces` another, it encrypts the credentials of older keys anew."""
    reply = await store.run("secret_keys", {"public_key": keyring.public_key, "replaces": replaces})
    older = (keyring.ids - {keyring.id}) & set(reply.get("counts", ()))
    if not (replaces and older):
        return
    from .keyring import Unreadable

    done = 0
    async for page in all_credentials(store):
        resealed = []
        for name, sealed in ((name, record["sealed"]) for name, record in page.items()):
            if sealed.partition(".")[0] in older:
                with suppress(Unreadable):
                    resealed.append({"id": name, "before": sealed, "sealed": keyring.reseal(sealed, name)})
        await store.run("secret_keys", {"resealed": resealed})
        done += len(resealed)
    _log.info("Encrypted %d credentials anew, with the first secret key.", done)
