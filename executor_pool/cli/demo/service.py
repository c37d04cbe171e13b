"""A shop's API with the usual troubles. It knows nothing of the pool, and counts what reaches it."""

import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

RATE = 20
"""The most requests for a quote in any one second."""


class Shop:
    def __init__(self) -> None:
        self.url = ""
        self.mail_is_down = True
        self.requests: Counter[tuple[str, str]] = Counter()
        """By endpoint and item."""
        self.answers: Counter[tuple[str, int]] = Counter()
        """By endpoint and status."""
        self.busiest_second = 0
        self.reports_may_end = threading.Event()
        self._quotes: deque[float] = deque()
        self._lock = threading.Lock()

    def answer(self, endpoint: str, item: str) -> HTTPStatus:
        with self._lock:
            self.requests[endpoint, item] += 1
            status = self._status(endpoint, item)
            self.answers[endpoint, status] += 1
        if endpoint == "report":
            self.reports_may_end.wait()
        return status

    def _status(self, endpoint: str, item: str) -> HTTPStatus:
        if endpoint == "track" and self.requests[endpoint, item] <= int(item) % 3:
            return HTTPStatus.SERVICE_UNAVAILABLE
        if endpoint == "mail" and self.mail_is_down:
            return HTTPStatus.SERVICE_UNAVAILABLE
        if endpoint == "quote":
            now = time.monotonic()
            self._quotes.append(now)
            while self._quotes[0] <= now - 1:
                self._quotes.popleft()
            self.busiest_second = max(self.busiest_second, len(self._quotes))
            if len(self._quotes) > RATE:
                return HTTPStatus.TOO_MANY_REQUESTS
        return HTTPStatus.OK

    def forget_quotes(self) -> None:
        with self._lock:
            self._quotes.clear()
            self.busiest_second = 0
            del self.answers["quote", 200], self.answers["quote", 429]


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextmanager
def serve_shop() -> Iterator[Shop]:
    shop = Shop()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def handle(self) -> None:
            with suppress(ConnectionError):  # the demo kills a worker in the middle of its request
                super().handle()

        def do_POST(self) -> None:
            endpoint, _, item = self.path.strip("/").partition("/")
            self.send_response_only(shop.answer(endpoint, item))
            self.send_header("Content-Length", "0")
            self.end_headers()

    with _Server(("127.0.0.1", 0), Handler) as server:
        shop.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield shop
        finally:
            shop.reports_may_end.set()
            server.shutdown()
