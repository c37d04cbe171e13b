"""Which tools a planner may call. The ledger is asked about each tool only when the planner's rights have changed."""

import asyncio
from functools import partial

from ..core.batcher import MOST_ITEMS, Batcher
from ..core.codec import present
from ..core.wire import RunSpec
from ..judging.catalog import ToolSpec
from ..judging.signatures import with_signatures
from ..ledger import operations
from ..redis.store import Store
from .submitter import Submitter

_MOST_KEPT = 1024


class Offers:
    def __init__(self, store: Store, submitter: Submitter) -> None:
        self._store, self._submitter = store, submitter
        self._batcher = Batcher(partial(operations.offers, store))
        self._by_rights: dict[str, list[ToolSpec]] = {}
        self._listing = asyncio.Lock()

    async def close(self) -> None:
        await self._batcher.close()

    async def tools(self, planner: str, runs: list[RunSpec] | None) -> list[ToolSpec]:
        """The tools that the planner may call, within those runs."""
        while True:
            offer = operations.checked(await self._batcher.add(present(planner=planner, runs=runs)))
            if (tools := await self._under(offer["rights"], offer["catalog"], planner, runs)) is not None:
                return list(tools)

    async def _under(
        self, rights: str, version: str, planner: str, runs: list[RunSpec] | None
    ) -> list[ToolSpec] | None:
        """None if the rights have changed meanwhile."""
        if rights in self._by_rights:
            return self._by_rights[rights]
        async with self._listing:
            if rights in self._by_rights:
                return self._by_rights[rights]
            if (catalog := await self._submitter.catalog()).version != version:
                catalog = await self._submitter.catalog(fresh=True)
            names, tools = list(catalog.tools), list[ToolSpec]()
            for first in range(0, len(names), MOST_ITEMS):
                page = names[first : first + MOST_ITEMS]
                if (offer := await operations.offer(self._store, planner, page, runs))["rights"] != rights:
                    return None
                tools += [catalog.tools[name] for name in page if name in offer["tools"]]
            tools = with_signatures(tools)
            if catalog.version == version:
                if len(self._by_rights) == _MOST_KEPT:
                    del self._by_rights[next(iter(self._by_rights))]
                self._by_rights[rights] = tools
            return tools
