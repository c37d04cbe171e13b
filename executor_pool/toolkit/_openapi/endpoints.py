"""One operation as a tool sees it: the schema of its arguments, and the request that they make."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import quote, unquote

from pydantic import ValidationError

from planner_client.core import codec
from planner_client.core.errors import ConfigError
from planner_client.core.files import ID_PATTERN

from ...tools.signals import ToolError
from .._hosts import checked_headers
from .._mounts import LONGEST_DESCRIPTION
from .bodies import Body, is_json
from .document import Document, Odd
from .schemas import Node, Schemas
from .shapes import Operation, Parameter
from .styles import Pair, Style, as_query, as_text

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")
_VARIABLE = re.compile(r"\{([^{}]+)\}")
_STYLES = {
    "path": ("simple", "label", "matrix"),
    "query": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
    "header": ("simple",),
    "cookie": ("form",),
}
"""By a parameter's place, with the default first."""
_POOLS_HEADERS = re.compile(
    "accept(-encoding)?|(proxy-)?authorization|connection|content-(encoding|length|type)|cookie|host"
    "|idempotency-key|transfer-encoding|upgrade|x-http-method(-override)?|x-method-override"
)
"""No model sets these."""


@dataclass
class Listed:
    """An operation that has been found, and not yet read."""

    method: str
    path: str
    item: Any
    """What the description has under that path."""
    name: str = ""

    @property
    def route(self) -> str:
        return f"{self.method} {self.path}"

    def matches(self, pattern: str) -> bool:
        return any(pattern == text or fnmatchcase(text.lower(), pattern.lower()) for text in (self.name, self.route))

    def read(self, document: Document) -> Operation:
        """Raises `Odd`."""
        item = document.resolved(self.item)
        if not (isinstance(item, Mapping) and isinstance(own := item.get(self.method.lower()), Mapping)):
            raise Odd("It must be an object, as OpenAPI asks.")
        lists = [each.get("parameters") or [] for each in (item, own)]
        if not all(isinstance(each, list) for each in lists):
            raise Odd("Its parameters must be a list.")
        given = {
            **own,
            "parameters": [document.resolved(parameter) for each in lists for parameter in each],
            "requestBody": document.resolved(own.get("requestBody")),
            "security": own.get("security") or document.root.get("security"),
            "servers": own.get("servers") or item.get("servers"),
        }
        try:
            return Operation.model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            raise Odd(f"Its {'.'.join(map(str, first['loc']))} is not as OpenAPI asks: {first['msg']}.") from None


def list_operations(document: Document) -> list[Listed]:
    """Each is named by its `operationId`. One that has none, or shares it, is named by its method and path."""
    found = []
    for path, given in document.root["paths"].items():
        if str(path).startswith("x-"):
            continue
        try:
            item = document.resolved(given) or {}
        except Odd:
            item = None
        if not isinstance(item, Mapping):
            found.append(Listed("*", str(path), given, str(path)))  # reading it says what is wrong
            continue
        for method in (method for method in item if method in _METHODS):
            name = item[method].get("operationId") if isinstance(item[method], Mapping) else None
            found.append(Listed(method.upper(), str(path), given, str(name or "").strip()))
    uses = Counter(each.name for each in found)
    unnamed = [each for each in found if not each.name or uses[each.name] > 1]
    for each in unnamed:
        each.name = "_".join([each.method.lower(), *re.findall(r"[\w-]+", each.path)])
    uses = Counter(each.name for each in found)
    for each in unnamed:
        each.name += f"_{codec.digest(each.route)[:8]}" * (uses[each.name] > 1)
    return found


@dataclass
class Request:
    path: str
    query: list[Pair] = field(default_factory=list)
    headers: dict[str, str] = field(default_factory=dict)
    body: dict[str, Any] = field(default_factory=dict)


