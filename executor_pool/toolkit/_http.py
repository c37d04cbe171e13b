"""HTTP requests to listed hosts."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any, Literal, Unpack

import httpx

from planner_client.core import codec
from planner_client.core.content import exact_json, is_text, text_of
from planner_client.core.errors import PoolError
from planner_client.core.files import File

from ..tools.context import Context
from ..tools.options import ToolOptions
from ..tools.registry import Registry, add_resource
from ..tools.signals import CredentialRefused, OutcomeUnknown, RetryLater, ToolError
from ._common import MAX_BYTES, check_positive, register
from ._hosts import Credentials, Hosts
from ._http_files import download, name_of, with_files
from ._secrets import PAST_THE_CUT, GivenSecrets

_Scalar = str | int | float | bool
_Fields = dict[str, _Scalar | list[_Scalar]]

MAX_FILE_BYTES = 100_000_000
_MOST_REDIRECTS = 5
_SHOWN_HEADERS = ("content-type", "etag", "last-modified", "link", "location")
_NEVER_LEFT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)
_HOST_IS_DOWN = (502, 503, 504)
_INTERRUPTED = "interrupted"


def http_get(
    registry: Registry,
    hosts: str | Iterable[str],
    *,
    credentials: Credentials | None = None,
    headers: Mapping[str, str] | None = None,
    max_bytes: int = MAX_BYTES,
    max_file_bytes: int = MAX_FILE_BYTES,
    **options: Unpack[ToolOptions],
) -> None:
    """Adds a `read` tool that sends GET requests to `hosts`."""
    reachable, session = Hosts(hosts, credentials, headers, options.get("account")), Session()
    sender = HttpSender(session, reachable, max_bytes, max_file_bytes, options)

    async def get(ctx: Context, url: str, params: _Fields | None = None, as_file: bool = False) -> dict[str, Any]:
        """
        Args:
            url: The whole URL.
            params: Added to the URL's query.
            as_file: Give the whole body as a file, also if it is text.
        """
        return await sender.send(ctx, "GET", url, str(httpx.QueryParams(params)), as_file=as_file)

    about = f"Fetch a URL with GET. It reaches only {sender.hosts.shown}."
    register(registry, get, options, {"name": "http_get", "description": about, "effect": "read", **sender.defaults})
    add_resource(registry, session.open)


def http_send(
    registry: Registry,
    hosts: str | Iterable[str],
    *,
    credentials: Credentials | None = None,
    headers: Mapping[str, str] | None = None,
    max_bytes: int = MAX_BYTES,
    max_file_bytes: int = MAX_FILE_BYTES,
    **options: Unpack[ToolOptions],
) -> None:
    """Adds a `write` tool that sends POST, PUT, PATCH and DELETE requests to `hosts`."""
    reachable, session = Hosts(hosts, credentials, headers, options.get("account")), Session()
    sender = HttpSender(session, reachable, max_bytes, max_file_bytes, options)

    async def send(
        ctx: Context,
        url: str,
        method: Literal["POST", "PUT", "PATCH", "DELETE"] = "POST",
        params: _Fields | None = None,
        json: dict[str, Any] | list[Any] | None = None,
        form: dict[str, _Scalar | list[_Scalar] | File] | None = None,
        text: str | None = None,
        file: File | None = None,
    ) -> dict[str, Any]:
        """
        Args:
            url: The whole URL.
            params: Added to the URL's query.
            json: The body, sent as JSON.
            form: The body, sent as a form. A field may be a file.
            text: The body, sent as plain text.
            file: The body, sent as it is.
        """
        body = codec.present(json=json, data=form, content=file or text)
        if len(body) > 1 or (file and text is not None):
            raise ToolError("Give only one of json, form, text and file.", code="invalid_arguments")
        return await sender.send(ctx, method, url, str(httpx.QueryParams(params)), **body)

    about = f"Send a POST, PUT, PATCH or DELETE request. It reaches only {sender.hosts.shown}."
    register(registry, send, options, {"name": "http_send", "description": about, "effect": "write", **sender.defaults})
    add_resource(registry, session.open)


def push_back(status: int, headers: Mapping[str, str]) -> RetryLater | None:
    """For a reply that says the request was not handled, and is welcome later."""
    after = headers.get("retry-after")
    # A bare 503 may come from a proxy that had already passed the request on.
    if status not in (408, 429) and not (status == 503 and after):
        return None
    later = RetryLater(f"The server answered {status}, and asked to be tried again later.", after=after)
    if status == 429 and later.after is None:
        later.after = 1
    return later


class Session:
    """The connections that some tools share in one worker process."""

    client: httpx.AsyncClient

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        async with httpx.AsyncClient(
            headers={"User-Agent": "executor-pool", "Accept-Encoding": "identity"},
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),  # or one planner's session would be another's
            timeout=httpx.Timeout(None, connect=10),  # the tool's own timeout bounds the rest
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=32),  # and its slots bound these
        ) as self.client:
            yield


class HttpSender:
    """Sends one tool's requests, and says what each answer means for the call."""

    def __init__(
        self, session: Session, hosts: Hosts, max_bytes: int, max_file_bytes: int, options: ToolOptions
    ) -> None:
        check_positive(max_bytes=max_bytes, max_file_bytes=max_file_bytes)
        self._session, self._max_file_bytes = session, max_file_bytes
        self.hosts, self._max_bytes = hosts, max_bytes
        self._effect = options.get("effect")
        self._is_repeatable = self._effect == "idempotent"
        # Hosts that share no limit may be strangers, and one of them must not hold up calls of the others.
        # The same goes for users' accounts, each of which has its own quota.
        are_apart = hosts.are_several or options.get("account") is not None
        self._waits_alone = are_apart and not (options.get("rate") or options.get("limits"))
        self.defaults: ToolOptions = {"timeout": 60, "breaker": None} if hosts.are_several else {"timeout": 60}

    async def send(
        self, ctx: Context, method: str, text: str, query: str, *, as_file: bool = False, **body: Any
    ) -> dict[str, Any]:
        """`query` is added to the URL's own. `body` is as `with_files` takes it."""
        url = self.hosts.admit(text, query=query)
        try:
            return await self._follow(ctx, method, url, body, as_file)
        except asyncio.CancelledError:
            if self._is_repeatable:  # an attempt that a leaving worker hands back is not counted in ctx.attempt
                ctx.save_checkpoint(_INTERRUPTED)
            raise

    def _reads(self, method: str) -> bool:
        """Some APIs send a message or make a change on a GET, and their tool's effect then says so."""
        return method == "GET" and self._effect in (None, "read")

    async def _follow(
        self, ctx: Context, method: str, url: httpx.URL, body: dict[str, Any], as_file: bool
    ) -> dict[str, Any]:
        secrets, asked = GivenSecrets(self.hosts.secrets), list[httpx.URL]()
        reads = self._reads(method)
        while len(asked) <= _MOST_REDIRECTS:
            try:
                credentials = await self.hosts.credentials(ctx, url)
            except asyncio.CancelledError:
                if asked:
                    raise
                raise RetryLater("The tool was stopped before it had its credentials.", alone=True) from None
            secrets.add_all(credentials.values())
            secrets.keep_out_of_logs(ctx, url)
            async with aclosing(await self._ask(ctx, method, url, credentials, body)) as reply:
                # Some frameworks answer a write that is done with 307, to send a browser on to a page.
                if asked and not reads and reply.status_code == 405:
                    raise OutcomeUnknown(f"The server redirected the request to a page that takes no {method}.")
                if reply.status_code == 401 and self.hosts.gets_users_credential(url) and (reads or not asked):
                    raise CredentialRefused(f"{url.host} answered 401.")
                # After any other redirect a write may have been done, so that is its answer.
                if not (reply.has_redirect_location and (reads or reply.status_code in (307, 308))):
                    return await self._answer(ctx, reply, secrets, as_file)
                asked.append(url.copy_with(fragment=None))
                url = self.hosts.admit(reply.headers["location"], url)
            if not reads and url.copy_with(fragment=None) in asked:
                raise OutcomeUnknown("The server redirected the request to a URL that already had it.")
        raise ToolError(f"The URL redirects more than {_MOST_REDIRECTS} times.", code="too_many_redirects")

    async def _ask(
        self, ctx: Context, method: str, url: httpx.URL, credentials: dict[str, str], body: dict[str, Any]
    ) -> httpx.Response:
        request = self._session.client.build_request(method, url, **with_files(body))
        cookies = request.headers.get("cookie")
        if isinstance(body.get("content"), str):
            request.headers["Content-Type"] = "text/plain; charset=utf-8"
        if not self._reads(method):
            request.headers["Idempotency-Key"] = ctx.idempotency_key
        request.headers.update(self.hosts.headers)
        request.headers.update(credentials)
        if cookies and cookies != request.headers["cookie"]:
            request.headers["Cookie"] += f"; {cookies}"
        try:
            return await self._session.client.send(request, stream=True)
        except _NEVER_LEFT as error:
            said = f"Could not connect to {url.host}: {str(error) or type(error).__name__}"
            raise RetryLater(said, alone=self.hosts.are_several) from None
        except httpx.TransportError as error:
            raise OutcomeUnknown(f"The request was sent, but {url.host} gave no answer that can be read.") from error

    async def _answer(
        self, ctx: Context, reply: httpx.Response, secrets: GivenSecrets, as_file: bool
    ) -> dict[str, Any]:
        if later := push_back(reply.status_code, reply.headers):
            later.alone = self._waits_alone
            raise later
        headers = {name: secrets.mask(reply.headers[name]) for name in _SHOWN_HEADERS if name in reply.headers}
        answer = {"status": reply.status_code, "url": secrets.mask(str(reply.url)), "headers": headers}
        data, whole = await self._read(reply, chunks := reply.aiter_bytes())
        is_intact = whole or len(data) >= self._max_bytes + PAST_THE_CUT
        label = reply.headers.get("content-type")
        is_binary = bool(data) and not is_text(label, data)
        if reply.status_code < 400 and is_intact and (as_file or is_binary):
            return answer | await self._file(reply, data, chunks, secrets)
        text = "[binary content, left out]" if is_binary else secrets.mask(text_of(label, data))
        if reply.status_code >= 400:
            raise self._failure(ctx, reply, codec.clean(text, 2000))
        whole = whole and len(data) <= self._max_bytes
        body: Any = text if whole else text.encode(errors="replace")[: self._max_bytes].decode(errors="ignore")
        if whole and "json" in (label or "").lower():
            with suppress(codec.NotJSON):
                body = secrets.mask_value(exact_json(text, codec.MAX_DEPTH - 1))  # JSON may escape any character
        return answer | {"body": body, "truncated": not whole}

    async def _file(
        self, reply: httpx.Response, start: bytes, rest: AsyncIterator[bytes], secrets: GivenSecrets
    ) -> dict[str, Any]:
        try:
            file = await download(reply, start, rest, secrets.mask(name_of(reply)), self._max_file_bytes)
            if await asyncio.to_thread(secrets.are_in, file):
                raise ToolError("The answer is a file that holds this tool's credential.", code="file_error")
        except (ToolError, httpx.RequestError) as error:
            fault = error if isinstance(error, ToolError) else OutcomeUnknown("The server's answer broke off.")
            if self._reads(reply.request.method):
                raise fault from None
            return {"body": f"[left out: {fault}]", "truncated": True}  # the status has said how the write ended
        return {"body": file, "truncated": False}

    def _failure(self, ctx: Context, reply: httpx.Response, text: str) -> PoolError:
        status, reads = reply.status_code, self._reads(reply.request.method)
        said = f"The server answered {status}: {text}"
        if status == 409 and not reads:
            # It is how an API says that an earlier request with this Idempotency-Key still runs.
            after = reply.headers.get("retry-after")
            is_resent = self._is_repeatable and (ctx.attempt > 1 or ctx.checkpoint == _INTERRUPTED)
            if is_resent or after or "idempoten" in text.lower():
                return RetryLater(said, after=after or min(2**ctx.attempt, 60), alone=True)
        if status < 500:
            return ToolError(said, code=f"http_{status}")
        if reads and (self.hosts.are_several or status not in _HOST_IS_DOWN):
            return RetryLater(said, alone=True)  # it says nothing of other URLs, so the breaker does not count it
        return OutcomeUnknown(said, alone=status not in _HOST_IS_DOWN)

    async def _read(self, reply: httpx.Response, chunks: AsyncIterator[bytes]) -> tuple[bytes, bool]:
        data, most = bytearray(), self._max_bytes + PAST_THE_CUT
        try:
            async for chunk in chunks:
                data += chunk
                if len(data) >= most:
                    return bytes(data), False
        except httpx.RequestError as error:
            if self._reads(reply.request.method):
                raise OutcomeUnknown("The server's answer broke off.") from error
            return bytes(data), False  # the status has already said how the write ended
        return bytes(data), True
