"""The files of an action's arguments and output, and those of a run's messages."""

from collections.abc import AsyncGenerator
from contextlib import suppress

from tornado.iostream import StreamClosedError

from planner_client.core.files import Reference, download_headers
from planner_client.core.refs import Ref

from .base import Page


class _Download(Page):
    tab = "search"

    async def send(self, reference: Reference, pieces: AsyncGenerator[bytes]) -> None:
        for name, value in download_headers(reference).items():
            self.set_header(name, value)
        with suppress(StreamClosedError):
            async for piece in pieces:
                self.write(piece)
                await self.flush()


class OfAction(_Download):
    async def get(self, action_id: str, file_id: str) -> None:
        await self.send(*await self.operator.open_file(await self.operator.show(action_id), file_id))


class OfRun(_Download):
    async def get(self, planner: str, run_id: str, file_id: str) -> None:
        await self.send(*await self.operator.open_file_of_run(Ref(planner, run_id, self.field("tenant")), file_id))
