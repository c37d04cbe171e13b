"""fakeredis on a loopback port.

`python -m executor_pool.local.fake_redis PORT FOLDER` serves until it is ended, and keeps its data in that folder.
"""

import json
import signal
import socket
import sys
import threading
import time
from base64 import b64decode, b64encode
from pathlib import Path
from typing import Any

from fakeredis import FakeRedis, TcpFakeServer

_SAVE_SECONDS = 1
_REST = 20  # times as long as a save took, since nobody is served meanwhile

# One script, so that the copy is of one moment. It gives each key's name, expiry and value.
_DUMP = """
local copy = {}
for i, key in ipairs(redis.call('KEYS', '*')) do
  copy[i] = {key, math.max(0, redis.call('PEXPIRETIME', key)), redis.call('DUMP', key)}
end
return copy
"""


def fake_server(port: int = 0) -> TcpFakeServer:
    server = TcpFakeServer(("127.0.0.1", port), bind_and_activate=False)

    class Handler(server.RequestHandlerClass):  # type: ignore[misc, name-defined]
        disable_nagle_algorithm = True

        def setup(self) -> None:
            """fakeredis makes the socket non-blocking, so a large reply would break it. A timeout waits for room."""
            super().setup()
            self.outlet: socket.socket = self.connection.dup()
            self.outlet.settimeout(30)
            self.writer.writer = self.outlet.makefile("wb")

        def finish(self) -> None:
            self.outlet.close()
            super().finish()

    server.RequestHandlerClass, server.daemon_threads, server.request_queue_size = Handler, True, 128
    server.server_bind()
    server.server_activate()
    return server


def serve(port: int, file: Path) -> None:
    """Saves its data about once a second, and when it gets SIGTERM."""
    server, is_ended = fake_server(port), threading.Event()
    redis: Any = FakeRedis(server=server.fake_server)
    redis.config_set("appendonly", "yes")  # what a worker asks for; the saves stand in for that file
    for key, expiry, value in json.loads(file.read_bytes()) if file.exists() else ():
        redis.restore(b64decode(key), expiry, b64decode(value), absttl=True)
    signal.signal(signal.SIGTERM, lambda *_: is_ended.set())
    threading.Thread(target=server.serve_forever, daemon=True).start()
    took, is_last = 0.0, False
    while not is_last:
        is_last, began = is_ended.wait(max(_SAVE_SECONDS, _REST * took)), time.monotonic()
        _save(redis.eval(_DUMP, 0), file)
        took = time.monotonic() - began


def _save(copy: list[Any], file: Path) -> None:
    entries = [(b64encode(key).decode(), expiry, b64encode(value).decode()) for key, expiry, value in copy if value]
    (draft := file.with_suffix(".part")).write_text(json.dumps(entries))
    draft.replace(file)


if __name__ == "__main__":
    serve(int(sys.argv[1]), Path(sys.argv[2], "fakeredis.json"))
