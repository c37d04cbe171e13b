"""An object store used through a process of its own, by a process that will fork.

obstore does not survive a fork once it has been used. The parent of isolated tools forks whenever it replaces a child,
and it checks the store and deletes files. A request and its reply are one line of JSON each.
"""

import asyncio
import json
import sys
from base64 import b64decode, b64encode
from collections.abc import AsyncGenerator
from functools import cache
from typing import Any

from ..core.errors import ConfigError, FilesUnavailable, NotFound
from ..core.files import File
from .bucket import Bucket, StoreRefuses

_ERRORS = {kind.__name__: kind for kind in (ConfigError, FilesUnavailable, NotFound, StoreRefuses)}
_LONGEST_LINE = 128 << 20


class BucketProcess:
    """Belongs to one event loop. Its process starts at the first request, and ends with its standard input."""

    def __init__(self) -> None:
        self._process: asyncio.subprocess.Process | None = None
        self._turn = asyncio.Lock()

    async def ask(self, *request: Any) -> bytes:
        async with self._turn:
            process, self._process = self._process or await _start(), None
            assert process.stdin and process.stdout
            try:
                process.stdin.write(json.dumps(request).encode() + b"\n")
                line = await process.stdout.readline()
            except BaseException:
                process.kill()  # or its reply would go to the next request
                raise
            if not line:
                raise FilesUnavailable("The process that reaches the file store has ended.")
            self._process = process
        error, text = json.loads(line)
        if error:
            raise _ERRORS[error](text)
        return b64decode(text)


class RemoteBucket:
    """A `Bucket` in a `BucketProcess`. It holds each file in memory whole."""

    def __init__(self, process: BucketProcess, url: str, namespace: str, patience: float) -> None:
        self._process, self._bucket = process, (url, namespace, patience)

    async def write(self, name: str, file: File) -> None:
        await self._process.ask(self._bucket, "write", name, b64encode(file.data).decode())

    async def read(self, name: str, start: int, end: int) -> AsyncGenerator[bytes]:
        yield await self._process.ask(self._bucket, "read", name, start, end)

    async def delete(self, name: str) -> None:
        await self._process.ask(self._bucket, "delete", name)


async def _start() -> asyncio.subprocess.Process:
    pipe, program = asyncio.subprocess.PIPE, f"from {__name__} import serve; serve()"
    return await asyncio.create_subprocess_exec(
        sys.executable, "-c", program, stdin=pipe, stdout=pipe, limit=_LONGEST_LINE, start_new_session=True
    )


def serve() -> None:
    open_bucket = cache(Bucket)
    with asyncio.Runner() as runner:
        for line in sys.stdin:
            bucket, *request = json.loads(line)
            try:
                reply = None, b64encode(runner.run(_act(open_bucket(*bucket), *request))).decode()
            except tuple(_ERRORS.values()) as error:
                print(json.dumps((type(error).__name__, str(error))), flush=True)
            else:
                print(json.dumps(reply), flush=True)


async def _act(bucket: Bucket, act: str, name: str, *details: Any) -> bytes:
    if act == "read":
        return b"".join([piece async for piece in bucket.read(name, *details)])
    await (bucket.write(name, File(b64decode(details[0]), name)) if act == "write" else bucket.delete(name))
    return b""
