"""An attempt's files: those of its arguments are fetched before the tool runs, and those of its output stored after."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import replace

from planner_client.core import codec
from planner_client.core.errors import FilesUnavailable, NotFound, PoolError, PoolFull, RedisUnavailable
from planner_client.core.files import File, ids_in
from planner_client.core.wire import Input
from planner_client.files.file_store import MOST_STOWED, STOW_FROM, FileStore, NoSuchFile, may_refer
from planner_client.redis.store import FOREVER, Store

from ..ledger.record import Record
from ..ledger.stowed import owner_of, unstowed
from ..tools.signature import InvalidArguments
from . import outcomes
from .logs import AttemptLog
from .outcomes import Outcome

_log = logging.getLogger(__name__)

_FETCH_PATIENCE = 2  # seconds; then the call goes back to the queue, where it holds no slot


class WorkerFiles:
    """What the attempts of one engine share."""

    def __init__(self, store: Store) -> None:
        self.incoming, self.outgoing = FileStore(store, _FETCH_PATIENCE), FileStore(store, FOREVER)
        self.has_store = False
        """Whether the pool has a file store, as the latest claim said."""

    @property
    def most_bytes(self) -> int:
        """Of an output."""
        return MOST_STOWED if self.has_store else codec.MAX_BYTES

    async def fetch(
        self, action: Record, given: Input, on_piece: Callable[[], object], *, takes_files: bool
    ) -> dict[str, File]:
        """Raises `FilesUnavailable` and `InvalidArguments`."""
        try:
            given.update(await unstowed(self.incoming, action, given))
            ids = ids_in(given["arguments"]) if takes_files else []
            found = await self.incoming.find_all(ids, owner_of(action)) if ids else {}
            for file_id in set(ids) - found.keys():
                raise NoSuchFile(file_id)
            return {file_id: await self.incoming.fetch(found[file_id], on_piece) for file_id in ids}
        except NotFound as error:
            raise InvalidArguments(str(error)) from None

    def must_store(self, outcome: Outcome) -> bool:
        text = outcome.output or ""
        return may_refer(text) or (self.has_store and len(text) >= STOW_FROM // 4)

    async def store(self, action: Record, outcome: Outcome, log: AttemptLog) -> Outcome:
        """The tool has done its work, so this waits for as long as the store is down."""
        while True:
            try:
                return await self._store(action, outcome, log)
            except (FilesUnavailable, RedisUnavailable, PoolFull) as error:
                _log.warning("The files of %s are not stored yet: %s", action["id"], error)
                await asyncio.sleep(1)
            except codec.NotJSON as error:
                return outcomes.without_files(outcome, error, log.mask)
            except (PoolError, OSError) as error:
                fault = codec.NotJSON(f"has a file that cannot be stored: {str(error).rstrip('.')}")
                return outcomes.without_files(outcome, fault, log.mask)

    async def _store(self, action: Record, outcome: Outcome, log: AttemptLog) -> Outcome:
        holder = {
            "action": action.get("reconciles") or action.get("callback_of", action["id"])
        }  # whose output it becomes
        owner, text = owner_of(action), str(outcome.output)
        more = dict(outcome.more or {})
        if may_refer(text):
            text = codec.dumps((await self.outgoing.keep_all(codec.loads(text), outcome.files or {}, holder, owner))[0])
        if self.has_store and len(text.encode()) >= STOW_FROM:
            if log.secrets and (shown := log.secrets.mask_json(text)) != text:
                more["shown_output"] = codec.dumps(await self.outgoing.stowed(shown, "output", holder, owner))
            text = codec.dumps(await self.outgoing.stowed(text, "output", holder, owner))
        return replace(outcome, output=text, more=more, files=None)
