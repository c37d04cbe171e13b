"""The secrets in a program's code: the texts that it writes out for tools' secret parameters."""

import ast
import io
import tokenize
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import accumulate
from typing import Any

from ..core import codec
from .schemas import Schema

_MOST_READ = 100_000  # characters; longer code is rejected


class ProgramSchema(Schema):
    """The schema of a tool that runs programs. `names` are those of the other tools' secret parameters and fields."""

    def __init__(self, root: dict[str, Any], names: Collection[str]) -> None:
        super().__init__(root)
        self.has_secrets, self._names = bool(names), names

    def mask(self, arguments: Any, found: list[str] | None = None) -> Any:
        code = arguments.get("code") if isinstance(arguments, dict) else None
        if not (isinstance(code, str) and any(name in code for name in self._names)):
            return arguments
        pieces, at = [], 0
        for start, end, secret in _literals(code[:_MOST_READ], self._names):
            pieces += [code[at:start], repr(codec.MASK)]
            at = end
            if found is not None:
                found.append(secret)
        return {**arguments, "code": "".join(pieces) + code[at:]} if pieces else arguments


def secret_names(schema: Any) -> Iterator[str]:
    """The names of the secret parameters and fields in a schema, at any depth."""
    if isinstance(schema, dict):
        for name, part in schema["properties"].items() if isinstance(schema.get("properties"), dict) else ():
            choices = [part, *part.get("anyOf", ())] if isinstance(part, dict) else []
            if any(
                isinstance(one, dict) and (one.get("format") == "password" or one.get("writeOnly")) for one in choices
            ):
                yield name
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from secret_names(part)


def _literals(code: str, names: Collection[str]) -> Iterator[tuple[int, int, str]]:
    """Where each text in `name="text"` or `"name": "text"` starts and ends, and its value.

    It goes by Python's own tokens, so that no code can pass for a secret and hide from an approver.
    """
    lines = io.StringIO(code, newline="").readlines()
    offsets = [0, *accumulate(map(len, lines))]
    read = (line.rstrip("\r\n") + "\n" for line in lines)
    name = sign = ""
    with suppress(tokenize.TokenError, SyntaxError):  # code that cannot be read to its end does not run
        for token in tokenize.generate_tokens(read.__next__):
            if token.type == tokenize.STRING and sign in ("=", ":") and name.strip("'\"") in names:
                with suppress(ValueError):  # an f-string, which may hold calls
                    start, end = (offsets[line - 1] + column for line, column in (token.start, token.end))
                    yield start, end, str(ast.literal_eval(token.string))
            name, sign = sign, token.string