class Endpoint:
    """`fixed` has the place and the lower-case name of each parameter that the mount fills in itself."""

    def __init__(
        self, listed: Listed, operation: Operation, schemas: Schemas, fixed: Collection[tuple[str, str]]
    ) -> None:
        # Some descriptions tell the operations of one path apart by a fragment, or by a part of the query.
        self._path, _, query = listed.path.partition("#")[0].partition("?")
        self._query = quote(query, safe="%=&,:/")
        if not self._path.startswith("/") or _leaves_its_place(self._path) or "{" in query:
            raise Odd("Its path must begin with a slash, and have no step such as `..` and no variable after a `?`.")
        self.method = listed.method
        words = ("Deprecated." * operation.deprecated, operation.summary.strip(), operation.description.strip())
        self.description = codec.clean("\n\n".join(dict.fromkeys(filter(None, words))), LONGEST_DESCRIPTION)
        schemas.begin()
        self._body = Body(operation.body, schemas) if operation.body.content else None
        self._parameters: dict[str, Parameter] = {}
        for parameter in self._open_parameters(operation, fixed):
            self._parameters[self._argument_name(parameter)] = parameter
        fields = {name: _schema_of(parameter, schemas) for name, parameter in self._parameters.items()}
        required = [name for name, each in self._parameters.items() if each.required or each.place == "path"]
        if self._body:
            fields["body"] = self._body.schema
            required += ["body"] * operation.body.required
        self.schema: Node = {"type": "object", "properties": fields, "additionalProperties": False}
        self.schema |= codec.present(**{"required": required or None, "$defs": schemas.definitions() or None})
        self.takes_files = ID_PATTERN in codec.dumps(self.schema)

    def _open_parameters(self, operation: Operation, fixed: Collection[tuple[str, str]]) -> list[Parameter]:
        """Those that a call gives. An operation's own replace those of its path, which stand before them."""
        variables = _VARIABLE.findall(self._path)
        undeclared = [Parameter.model_validate({"name": name, "in": "path"}) for name in variables]
        found = {}
        for each in (*undeclared, *operation.parameters):
            lower = each.name.lower()
            if (each.place, lower) in fixed or (each.place == "header" and _POOLS_HEADERS.fullmatch(lower)):
                continue
            if each.style not in (None, *_STYLES[each.place]):
                raise Odd(f"Its parameter {each.name!r} has the style {each.style}, which is not for a {each.place}.")
            if each.place != "path" or each.name in variables:
                found[each.place, lower if each.place == "header" else each.name] = each
        return list(found.values())

    def _argument_name(self, parameter: Parameter) -> str:
        """An identifier, which every provider takes, and which rules and programs can spell."""
        name = re.sub(r"\W+", "_", parameter.name, flags=re.ASCII)
        name = (name if name == parameter.name else name.strip("_"))[:48]
        if not name.isidentifier() or name in self._parameters or (name == "body" and self._body):
            name = f"{parameter.place}_{name}"
        return f"{name}_{codec.digest(parameter.name)[:8]}" if name in self._parameters else name

    def request(self, arguments: dict[str, Any]) -> Request:
        """Raises `ToolError` for a value that no request can hold."""
        request, variables, cookies = Request(""), {}, []
        for name, parameter in self._parameters.items():
            if (value := arguments.get(name)) is None:
                continue
            style = parameter.style_or("simple" if parameter.place in ("path", "header") else "form")
            if parameter.content:
                value, style = codec.dumps(value) if any(map(is_json, parameter.content)) else as_text(value), Style()
            if parameter.place == "path":
                variables[parameter.name] = style.joined(parameter.name, value)
            elif parameter.place == "header":
                request.headers |= _header(name, parameter.name, style.joined(parameter.name, value, str))
            elif parameter.place == "query":
                request.query += style.pairs(parameter.name, value)
            else:
                cookies += style._replace(allow_reserved=False).pairs(parameter.name, value)
        if cookies:
            request.headers["Cookie"] = as_query(cookies).replace("&", "; ")
        if self._body and "body" in arguments:
            request.body = self._body.written(arguments["body"])
        request.path = self._filled_path(variables) + f"?{self._query}" * bool(self._query)
        return request

    def _filled_path(self, variables: dict[str, str]) -> str:
        """The path with its variables filled in.

        An empty value or `..` is refused, as it would lead to another operation.
        """
        pieces = _VARIABLE.split(self._path)
        pieces[::2] = [quote(literal, safe="/%:@!$&'()*+,;=") for literal in pieces[::2]]
        pieces[1::2] = [variables.get(name, "") for name in pieces[1::2]]
        if not all(text.strip() for text in map(unquote, pieces[1::2])) or _leaves_its_place(path := "".join(pieces)):
            raise ToolError("A value in the path must not be empty, `.` or `..`.", code="invalid_arguments")
        return path


def _leaves_its_place(path: str) -> bool:
    """Some servers decode a path before they resolve it, take a backslash for a slash, or drop what follows a `;`."""
    return any(step.partition(";")[0] in (".", "..") for step in re.split(r"[/\\]", unquote(path)))


def _header(argument: str, name: str, text: str) -> dict[str, str]:
    try:
        return checked_headers({name: text})
    except ConfigError:
        said = f"{argument} is sent as a header, so it must be one line of ASCII text."
        raise ToolError(said, code="invalid_arguments") from None


def _schema_of(parameter: Parameter, schemas: Schemas) -> Node:
    media = next(iter(parameter.content.values()), parameter)
    schema = schemas.convert(media.described) or (
        {} if parameter.content else {"type": ["string", "number", "boolean"]}
    )
    if words := " ".join(dict.fromkeys(filter(None, (parameter.description.strip(), schema.get("description"))))):
        schema["description"] = words
    return schema
