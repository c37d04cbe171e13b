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
# Only on a cluster does a call name a key. For that and for `home`, see planner_client/redis/cluster.py.
_FRAME = """#!lua name={name}
local function build()
local prefix, DIGEST = '{prefix}', '{digest}'
{body}
end
local serve
local function entry(is_full)
  return function(keys, arguments)
    if keys[1] and not is_full and redis.call('EXISTS', '{prefix}home') == 0 then
      return redis.error_reply('TRYAGAIN the slot may be half moved')
    end
    serve = serve or build()
    return serve(arguments, is_full)
  end
end
redis.register_function('{name}', entry(false))
redis.register_function{{function_name = '{name}_full', callback = entry(true), flags = {{'allow-oom'}}}}
"""


def pieces(migrates: bool = False) -> list[tuple[Path | None, str]]:
    """The library's body in order: each piece of text, with the file that it is from."""
    modules = {path.stem: path for path in _FOLDER.glob("*/*.lua") if path.parent.name not in _NO_MODULES}
    codes = ", ".join(f"{name} = '{code}'" for name, code in CODES.items())
    constants = f"local FORMAT, REVISION, PROTOCOL, CODES = '{FORMAT}', {REVISION}, {PROTOCOL}, {{{codes}}}\n"
    found: list[tuple[Path | None, str]] = [(None, constants)]
    added = set[Path]()

    def add(path: Path, opening: str | None = None) -> None:
        if path in added:
            return
        added.add(path)
        text = path.read_text(encoding="utf-8")
        for needed in _INCLUDE.findall(text):
            add(modules[needed])
        found.extend([(None, f"{opening}\n"), (path, text), (None, "end\n")] if opening else [(path, text)])

    for name in sorted(modules):
        add(modules[name])
    found.append((None, "local operations = {}\n"))
    for path in sorted(_FOLDER.glob("operations/*.lua")):
        add(path, f"function operations.{path.stem}()")
    if migrates:
        add(_FOLDER / "migrate.lua")
        for path in sorted(_FOLDER.glob("migration/*.lua")):
            add(path, "do")
    add(_FOLDER / "entry.lua")
    return found


@cache
def _body(migrates: bool = False) -> str:
    return _COMMENT_OR_INDENT.sub("", "".join(text for _, text in pieces(migrates)))


@cache
def digest() -> str:
    return hashlib.sha256(_body().encode()).hexdigest()[:16]


def source(address: Address) -> str:
    return _FRAME.format(name=address.function, prefix=address.prefix, digest=digest(), body=_body())


def migration_name(address: Address) -> str:
    return f"{address.function}_migration_{digest()}"


def migration_source(address: Address) -> str:
    return _FRAME.format(name=migration_name(address), prefix=address.prefix, digest=digest(), body=_body(True))
