"""A TCP relay to a test's own Redis, which can lose replies and go silent."""

import asyncio
from contextlib import suppress

from planner_client.core.loop_thread import LoopThread


class Relay:
    def __init__(self, port):
        self._port, self._thread = port, LoopThread("relay")
        self._links, self._silent = set(), set()
        self._marker = self._strike = self._asked = None
        self.has_struck = False
        self._server = self._thread.run(asyncio.start_server(self._serve, "127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/0"

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self._thread.loop.call_soon_threadsafe(self._server.close)
        self._thread.stop()

    def before_reply(self, marker, strike):
        """Calls `strike` just before the next claim's reply that holds `marker` is passed on."""
        self._arm(b'"slots"', marker, strike)

    def before_any_reply(self, strike):
        self._arm(b"", b"", strike)

    def lose_reply(self, asked, marker=b""):
        """Hangs up in place of the next reply that holds `marker`, to a request that holds `asked`."""
        self._arm(asked, marker, _hang_up)

    def go_silent(self):
        """Today's connections stay open and carry nothing more, as when a firewall forgets them."""
        self._silent = set(self._links)

    def _arm(self, asked, marker, strike):
        self.has_struck, self._asked, self._marker, self._strike = False, asked, marker, strike

    async def _serve(self, reader, writer):
        from_redis, to_redis = await asyncio.open_connection("127.0.0.1", self._port)
        request = b""

        def ask(data):
            nonlocal request
            request = data

        def reply(data):
            if self._strike and self._asked in request and self._marker in data and not data.startswith(b"-"):
                strike, self._strike, self.has_struck = self._strike, None, True
                strike()

        async def carry(source, sink, look):
            with suppress(OSError):
                while data := await source.read(1 << 20):
                    if writer not in self._silent:
                        look(data)
                        sink.write(data)
            sink.close()

        self._links.add(writer)
        with suppress(asyncio.CancelledError):
            await asyncio.gather(carry(reader, to_redis, ask), carry(from_redis, writer, reply))
        writer.close()
        to_redis.close()


def _hang_up():
    raise ConnectionResetError
