"""Adds a description's operations to a registry."""

import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Unpack

import httpx

from planner_client.core import codec
from planner_client.core.errors import ConfigError, did_you_mean

from ...tools.context import Context
from ...tools.options import ToolOptions
from ...tools.registry import Registry, add_resource, is_taken
from ...tools.signals import ToolError
from .. import _mounts
from .._common import MAX_BYTES, listed, register
from .._hosts import Hosts
from .._http import MAX_FILE_BYTES, HttpSender, Session
from .._secrets import secrets_within
from .document import Document, Odd, Source, objects_in
from .endpoints import Endpoint, Listed, list_operations
from .logins import Login, key_logins, login_for
from .schemas import Schemas
from .shapes import Operation
from .styles import as_query, escape

_log = logging.getLogger(__name__)

_ACCEPT = "application/json, */*;q=0.5"


class OpenAPIOptions(ToolOptions, total=False):
    """`rate`, `concurrency` and `pace` count an API's tools together; other tool options apply to each."""

    include: str | Iterable[str]
    exclude: str | Iterable[str]
    overrides: Mapping[str, ToolOptions]
    prefix: str
    headers: Mapping[str, str]
    credentials: Callable[[Context], Mapping[str, str] | Awaitable[Mapping[str, str]]]
    max_bytes: int
    max_file_bytes: int


def mount_openapi(
    registry: Registry, description: Source, /, *, base_url: str, **options: Unpack[OpenAPIOptions]
) -> dict[str, str]:
    """Adds a tool for each operation of an OpenAPI description, which is a JSON or YAML file, or a dict.

    Requests go to `base_url`, whatever servers the description names. Returns the operations that had to be
    left out, each with the reason.
    """
    shown = "OpenAPI description" if isinstance(description, Mapping) else str(description).partition("?")[0][:200]
    try:
        _mounts.check_options(options, OpenAPIOptions.__annotations__)
        left_out = _Mount(registry, Document(description), _base(base_url), options).add_all()
    except ConfigError as error:
        raise ConfigError(f"{shown}: {error}") from None
    for name, fault in left_out.items():
        _log.warning("%s: the operation %r is left out. %s", shown, name, fault)
    return left_out


@dataclass(frozen=True)
class _Caller:
    """The function of one tool."""

    endpoint: Endpoint
    sender: HttpSender
    base: httpx.URL
    login: Login | None

    @property
    def takes_files(self) -> bool:
        return self.endpoint.takes_files

    async def __call__(self, ctx: Context, arguments: dict[str, Any]) -> dict[str, Any]:
        request = self.endpoint.request(arguments)
        own = self.login.query(ctx) if self.login else []
        own += [(escape(name), escape(text)) for name, text in self.base.params.multi_items()]
        if {name for name, _ in own} & {name for name, _ in request.query}:  # as the field of an exploded object
            raise ToolError("The call names a query parameter that the tool sets itself.", code="invalid_arguments")
        query = as_query([*own, *request.query])
        url = str(self.base.copy_with(query=None)).rstrip("/") + request.path
        headers = {"Accept": _ACCEPT, **request.headers}
        return await self.sender.send(ctx, self.endpoint.method, url, query, headers=headers, **request.body)


