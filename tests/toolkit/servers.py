"""Loopback servers for the tools to talk to."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit


class Site(ThreadingHTTPServer):
    """Answers as the query says: status, header.NAME, type, body, hex, size, drop, cut, then; and that `times`."""

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url, self.seen = f"http://127.0.0.1:{self.server_port}", []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass  # a client that has read enough hangs up


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        sent = self.rfile.read(int(self.headers.get("content-length", 0)))
        seen = self.server.seen
        seen.append(
            SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=sent, at=time.time())
        )
        query = dict(parse_qsl(urlsplit(self.path).query))
        if sum(request.path == self.path for request in seen) > int(query.get("times", 1000)):
            query = {}
        if "then" in query:  # the statuses of one request after another
            query["status"] = query["then"].split()[sum(request.path == self.path for request in seen) - 1]
        if query.get("status") == "hold":
            self.rfile.read(1)  # until the client hangs up
            return
        if "drop" in query or query.get("status") == "drop":
            return
        echo = json.dumps({"token": self.headers.get("authorization", "").removeprefix("Bearer ")})
        body = ("é" * int(query["size"]) if "size" in query else query.get("body", echo)).encode()
        body = bytes.fromhex(query["hex"]) if "hex" in query else body
        self.send_response(int(query.get("status", 200)))
        for name, value in query.items():
            if name.startswith("header."):
                self.send_header(name.removeprefix("header."), value)
        self.send_header("Content-Type", query.get("type", "application/json"))
        self.send_header("Content-Length", str(len(body) + ("cut" in query)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def log_message(self, *_):
        pass
