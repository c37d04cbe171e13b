"""The files of an action's arguments and output."""

from contextlib import suppress

from tornado.iostream import StreamClosedError

from planner_client.core.errors import NotFound
from planner_client.core.files import download_headers, ids_in
from planner_client.files.file_store import Owner

from .base import Page

_STORE_SECONDS = 3


class Download(Page):
    tab = "search"

    async def get(self, action_id: str, file_id: str) -> None:
        action = await self.operator.show(action_id)
        if file_id not in ids_in([action.arguments, action.output]):
            raise NotFound("This action has no such file.")
        files = self.operator._ledger.submitter.files.within(_STORE_SECONDS)
        found = await files.find(file_id, Owner(action.planner, action.tenant), any_tenant=False)
        for name, value in download_headers(found.reference).items():
            self.set_header(name, value)
        with suppress(StreamClosedError):
            async for piece in files.pieces(found):
                self.write(piece)
                await self.flush()
