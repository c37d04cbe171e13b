"""The ledger's operations on users' accounts. Secrets are sealed before they leave the planner."""

from urllib.parse import parse_qs, urlsplit

from ..core.codec import digest, digest_text, present
from ..core.errors import ConfigError, Refused
from ..core.sealing import UserAccount, seal
from ..redis.store import Store
from .operations import ask, checked

_LONGEST = 16_384


async def set_credential(store: Store, whose: UserAccount, credential: str) -> None:
    text = credential.strip() if isinstance(credential, str) else ""  # a pasted key often ends in a line break
    if not (0 < len(text) <= _LONGEST and text.isprintable()):
        raise ConfigError(f"A credential is one line of 1 to {_LONGEST:,} printable characters.")
    sealed = seal(text, await _public_key(store), str(whose))
    await store.run("account", {"step": "set", **whose.fields, "sealed": sealed})


async def disconnect(store: Store, whose: UserAccount) -> bool:
    return bool((await ask(store, "account", {"step": "disconnect", **whose.fields}, {"done": False}))["done"])


async def connect(store: Store, redirected_url: str, planner: str, tenant: str | None, user: str) -> str:
    """The id of the action that finishes connecting. The same URL leads to the same action."""
    answer = _answer_in(redirected_url)
    link, action_id = digest_text(answer["state"][0]), digest(tenant, user, sorted(answer.items()))
    sealed = seal(redirected_url, await _public_key(store), link)
    request = present(step="connect", tenant=tenant, user=user, link=link, sealed=sealed, id=action_id, planner=planner)
    checked(await store.run("account", request))
    return action_id


def _answer_in(url: str) -> dict[str, list[str]]:
    """The provider's parameters."""
    try:
        is_plain = isinstance(url, str) and len(url) <= _LONGEST and url.isprintable()
        answer = parse_qs(urlsplit(url).query) if is_plain else {}
    except ValueError:
        answer = {}
    if "state" not in answer:
        raise ConfigError("connect takes the whole URL that the provider redirected to, as text. This has no state=.")
    return answer


async def _public_key(store: Store) -> str:
    if key := (await ask(store, "account", {"step": "key"}, {})).get("key"):
        return str(key)
    raise Refused("No worker with an account has started yet. Start one, and use wait_ready() to wait for it.")
