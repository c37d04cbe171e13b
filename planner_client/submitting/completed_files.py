"""Stores the files of an output that finishes a deferred call from outside."""

import hmac
from typing import Any

from ..core import codec
from ..core.errors import ConfigError
from ..core.files import File, gathered
from ..files.file_store import MOST_STOWED, STOW_FROM, Owner, may_refer
from ..ledger import operations
from .submitter import Submitter


async def with_stored_files(submitter: Submitter, token: str, output: Any) -> Any:
    """The output as the ledger takes it. Only the call's own token says whose its files are."""
    if not (isinstance(token, str) and token.isascii() and operations.is_own_token(token)):
        return output
    new: dict[str, File] = {}
    gathering = gathered.set(new)
    try:
        text = codec.encode(output, most=MOST_STOWED)
        value, files = codec.loads(text), submitter.files
        if len(text) < STOW_FROM and not may_refer(text):
            return value
        action_id, salt = token.partition("-")[2].partition(".")[0], (await submitter.catalog(fresh=True)).salt
        is_signed = hmac.compare_digest(token, operations.completion_token(action_id, salt))
        if not (view := is_signed and (await operations.watch(submitter.store, [action_id]))[0]):
            return None  # the ledger says that there is no such call
        holder, owner = {"action": action_id}, Owner(view["action"]["planner"], view["action"].get("tenant"))
        value, _ = await files.keep_all(value, new, holder, owner)
        if len(text) >= STOW_FROM and await files.url():
            return await files.stowed(codec.dumps(value), "output", holder, owner)
        return value
    except codec.NotJSON as error:
        raise ConfigError(f"The output {error}.") from None
    finally:
        gathered.reset(gathering)
