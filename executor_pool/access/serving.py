"""The HTTP server under the API and MCP."""

import gc
import socket
import sys
from collections.abc import Callable
from contextlib import suppress

import uvicorn
from starlette.types import ASGIApp

from planner_client.core.errors import ConfigError

from .pool import Access

# Longer than proxies keep an idle connection, or they would send on one that is being closed. Google's keep it 600 s.
_IDLE_SECONDS = 620


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise ConfigError(f"Cannot listen on {host}, port {port}: {error.strerror}. Try another --port.") from None
    # asyncio sets this only on sockets that it made, and without it each reply waits for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve(app: ASGIApp, listener: socket.socket, access: Access, on_leave: Callable[[], None] | None = None) -> None:
    """Serves until SIGTERM or SIGINT. Then requests that wait are answered with where their actions stand."""

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            access.waits.leave()
            if on_leave:
                on_leave()
            await super().shutdown(sockets)
            await access.close()

    _allow_many_connections()
    config = uvicorn.Config(
        app,
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=5,
    )
    gc.freeze()  # or under load the collector would walk every imported module, again and again
    gc.set_threshold(20_000)
    Server(config).run([listener])


def _allow_many_connections() -> None:
    """Raises the limit on open files, which is often 1,024. Each request that waits holds one."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 1 << 16)), hard))
