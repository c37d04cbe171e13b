"""What stands in front of Flower in production, on loopback: a proxy that ends TLS, and an OAuth provider."""

import asyncio
import hashlib
import json
import ssl
from base64 import b64encode
from contextlib import suppress
from urllib.parse import urlencode

import trustme
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application, RequestHandler

from planner_client.core.loop_thread import LoopThread

_AUTHORITY = trustme.CA()
_CERTIFICATE = _AUTHORITY.issue_cert("127.0.0.1")


def trusting_flag():
    """Has Chromium trust this one certificate. If it only overlooked the error, it would cache nothing."""
    key = x509.load_pem_x509_certificate(_CERTIFICATE.cert_chain_pems[0].bytes()).public_key()
    pin = hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).digest()
    return f"--ignore-certificate-errors-spki-list={b64encode(pin).decode()}"


class Front:
    """The provider speaks as GitLab does, and logs in whoever is `user`."""

    def __init__(self, folder):
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        _CERTIFICATE.configure_cert(self._tls)
        _AUTHORITY.cert_pem.write_to_path(folder / "ca.pem")
        self.user = self.flower_port = None
        self._thread = LoopThread("front")
        proxy_port, provider_port = self._thread.run(self._listen())
        self.url, self.provider = f"https://127.0.0.1:{proxy_port}", f"https://127.0.0.1:{provider_port}"
        self.flower_env = {
            "SSL_CERT_FILE": str(folder / "ca.pem"),
            "FLOWER_AUTH": ".*@example.com",
            "FLOWER_AUTH_PROVIDER": "flower.views.auth.GitLabLoginHandler",
            "FLOWER_GITLAB_OAUTH_DOMAIN": f"127.0.0.1:{provider_port}",
            "FLOWER_OAUTH2_KEY": "flower",
            "FLOWER_OAUTH2_SECRET": "made-up",
            "FLOWER_OAUTH2_REDIRECT_URI": f"{self.url}/login",
        }

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self._thread.loop.call_soon_threadsafe(self._proxy.close)
        self._thread.loop.call_soon_threadsafe(self._provider.stop)
        self._thread.stop()

    async def _listen(self):
        front = self

        class Provider(RequestHandler):
            def get(self, path):
                if path == "oauth/authorize":
                    query = urlencode({"code": front.user, "state": self.get_argument("state")})
                    self.redirect(f"{self.get_argument('redirect_uri')}?{query}")
                else:
                    self.finish({"email": self.request.headers["Authorization"].removeprefix("Bearer ")})

            def post(self, _):
                self.finish(json.dumps({"access_token": self.get_argument("code")}))

        self._proxy = await asyncio.start_server(self._pass_on, "127.0.0.1", 0, ssl=self._tls)
        self._provider = HTTPServer(Application([("/(.*)", Provider)]), ssl_options=self._tls)
        self._provider.add_sockets(sockets := bind_sockets(0, "127.0.0.1"))
        return self._proxy.sockets[0].getsockname()[1], sockets[0].getsockname()[1]

    async def _pass_on(self, reader, writer):
        async def carry(source, sink):
            with suppress(OSError):
                while data := await source.read(1 << 16):
                    sink.write(data)
            sink.close()

        with suppress(OSError, asyncio.CancelledError):
            from_flower, to_flower = await asyncio.open_connection("127.0.0.1", self.flower_port)
            await asyncio.gather(carry(reader, to_flower), carry(from_flower, writer))
        writer.close()
