"""Hands a provider's request to the `webhook` function of a deferred call's tool."""

from base64 import b64encode
from collections.abc import Mapping

from ..core import codec
from ..core.errors import ConfigError, PoolFull, Refused
from ..core.wire import Callback
from ..redis.store import Store
from .operations import ask_by_token

MAX_CALLBACK_BYTES = 1 << 20


async def is_judged(store: Store, token: str) -> bool:
    """Whether the tool of this token's call has a `webhook` function."""
    return bool(await ask_by_token(store, "callback", token, None, None) == "judged")


def callback_of(body: bytes, headers: Mapping[str, str], query: str) -> Callback:
    if not isinstance(body, bytes):
        raise ConfigError("Give the request's body as bytes, exactly as it came, or no signature would fit it.")
    pairs = [(codec.valid_text(name), codec.valid_text(value)) for name, value in headers.items()]
    if len(body) + len(query) + sum(len(name) + len(value) for name, value in pairs) > MAX_CALLBACK_BYTES:
        raise ConfigError(f"A webhook's request takes at most {MAX_CALLBACK_BYTES:,} bytes, with its headers.")
    return Callback(headers=pairs, body=b64encode(body).decode(), query=codec.valid_text(query))


async def hand_over(store: Store, token: str, callback: Callback, tool: str | None, tenant: str | None) -> str | None:
    """The id of the action that judges the callback. None if the call has been completed or has ended."""
    text = codec.dumps(callback)
    given = {"text": text, "digest": codec.digest_text(text)}
    answer = await ask_by_token(store, "callback", token, tool, tenant, callback=given)
    if answer == "plain":
        raise Refused("This call's tool has no webhook function. Give it webhook=, or complete the call yourself.")
    if answer == "full":
        raise PoolFull("This call has had too many callbacks, or the pool is full. Send it again later.")
    return None if answer == "late" else str(answer["id"])
