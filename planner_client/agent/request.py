"""One request to a model: calling it, passing on its text as it comes, and what the provider bills for it."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import replace
from typing import Any

from ..providers.endings import Ending, ending_of
from ..providers.formats import NoTurn, Reply, sendable
from .agent import Model, invoke
from .failures import Throttled, is_throttled
from .prompt import Prompt
from .usage import counted


class Request:
    def __init__(self, model: Model, prompt: Prompt, write: Callable[[str], None]) -> None:
        self._model, self._write = model, write
        self._prompt = replace(prompt, write=self._take_piece, _report=self._take_report)
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._is_open = True
        self._pieces: list[str] = []
        self._reply: Reply | None = None
        self.error: Exception | None = None
        """What `send` raised."""

    async def send(self) -> Reply:
        try:
            self._reply = reply = _read(await self._said())
            if ending_of(reply.stop_reason) is Ending.FAILED and is_throttled(reply.stop_reason or ""):
                raise Throttled(reply.stop_reason)
        except Exception as error:
            self.error = error
            raise
        finally:
            self._is_open = False
        return reply

    def billed(self) -> Reply:
        """The reply with its counts of tokens. A request that was refused before the model began has none."""
        reply = self._reply or Reply()
        if not reply.text:
            reply = replace(reply, text="".join(self._pieces))
        has_begun = reply.text or reply.calls or reply.input_tokens or reply.output_tokens
        was_refused = self._reply is None or ending_of(reply.stop_reason) in (Ending.FAILED, Ending.OVERFLOWED)
        return counted(reply, self._prompt) if has_begun or not was_refused else reply

    def _take_piece(self, piece: str) -> None:
        """From any thread, but not from one that goes on writing after the request."""
        if not (piece and self._is_open):
            return
        if threading.get_ident() == self._thread:
            self._pieces.append(piece)
            self._write(sendable(piece))
        else:
            self._loop.call_soon_threadsafe(self._take_piece, piece)

    def _take_report(self, so_far: Reply) -> None:
        self._reply = so_far

    async def _said(self) -> Any:
        said = await invoke(self._model, self._prompt)
        if not isinstance(said, AsyncIterator | Iterator):
            return said
        pieces: list[str] = []
        last = None

        def take(item: Any) -> None:
            nonlocal last
            if isinstance(item, str):
                pieces.append(item)
                self._take_piece(item)
            else:
                last = item

        if isinstance(said, AsyncIterator):
            async for item in said:
                take(item)
        else:
            await invoke(list, map(take, said))
        last = Reply() if last is None else last
        return replace(last, text="".join(pieces)) if isinstance(last, Reply) and not last.text else last


def _read(said: Any) -> Reply:
    try:
        return Reply(said) if isinstance(said, str) else Reply._read(said)
    except NoTurn as error:
        return Reply(stop_reason=f"error: {error}")
