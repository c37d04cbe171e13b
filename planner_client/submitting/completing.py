"""A word on a call from outside, a completion or a person's decision, which may repeat the call's secrets.

The ledger takes no such word on a call with secrets until it has been masked, and answers with what that takes.
"""

import os
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any, Literal, NotRequired, TypedDict

from ..core import codec
from ..core.errors import ConfigError, NotFound
from ..core.files import is_stowed
from ..core.masking import Secrets
from ..core.wire import Input
from ..files.file_store import FileStore, Owner
from ..ledger.decisions import check_request, decide
from ..ledger.operations import ask_by_token
from ..redis.store import Store

Word = dict[str, Any]
"""It may have an `output` as JSON, an `error` and a `reason`."""


class _ToMask(TypedDict):
    id: str
    planner: str
    tenant: NotRequired[str]
    input: Input
    shown_input: Input


async def complete(
    store: Store, files: FileStore, token: str, output: Any, error: str | None, tool: str | None, tenant: str | None
) -> Literal["counted", "kept", "late"]:
    if error is not None and output is not None:
        raise ConfigError("Give an output or an error, not both.")
    word: Word = {"token": os.urandom(8).hex()}
    if error is not None:
        word["error"] = {"code": "tool_error", "message": str(error)}
    else:
        try:
            word["output"] = codec.encode(output)
        except codec.NotJSON as fault:
            raise ConfigError(f"The output {fault}.") from None

    async def send(word: Word) -> Any:
        if "error" in word:  # cut only now, or half a secret could remain
            word = word | {"error": word["error"] | {"message": codec.clean(word["error"]["message"], 4000)}}
        return await ask_by_token(store, "complete", token, tool, tenant, completion=word)

    return await send_masked(files, word, send)  # type: ignore[no-any-return]


async def decide_as_user(
    store: Store,
    files: FileStore,
    action_id: str,
    verdict: Literal["approve", "deny"],
    request: int,
    tenant: str | None,
    user: str,
    reason: str | None,
    planner: str | None = None,
) -> None:
    """With `planner`, the call must be that planner's, or be within one of its runs."""
    check_request(request)
    asker = codec.present(user=user, tenant=tenant, planner=planner)
    details = codec.present(number=request, by=user, reason=codec.clean(reason, 2000) if reason else None, asker=asker)
    send = partial(decide, store, codec.clean(action_id, 200), verdict) if isinstance(action_id, str) else None
    if not send or await send_masked(files, details, send) is None:
        whose = f"of the tenant {tenant}" if tenant else "who has no tenant"
        raise NotFound(f"The user {user}, {whose}, has no call with this id, or it is no longer kept.")


async def send_masked(files: FileStore, word: Word, send: Callable[[Word], Awaitable[Any]]) -> Any:
    """Sends the word, and again with its masked form if the ledger asks for that. Returns the ledger's answer."""
    answer = await send(word)
    while isinstance(answer, dict) and "to_mask" in answer:  # a job id may lead to another call by then
        answer = await send(await _masked(files, word, answer["to_mask"]))
    return answer


async def _masked(files: FileStore, word: Word, call: _ToMask) -> Word:
    owner, masked = Owner(call["planner"], call.get("tenant")), word | {"masked_for": call["id"]}
    read = partial(files.unstowed, owner=owner)
    real, shown = call["input"], call["shown_input"]
    for name, value in real["arguments"].items():
        if value != shown["arguments"].get(name, value):
            real["arguments"][name], shown["arguments"][name] = await read(value), await read(shown["arguments"][name])
    secrets = Secrets(list(_hidden(real, shown)))
    if "error" in word:
        masked["error"] = word["error"] | {"message": secrets.mask(word["error"]["message"])}
    if "reason" in word:
        masked["reason"] = secrets.mask(word["reason"])
    if "output" in word:
        is_large = is_stowed(output := codec.loads(word["output"]))
        text = codec.dumps(await read(output)) if is_large else word["output"]
        if (hidden := secrets.mask_json(text)) != text:
            holder = {"action": call["id"]}
            masked["shown_output"] = (
                codec.dumps(await files.stowed(hidden, "output", holder, owner)) if is_large else hidden
            )
    return masked


def _hidden(real: Any, shown: Any) -> Iterator[str]:
    """The values that the shown form lacks. No schema is asked, since a deploy may have changed or removed it."""
    if real is None or real == shown:
        return
    if isinstance(real, str) or shown == codec.MASK:
        yield real if isinstance(real, str) else codec.dumps(real)
    if isinstance(real, dict):
        for name, value in real.items():
            yield from _hidden(value, shown.get(name) if isinstance(shown, dict) else None)
    elif isinstance(real, list):
        for at, value in enumerate(real):
            yield from _hidden(value, shown[at] if isinstance(shown, list) and at < len(shown) else None)
