"""The network between one process and the Redis servers, as loopback proxies that can go wrong together."""

import asyncio
import random
from collections.abc import Callable
from contextlib import suppress
from functools import partial

_LOST_REPLIES = 0.2
_NAMINGS: list[Callable[[int], bytes]] = [  # of a port: by Sentinel, in a redirection, and in CLUSTER SHARDS
    lambda port: b"$%d\r\n%d\r\n" % (len(str(port)), port),
    lambda port: b" 127.0.0.1:%d\r\n" % port,
    lambda port: b"port\r\n:%d\r\n" % port,
]


class Link:
    """`trouble` is one of:

    stall  nothing moves; afterwards everything arrives, also what a client gave up on and sent again
    cut    connections are reset
    lossy  requests arrive, but one reply in five is lost with its connection

    `lag` is the seconds by which a master's changes reach its replica late. A cut loses those on their way.
    """

    def __init__(self, seed: str) -> None:
        self._dice = random.Random(seed)
        self._moving = asyncio.Event()
        self._servers: list[asyncio.Server] = []
        self._writers: set[asyncio.StreamWriter] = set()
        self.replies_lost = 0
        self.lag = 0.0
        self.set(None)

    async def open(self, port: int, renamed: dict[int, int] | None = None) -> int:
        """Returns a port that leads to `port`. Where a reply names a port in `renamed`, it is given the other."""
        server = await asyncio.start_server(partial(self._connect, port, renamed or {}), "127.0.0.1", 0)
        self._servers.append(server)
        return int(server.sockets[0].getsockname()[1])

    async def close(self) -> None:
        for server in self._servers:
            server.close()
        self.set("cut")
        while self._writers:
            await asyncio.sleep(0)

    def set(self, trouble: str | None) -> None:
        self._trouble = trouble
        self._moving.clear() if trouble == "stall" else self._moving.set()
        if trouble == "cut":
            for writer in self._writers:
                writer.transport.abort()

    async def _connect(
        self, port: int, renamed: dict[int, int], requests: asyncio.StreamReader, to_client: asyncio.StreamWriter
    ) -> None:
        is_replica = False

        def request(data: bytes) -> bool:
            nonlocal is_replica
            is_replica |= b"\r\nPSYNC\r\n" in data
            return _write(to_redis, data)

        def reply(data: bytes) -> bool:
            if self._trouble == "lossy" and self._dice.random() < _LOST_REPLIES:
                self.replies_lost += 1
                return False
            for old, new in renamed.items():
                for form in _NAMINGS:
                    data = data.replace(form(old), form(new))
            if is_replica and self.lag:
                late.append(data)
                asyncio.get_running_loop().call_later(self.lag, lambda: _write(to_client, late.pop(0)))
                return True
            return _write(to_client, data)

        writers, late = {to_client}, list[bytes]()
        try:
            if self._trouble != "cut":
                replies, to_redis = await asyncio.open_connection("127.0.0.1", port)
                writers.add(to_redis)
                self._writers |= writers
                await asyncio.gather(self._carry(requests, to_redis, request), self._carry(replies, to_client, reply))
        except OSError:
            pass
        finally:  # also on Ctrl-C, or `close` would wait for good
            self._writers -= writers
            to_client.close()

    async def _carry(
        self, source: asyncio.StreamReader, sink: asyncio.StreamWriter, deliver: Callable[[bytes], bool]
    ) -> None:
        with suppress(OSError):
            while data := await source.read(1 << 18):
                await self._moving.wait()
                if not deliver(data):
                    break
        await self._moving.wait()
        sink.close()


def _write(sink: asyncio.StreamWriter, data: bytes) -> bool:
    if is_open := not sink.is_closing():
        sink.write(data)
    return is_open
