"""Reads an OpenAPI description, and follows the references within it."""

import json
import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import yaml
from yaml.composer import Composer

from planner_client.core.errors import ConfigError

Source = str | PathLike[str] | Mapping[str, Any]

_MAX_BYTES = 100_000_000
_MOST_ALIASED = 1_000_000  # values that aliases may stand for, beyond those that the file writes out
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?",
    "merge": "<<",
}


class Odd(Exception):
    """An operation cannot become a tool. The message says why."""


class _Loader(Composer, yaml.CSafeLoader):
    """YAML 1.2, as OpenAPI asks: `no`, `on`, `12:30` and dates are text.

    Python's composer is in front of the C one, which would crash the process on deep nesting.
    """

    yaml_implicit_resolvers = {  # noqa: RUF012
        None: [(f"tag:yaml.org,2002:{kind}", re.compile(f"(?:{form})$")) for kind, form in _SCALARS.items()]
    }

    def __init__(self, data: bytes) -> None:
        yaml.CSafeLoader.__init__(self, data)
        Composer.__init__(self)
        self._written = self._aliased = 0
        self._sizes: dict[str, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event: Any = self.peek_event()
        before = self._written + self._aliased
        node = super().compose_node(parent, index)
        if not isinstance(event, yaml.AliasEvent):
            self._written += 1
            if event.anchor:
                self._sizes[event.anchor] = self._written + self._aliased - before
        elif event.anchor not in self._sizes:
            raise ValueError(f"the alias *{event.anchor} is within what it stands for. Use $ref for that")
        elif (aliased := self._aliased + self._sizes[event.anchor]) > _MOST_ALIASED:
            raise ValueError(f"its aliases stand for over {_MOST_ALIASED:,} values, which is the limit")
        else:
            self._aliased = aliased
        return node


class Document:
    def __init__(self, source: Source) -> None:
        root = source if isinstance(source, Mapping) else _read(source)
        if not (isinstance(root, Mapping) and root.keys() & {"openapi", "swagger"}):
            raise ConfigError('It is no OpenAPI description, which has a field "openapi" at its top.')
        version = str(root.get("openapi", root.get("swagger")))
        if not re.match(r"3\.[01]\b", version):
            raise ConfigError(f"It has version {version[:20]!r} of OpenAPI. Convert it to 3.0 or 3.1.")
        if not isinstance(root.get("paths"), Mapping):
            raise ConfigError('It has no "paths", and so no operations.')
        self.root: Mapping[str, Any] = root

    def at(self, reference: Any) -> Any:
        """What a `$ref` leads to. Raises `Odd` for any but a pointer into this document.

        `Outline` does this for a tool's schema. It indexes every part, which in a large description takes too long.
        """
        if not (isinstance(reference, str) and reference.startswith("#")):
            raise Odd(f"It refers to {reference!r}, and no other file is read. Bundle the description into one.")
        node: Any = self.root
        try:
            for step in unquote(reference).removeprefix("#/").split("/"):
                name = step.replace("~1", "/").replace("~0", "~")
                node = node[name if name in node else int(name)]
        except (LookupError, TypeError, ValueError):
            raise Odd(f"It refers to {reference!r}, which the description lacks.") from None
        return node

    def resolved(self, node: Any) -> Any:
        """The node, with what it refers to in place of its `$ref`."""
        followed = []
        while isinstance(node, Mapping) and "$ref" in node:
            if (reference := node["$ref"]) in followed:
                raise Odd(f"It refers to {reference!r}, which refers to itself.")
            followed.append(reference)
            own, target = {name: value for name, value in node.items() if name != "$ref"}, self.at(reference)
            node = {**target, **own} if own and isinstance(target, Mapping) else target
        return node


def objects_in(nodes: Any) -> list[Mapping[str, Any]]:
    """The objects in what should be a list of them."""
    return [node for node in nodes if isinstance(node, Mapping)] if isinstance(nodes, list) else []


def _read(source: str | PathLike[str]) -> Any:
    if isinstance(source, str) and re.match(r"https?://", source):
        raise ConfigError("It is not fetched, since all workers must have the same. Save it, and give the file's path.")
    path = Path(source)
    is_json = path.suffix.lower() == ".json"
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ConfigError(f"It has over {_MAX_BYTES:,} bytes, which is the limit.")
        return json.loads(path.read_bytes()) if is_json else yaml.load(path.read_bytes(), _Loader)
    except ConfigError:
        raise
    except OSError as error:
        raise ConfigError(f"It cannot be read: {error.strerror}.") from None
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else " ".join(str(error).split())
        cause = cause.replace(' in "<byte string>",', " at")
        raise ConfigError(f"It cannot be read as {'JSON' if is_json else 'YAML'} in UTF-8: {cause}.") from None
