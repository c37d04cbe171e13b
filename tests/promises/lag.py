"""A loopback relay that holds back what a server sends, as a slow network does."""

import asyncio
from contextlib import suppress

from planner_client.core.loop_thread import LoopThread


class Lag:
    def __init__(self, port, seconds=0.0):
        self.seconds, self._target, self._thread = seconds, port, LoopThread("lag")
        self._server = self._thread.run(asyncio.start_server(self._serve, "127.0.0.1", 0))
        self.port = self._server.sockets[0].getsockname()[1]

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self._thread.loop.call_soon_threadsafe(self._server.close)
        self._thread.stop()

    async def _serve(self, from_client, to_client):
        """What is still on its way when the server dies is lost."""
        with suppress(OSError, asyncio.CancelledError):
            from_server, to_server = await asyncio.open_connection("127.0.0.1", self._target)
            await asyncio.gather(self._carry(from_client, to_server, 0), self._carry(from_server, to_client, 1))
        to_client.close()

    async def _carry(self, source, sink, lags):
        def deliver(data):
            if not sink.is_closing():
                sink.write(data)

        with suppress(OSError):
            while data := await source.read(1 << 20):
                if lags and self.seconds:
                    asyncio.get_running_loop().call_later(self.seconds, deliver, data)
                else:  # at once, or the closing could overtake it, as when a master has sent its snapshot
                    deliver(data)
        sink.close()
