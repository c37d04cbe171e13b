"""The ways to call a tool, which a client and a run have in common."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterable, Mapping
from itertools import islice
from typing import Any, Unpack

from ._handle import Handle
from .core.calls import Arguments, Call, CallOptions, check_label
from .core.errors import ConfigError
from .core.files import id_of
from .core.results import Result
from .files.file_store import FileStore, Owner


class Caller(ABC):
    @abstractmethod
    async def _submit(self, call: Call) -> Handle: ...

    @abstractmethod
    def _files(self, tenant: str | None) -> tuple[FileStore, Owner]: ...

    async def submit(self, tool: str, arguments: Arguments = None, **options: Unpack[CallOptions]) -> Handle:
        """Hands a call to the pool. Once this returns, the action will reach an end state."""
        return await self._submit(Call(tool, arguments, **options))

    async def call(
        self, tool: str, arguments: Arguments = None, *, timeout: float | None = None, **options: Unpack[CallOptions]
    ) -> Result:
        """Submits a call and waits for its result, for at most `timeout` seconds if that is given."""
        handle = await self._submit(Call(tool, arguments, **options))
        return await handle.result(timeout)

    async def read(self, reference: Mapping[str, Any] | str, *, tenant: str | None = None) -> bytes:
        """The bytes of a file, given its reference or its id.

        Raises `NotFound` unless the file is this planner's and, where the run or `tenant` names one, that tenant's.
        """
        return b"".join([piece async for piece in self.stream(reference, tenant=tenant)])

    async def stream(self, reference: Mapping[str, Any] | str, *, tenant: str | None = None) -> AsyncGenerator[bytes]:
        """Like `read`, a few MiB at a time."""
        if tenant is not None:
            check_label("tenant", tenant)
        files, owner = self._files(tenant)
        found = await files.find(id_of(reference), owner, any_tenant=not owner.runs)
        async for piece in files.pieces(found):
            yield piece

    async def call_many(
        self, calls: Iterable[Call], *, in_flight: int = 1000, timeout: float | None = None
    ) -> AsyncGenerator[tuple[int, Result]]:
        """Yields each call's position and result as it ends. `timeout` applies to each call.

        `calls` is read as results come, so it may be endless. Leaving the loop early stops the
        waiting, not the actions already submitted.
        """
        if in_flight < 1:
            raise ConfigError("in_flight must be at least 1.")

        async def one(position: int, call: Call) -> tuple[int, Result]:
            return position, await (await self._submit(call)).result(timeout)

        numbered = enumerate(calls)
        pending: set[asyncio.Task[tuple[int, Result]]] = set()
        done: asyncio.Queue[asyncio.Task[tuple[int, Result]]] = asyncio.Queue()
        try:
            while True:
                for position, call in islice(numbered, in_flight - len(pending)):
                    task = asyncio.create_task(one(position, call))
                    task.add_done_callback(done.put_nowait)
                    pending.add(task)
                if not pending:
                    return
                task = await done.get()
                pending.remove(task)
                yield task.result()
        finally:
            for task in pending:
                task.cancel()
            await asyncio.gather(*pending, return_exceptions=True)


async def submit_as_is(caller: Caller, call: Call) -> Handle:
    """Like `submit`, for a call that is already a `Call`."""
    return await caller._submit(call)
