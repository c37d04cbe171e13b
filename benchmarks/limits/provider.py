"""A stand-in for an LLM provider, which enforces sliding windows of requests and tokens, and its client.

python -m benchmarks.limits.provider PORT WINDOW_SECONDS REQUESTS TOKENS
"""

import asyncio
import json
import os
import sys
import threading
import time
from collections import deque
from http.client import HTTPConnection

import uvloop

_local = threading.local()


class Provider:
    def __init__(self, window: float, requests: int, tokens: int) -> None:
        self.window, self.requests, self.tokens = window, requests, tokens
        self.recent: deque[tuple[float, int]] = deque()
        self.used = 0
        self.accepted: list[tuple[int, float]] = []
        self.refused = 0

    def admit(self, number: int, tokens: int, now: float) -> float:
        """0 if the request is accepted, else the seconds until it would be. A refusal counts against no limit."""
        while self.recent and self.recent[0][0] <= now - self.window:
            self.used -= self.recent.popleft()[1]
        requests_over, tokens_over, wait = len(self.recent) + 1 - self.requests, self.used + tokens - self.tokens, 0.0
        for at, earlier in self.recent:
            if requests_over <= 0 and tokens_over <= 0:
                break
            requests_over, tokens_over, wait = requests_over - 1, tokens_over - earlier, at + self.window - now
        if wait:
            self.refused += 1
        else:
            self.recent.append((now, tokens))
            self.used += tokens
            self.accepted.append((number, now))
        return wait

    async def answer(self, path: str) -> tuple[str, object]:
        match path.split("/"):
            case ["", "complete", number, prompt, generated]:
                if wait := self.admit(int(number), int(prompt) + int(generated), time.monotonic()):
                    return f"429 Too Many Requests\r\nRetry-After: {wait:.6f}", None
                await asyncio.sleep(self.window / 60 * (0.5 + 0.02 * int(generated)))
                return "200 OK", int(prompt) + int(generated)
            case ["", "count"]:
                return "200 OK", len(self.accepted)
            case _:
                return "200 OK", {"accepted": self.accepted, "refused": self.refused}

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                head, value = await self.answer((await reader.readuntil(b"\r\n\r\n")).split()[1].decode())
                body = json.dumps(value)
                writer.write(f"HTTP/1.1 {head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()


class TooManyRequests(Exception):
    def __init__(self, retry_after: float) -> None:
        self.retry_after = retry_after


def get(path: str, port: int | None = None):
    """Over this thread's own connection. Workers find the port in BENCH_PORT."""
    port = port or int(os.environ["BENCH_PORT"])
    if getattr(_local, "port", None) != port:
        _local.port, _local.connection = port, HTTPConnection("127.0.0.1", port, timeout=60)
    _local.connection.request("GET", path)
    reply = _local.connection.getresponse()
    body = json.loads(reply.read())
    if reply.status == 429:
        raise TooManyRequests(float(reply.headers["Retry-After"]))
    return body


async def _main(port: str, window: str, requests: str, tokens: str) -> None:
    provider = Provider(float(window), int(requests), int(tokens))
    server = await asyncio.start_server(provider.serve, "127.0.0.1", int(port), backlog=1000)
    print("Provider ready.", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_main(*sys.argv[1:]))
