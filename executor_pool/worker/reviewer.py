"""Judges the calls that a claim has brought for that: fetches what they refer to, and runs their validators."""

import asyncio
import logging
import math
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from planner_client.core.errors import FilesUnavailable, NotFound, PoolError, RedisUnavailable
from planner_client.core.files import fetched, ids_in
from planner_client.judging.catalog import Catalog

from ..ledger.record import tool_of, unpack
from ..ledger.review import Review, crashed, invalid, review, secrets_of, trying
from ..ledger.stowed import judged, unstowed
from ..ledger.tool_values import Rival
from ..ledger.work import Claimed, Report, WorkLedger
from ..tools.signature import InvalidArguments
from ..tools.tool import Tool
from . import outcomes
from .attempt_files import WorkerFiles

_log = logging.getLogger(__name__)


class Reviewer:
    def __init__(
        self, ledger: WorkLedger, tools: dict[str, Tool], files: WorkerFiles, send: Callable[[Report], Awaitable[None]]
    ) -> None:
        """`send` returns once the ledger has the report."""
        self._send, self._one_at_a_time = send, asyncio.Lock()
        self._ledger, self._tools, self._files = ledger, tools, files

    async def reports(self, items: list[Claimed]) -> AsyncIterator[Report]:
        """In the order of the calls. One that cannot be judged now comes up again when its hold runs out."""
        try:
            catalog = await self._ledger.catalog()
        except PoolError as error:
            _log.error("Could not read the catalog, to judge %d calls: %s", len(items), error)
            return
        for item in items:
            action = item["action"]
            if "overdue" not in action.get("reviews", ()):
                if verdict := await self._verdict(item, catalog):
                    yield {"id": action["id"], "review": verdict}
                continue
            async with self._one_at_a_time:  # so the ledger can tell which call's validator kills its worker
                await self._tell(action["id"], trying(action, True))
                await self._tell(action["id"], await self._verdict(item, catalog) or trying(action, False))

    async def _tell(self, action_id: str, verdict: Review) -> None:
        await asyncio.shield(self._send({"id": action_id, "review": verdict}))

    async def _verdict(self, item: Claimed, catalog: Catalog) -> Review | None:
        """None if the call cannot be judged now."""
        action, tool = item["action"], self._tools[tool_of(item["action"])]
        try:
            return await self._judge(item, tool, catalog)
        except (FilesUnavailable, RedisUnavailable) as error:
            _log.error("Could not judge %s (%s) yet: %s", tool.name, action["id"], error)
            return None
        except (InvalidArguments, NotFound) as error:
            return invalid(action, tool, str(error))
        except (Exception, SystemExit) as error:  # the tool's validators are its author's code
            detail = secrets_of(tool, item["input"]).mask("".join(traceback.format_exception(error)))
            _log.warning("Checking the arguments of %s (%s) failed:\n%s", tool.name, action["id"], detail)
            pause = outcomes.backoff(tool, action.get("reviews", {}).get("faults", 0) + 1)
            return crashed(action, error, math.ceil(1000 * pause))

    async def _judge(self, item: Claimed, tool: Tool, catalog: Catalog) -> Review:
        action, given, store = item["action"], item["input"], self._files.incoming
        rival = None
        if other := item.get("rival"):
            held = await unstowed(store, unpack(other["id"], other["action"]), other["input"])
            rival = Rival(other["id"], held)
        if tool.takes_files and (tool.spec.by_worker or "unjudged" in action) and ids_in(given["arguments"]):
            fetched.set(await self._files.fetch(action, given.copy(), lambda: None, takes_files=True))
        shown, others = item.get("shown_input"), item.get("others")
        judge = partial(review, action, shown=shown, tool=tool, catalog=catalog, others=others, rival=rival)
        return await judged(store, action, given, judge)
