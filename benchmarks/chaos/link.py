"""The network between one process and Redis, as a loopback proxy that can go wrong."""

import asyncio
import random
from contextlib import suppress

_LOST_REPLIES = 0.2


class Link:
    """`trouble` is one of:

    stall  nothing moves; afterwards everything arrives, also what a client gave up on and sent again
    cut    connections are reset
    lossy  requests arrive, but one reply in five is lost with its connection
    """

    def __init__(self, redis_port: int, seed: str) -> None:
        self._redis_port, self._dice = redis_port, random.Random(seed)
        self._trouble: str | None = None
        self._moving = asyncio.Event()
        self._writers: set[asyncio.StreamWriter] = set()
        self.replies_lost = 0

    async def open(self) -> str:
        self.set(None)
        self._server = await asyncio.start_server(self._connect, "127.0.0.1", 0)
        return f"redis://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/0"

    async def close(self) -> None:
        self._server.close()
        self.set("cut")
        while self._writers:
            await asyncio.sleep(0)

    def set(self, trouble: str | None) -> None:
        self._trouble = trouble
        self._moving.clear() if trouble == "stall" else self._moving.set()
        if trouble == "cut":
            for writer in self._writers:
                writer.transport.abort()

    async def _connect(self, requests: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        writers = {to_client}
        with suppress(OSError):
            if self._trouble != "cut":
                replies, to_redis = await asyncio.open_connection("127.0.0.1", self._redis_port)
                writers.add(to_redis)
                self._writers |= writers
                await asyncio.gather(self._carry(requests, to_redis), self._carry(replies, to_client, is_reply=True))
        self._writers -= writers
        to_client.close()

    async def _carry(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter, is_reply: bool = False) -> None:
        with suppress(OSError):
            while data := await source.read(1 << 18):
                await self._moving.wait()
                if is_reply and self._trouble == "lossy" and self._dice.random() < _LOST_REPLIES:
                    self.replies_lost += 1
                    break
                if sink.is_closing():
                    break
                sink.write(data)
        await self._moving.wait()
        sink.close()
