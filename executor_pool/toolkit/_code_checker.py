"""Finds a program's syntax and type errors, without running any of it."""

import asyncio
import re
from contextlib import AsyncExitStack, suppress

from pydantic_monty import (
    AsyncFunctionSnapshot,
    AsyncMonty,
    AsyncMontySession,
    MontyCrashedError,
    MontyRuntimeError,
    MontySyntaxError,
    MontyTypingError,
)

from planner_client.core.codec import clean
from planner_client.judging.catalog import ToolSpec
from planner_client.judging.signatures import CheckedSignature

_SECONDS, _BYTES, _CHECKS_TO_A_SESSION, _MOST_TOLD = 5, 256 << 20, 200, 10
_TOO_COMPLEX = [(0, "It is too complex to be checked.")]
_SUFFIX = "__tool"
_FIRST_LINES = ["halt__()", "import asyncio", "from typing import Any, Mapping, Sequence, TypedDict"]
_STUBS = "from typing import Any\ndef halt__() -> None: ...\nunset__: Any"
_DIAGNOSTIC = re.compile(r"^main\.py:(\d+):\d+: \w+\[[\w-]+\] (.*)", re.MULTILINE)
_WORKS_ANYWAY = re.compile("string literal key|with key of type")
"""A result's field may be chosen by a variable."""


class Checker:
    """Keeps one session for many programs, since a new one takes tens of milliseconds to load Python's types.

    Each program is fed after a call of the host, which fails. So none of it runs, and the session keeps nothing.
    """

    def __init__(self) -> None:
        self._lock, self._stack = asyncio.Lock(), AsyncExitStack()
        self._session: AsyncMontySession | None = None
        self._checks = 0

    async def close(self) -> None:
        self._session, self._checks = None, 0
        await self._stack.aclose()

    async def faults(self, code: str, functions: dict[str, ToolSpec], runner: ToolSpec) -> list[str]:
        """Each fault with its line."""
        head = list(_FIRST_LINES)
        for name, tool in functions.items():
            # The function is then a variable, which the program is free to use for something else.
            signature = str(CheckedSignature(tool, runner, head)).replace(" = ...", " = unset__")
            head += [f"async def {name}{_SUFFIX}{signature}: raise RuntimeError", f"{name} = {name}{_SUFFIX}"]
        async with self._lock:
            is_fit = False
            try:
                found = await self._check(text := "\n".join([*head, code]))
                if found == _TOO_COMPLEX:  # or this process was frozen or starved, or the checker's was killed
                    await self.close()
                    found = await self._check(text)
                is_fit = self._checks < _CHECKS_TO_A_SESSION and not any(line == 0 for line, _ in found)
            finally:
                if not is_fit:
                    await self.close()
        found = [(line, said) for line, said in found if not 0 < line <= len(head)]  # those are not the model's to mend
        told = [f"{place(code, line - len(head))}{clean(said.replace(_SUFFIX, ''), 300)}" for line, said in found]
        return told[:_MOST_TOLD]

    async def _check(self, text: str) -> list[tuple[int, str]]:
        """A fault at line 0 is the checker's own."""
        session, self._checks = self._session or await self._open(), self._checks + 1
        try:
            paused = await session.feed_start(text)
            while isinstance(paused, AsyncFunctionSnapshot) and paused.is_os_function:  # it asks about an import
                paused = await paused.resume_not_handled()
        except MontyTypingError as error:
            found = [(int(line), said) for line, said in _DIAGNOSTIC.findall(error.display())] or [(0, str(error))]
            return [(line, said) for line, said in found if not _WORKS_ANYWAY.search(said)]
        except (MontySyntaxError, MontyRuntimeError) as error:  # such as syntax that the interpreter lacks
            return [(error.traceback()[-1].line if error.traceback() else 0, error.display("msg"))]
        except MontyCrashedError as error:
            if error.timed_out or self._checks == 1:
                return _TOO_COMPLEX
            raise
        assert isinstance(paused, AsyncFunctionSnapshot)
        with suppress(MontyRuntimeError):
            await paused.resume({"exc_type": "SystemExit"})
        return []

    async def _open(self) -> AsyncMontySession:
        pool = await self._stack.enter_async_context(AsyncMonty(max_processes=1, request_timeout=_SECONDS))
        self._session = await self._stack.enter_async_context(
            pool.checkout(
                limits={"max_memory": _BYTES, "max_suspensions": 1 << 20},
                type_check=True,
                type_check_stubs=_STUBS,
                type_check_format="concise",
            )
        )
        return self._session


def place(code: str, line: int) -> str:
    """Words that lead in to a fault at this line, if the code has one."""
    lines = code.split("\n")
    return f"Line {line}, `{clean(lines[line - 1].strip(), 120)}`: " if 0 < line <= len(lines) else ""