class _Mount:
    def __init__(self, registry: Registry, document: Document, base: httpx.URL, options: OpenAPIOptions) -> None:
        self._registry, self._document, self._base, self._options = registry, document, base, options
        self._schemas, self._logins, self._session = Schemas(document), key_logins(document), Session()
        self._common = _mounts.for_each_tool(f"api.{options.get('prefix', '')}{base.netloc.decode()}", options)
        self._fixed = {
            *((login.place, login.name.lower()) for login in self._logins.values()),
            *(("header", name.lower()) for name in options.get("headers", ())),
            *(("query", name.lower()) for name in base.params),
        }
        self._left_out: dict[str, str] = {}

    def add_all(self) -> dict[str, str]:
        found = list_operations(self._document)
        names = _mounts.tool_names(self._options.get("prefix", ""), [each.name for each in found])
        operations: list[tuple[Listed, Operation]] = []
        for each in self._chosen(found):
            try:
                operations.append((each, each.read(self._document)))
            except Odd as error:
                self._leave_out(each, str(error))
        server, added = self._server([operation for _, operation in operations]), 0
        for each, operation in operations:
            try:
                self._check_server(operation, server)
                self._add(each, operation, names[each.name])
                added += 1
            except Odd as error:
                self._leave_out(each, str(error))
        if not added:
            why = "".join(f" {name}: {fault}" for name, fault in list(self._left_out.items())[:3])
            raise ConfigError(f"It has no operation to mount.{why}")
        add_resource(self._registry, self._session.open)
        return self._left_out

    def _leave_out(self, listed: Listed, fault: str) -> None:
        self._left_out[codec.clean(listed.name, 200)] = codec.clean(fault, 600)

    def _chosen(self, found: list[Listed]) -> list[Listed]:
        """A pattern that matches nothing is refused, since it was meant to choose or to guard some operation."""
        given: Any = self._options
        include, exclude = (listed(it, given[it], "*Contact*") if it in given else [] for it in ("include", "exclude"))
        for pattern in (*include, *exclude, *given.get("overrides", ())):
            if not any(each.matches(pattern) for each in found):
                hint = did_you_mean(pattern, [text for each in found for text in (each.name, each.route)])
                raise ConfigError(f"No operation matches {pattern!r}.{hint}")
        wanted = (each for each in found if not include or any(map(each.matches, include)))
        return [each for each in wanted if not any(map(each.matches, exclude))]

    def _server(self, operations: list[Operation]) -> set[str]:
        """The description's URLs for the server that `base_url` stands for: its main one, if an operation has that."""
        main = {str(each.get("url")) for each in objects_in(self._document.root.get("servers"))}
        if any(not each.servers or main & {server.url for server in each.servers} for each in operations):
            return main
        return {url for url, _ in Counter(server.url for each in operations for server in each.servers).most_common(1)}

    @staticmethod
    def _check_server(operation: Operation, urls: set[str]) -> None:
        if operation.servers and not any(server.url in urls for server in operation.servers):
            raise Odd(
                f"It is on another server, {operation.servers[0].url}. Mount it apart, with include= and its base_url=."
            )

    def _add(self, listed: Listed, operation: Operation, name: str) -> None:
        try:
            endpoint = Endpoint(listed, operation, self._schemas, self._fixed)
            codec.encode(endpoint.schema, most=_mounts.MAX_SCHEMA_BYTES)
        except RecursionError:
            raise Odd("Its schema is nested too deeply.") from None
        except ValueError as error:
            raise Odd(f"Its schema {error if isinstance(error, codec.NotJSON) else 'is not JSON'}.") from None
        given = {"name": name, "description": endpoint.description or listed.route, "effect": "write", **self._common}
        if listed.method == "GET":
            given["effect"] = "read"
        for pattern, own in self._options.get("overrides", {}).items():
            given = _mounts.overridden(given, own) if listed.matches(pattern) else given
        if given["name"] == name and is_taken(self._registry, name):
            raise Odd(f"The name {name} is taken. Give it another in overrides=, or give the mount a prefix=.")
        login = self._login(operation)
        max_bytes = self._options.get("max_bytes", MAX_BYTES)
        max_file_bytes = self._options.get("max_file_bytes", MAX_FILE_BYTES)
        sender = HttpSender(self._session, self._hosts(login), max_bytes, max_file_bytes, given)  # type: ignore[arg-type]
        caller = _Caller(endpoint, sender, self._base, login)
        try:
            register(self._registry, caller, given, sender.defaults, endpoint.schema)  # type: ignore[arg-type]
        except Exception:
            if fault := _mounts.schema_fault(endpoint.schema, "schema"):
                raise Odd(fault) from None
            raise

    def _login(self, operation: Operation) -> Login | None:
        if not (account := self._options.get("account")) or "credentials" in self._options:
            return None
        return Login() if getattr(account, "uses_oauth", True) else login_for(self._logins, operation.security)

    def _hosts(self, login: Login | None) -> Hosts:
        origin, options = f"{self._base.scheme}://{self._base.netloc.decode()}", self._options
        credentials = login.headers if login else options.get("credentials")
        hosts = Hosts(origin, credentials and {origin: credentials}, options.get("headers"), options.get("account"))
        hosts.secrets += secrets_within(self._base.raw_path.decode().lstrip("/"))  # or it passes for a file's path
        return hosts


def _base(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text.strip())
    except (httpx.InvalidURL, AttributeError):
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or url.fragment or set(text) & set("{}*"):
        raise ConfigError("base_url must be the whole URL that comes before each path, like 'https://crm.example/v2'.")
    if url.userinfo:
        raise ConfigError("base_url has a login in it. Pass that in headers=.")
    return url
