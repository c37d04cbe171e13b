"""The ledger's Lua, put together as one library of Redis functions for one namespace.

Each file in lua/operations is the body of an operation. A file in another folder is a module, which is run
once. A line `--@include x` puts the module x ahead of the one that says so. The migration has a library of its own.
"""

import hashlib
import re
from functools import cache
from pathlib import Path

from planner_client.core import PROTOCOL
from planner_client.redis.address import Address

from . import FORMAT
from .record import CODES

REVISION = 2
"""Raise it with each release that changes the Lua. Of the workers' libraries, the highest is in force."""

_FOLDER = Path(__file__).parent / "lua"
_NO_MODULES = ("operations", "migration")
_INCLUDE = re.compile(r"^--@include (\w+)$", re.MULTILINE)
_COMMENT_OR_INDENT = re.compile(r"^[ ]*(--.*)?", re.MULTILINE)

# Redis lets a library use nothing but `register_function` while it loads, so the rest waits for the first call.
# Past `maxmemory` it refuses the first of the two functions, and the caller turns to the second.
_FRAME = """#!lua name={name}
local function build()
local prefix, DIGEST = '{prefix}', '{digest}'
{body}
end
local serve
local function entry(is_full)
  return function(_, arguments)
    serve = serve or build()
    return serve(arguments, is_full)
  end
end
redis.register_function('{name}', entry(false))
redis.register_function{{function_name = '{name}_full', callback = entry(true), flags = {{'allow-oom'}}}}
"""


@cache
def _body(migrates: bool = False) -> str:
    modules = {path.stem: path for path in _FOLDER.glob("*/*.lua") if path.parent.name not in _NO_MODULES}
    parts: dict[str, str] = {}

    def add(name: str) -> None:
        text = modules[name].read_text(encoding="utf-8")
        for needed in _INCLUDE.findall(text):
            if needed not in parts:
                add(needed)
        parts.setdefault(name, text)

    for name in sorted(modules):
        add(name)
    codes = ", ".join(f"{name} = '{code}'" for name, code in CODES.items())
    texts = [f"local FORMAT, REVISION, PROTOCOL, CODES = '{FORMAT}', {REVISION}, {PROTOCOL}, {{{codes}}}\n"]
    texts += [*parts.values(), "local operations = {}\n"]
    for path in sorted((_FOLDER / "operations").glob("*.lua")):
        texts.append(f"function operations.{path.stem}()\n{path.read_text(encoding='utf-8')}end\n")
    if migrates:
        texts.append((_FOLDER / "migrate.lua").read_text(encoding="utf-8"))
        texts += [f"do\n{path.read_text(encoding='utf-8')}end\n" for path in sorted(_FOLDER.glob("migration/*.lua"))]
    return _COMMENT_OR_INDENT.sub("", "".join([*texts, (_FOLDER / "entry.lua").read_text(encoding="utf-8")]))


@cache
def digest() -> str:
    return hashlib.sha256(_body().encode()).hexdigest()[:16]


def source(address: Address) -> str:
    return _FRAME.format(name=address.function, prefix=address.prefix, digest=digest(), body=_body())


def migration_name(address: Address) -> str:
    return f"{address.function}_migration"


def migration_source(address: Address) -> str:
    return _FRAME.format(name=migration_name(address), prefix=address.prefix, digest=digest(), body=_body(True))
