"""One request to a model: calling it, passing on its text as it comes, and what the provider bills for it."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import replace
from typing import Any

from ..core.codec import valid_text
from ..providers.counts import field_of
from ..providers.endings import Ending, ending_of
from ..providers.formats import NoTurn, Reply, read_turn, with_usage
from .aftermath import DISCARDED
from .agent import Model, invoke
from .failures import Throttled, is_throttled
from .prompt import Prompt, with_hints
from .usage import counted


class Request:
    """Calls a model once, and passes on each piece of its text."""

    def __init__(self, model: Model, prompt: Prompt, write: Callable[[str], None]) -> None:
        self._model, self._prompt, self._write = model, prompt, write
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._is_open = True
        self._pieces: list[str] = []
        self._half = ""
        """The first surrogate of an emoji, if a piece ended in one."""
        self._reply: Reply | None = None
        self._so_far = Reply()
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
        reply = self._reply
        if reply and ending_of(reply.stop_reason) not in DISCARDED:
            return counted(reply, self._prompt, is_whole=True)
        pieces = Reply("".join(self._pieces))
        for each in filter(None, (reply, self._so_far, pieces)):
            if each.text or each.calls or each.input_tokens or each.output_tokens or each.cost:
                return counted(each, self._prompt, is_whole=False)
        return pieces

    def _take_piece(self, piece: str) -> None:
        """From any thread, but not from one that goes on writing after the request."""
        if not (piece and self._is_open):
            return
        if threading.get_ident() != self._thread:
            self._loop.call_soon_threadsafe(self._take_piece, piece)
            return
        self._pieces.append(piece)
        text = self._half + piece
        self._half = text[-1] if "\ud800" <= text[-1] <= "\udbff" else ""
        if text := text.removesuffix(self._half):
            self._write(valid_text(text))

    def _take_report(self, so_far: Reply) -> None:
        self._so_far = so_far

    async def _said(self) -> Any:
        prompt = with_hints(replace(self._prompt, write=self._take_piece), report=self._take_report)
        said = await invoke(self._model, prompt)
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
        return Reply(said) if isinstance(said, str) else read_turn(said)
    except NoTurn as error:
        return with_usage(Reply(stop_reason=f"error: {error}"), field_of(said, "usage"))
