"""A tool that runs a model's program, which calls the other tools."""

from typing import Any, Unpack

from planner_client.core.errors import ConfigError

from ..tools.context import Context, link_of
from ..tools.options import ToolOptions
from ..tools.programs import ProgramLink
from ..tools.registry import Registry, add_program_runner, add_resource
from ._common import MAX_BYTES, check_positive, require

_MOST_CHARACTERS = 50_000
_NOT_FOR_PROGRAMS = ("effect", "undo", "reconcile", "cache_for", "fallback", "isolation", "max_memory_mb")
_ABOUT = """Run a Python program that calls your other tools. Use it for loops, filters and many calls, since only \
what it returns comes back to you: `value`, its last expression's, and `printed`.

Each tool is an async function with keyword arguments, as its description shows. It gives the tool's output as plain \
lists and dicts, or raises RuntimeError. Use `await` at the top level, and `asyncio.gather` for calls side by side:

items = await asyncio.gather(*[get_item(item_id=each) for each in ids])
[await mark(item_id=item["id"]) for item in items if item["late"]]

Types are checked before anything runs. A call that needs a person's approval waits for it. If the program fails, you \
are told which writes happened: leave those out of the next one.

It is a subset of Python, without `yield`, `del`, subclasses of built-in types, files, network or environment. asyncio \
has only gather, run and sleep. You can import base64, bisect, collections, copy, csv, dataclasses, datetime, decimal, \
functools, hashlib, itertools, json, math, random, re, statistics and typing. The clock stands still. \
Limits: {max_calls:,} calls, {cpu_seconds:g} s of computing, {memory_mb} MB, and a value of {max_bytes:,} bytes."""


def run_code(
    registry: Registry,
    *,
    max_calls: int = 5000,
    cpu_seconds: float = 5,
    memory_mb: int = 64,
    max_bytes: int = MAX_BYTES,
    **options: Unpack[ToolOptions],
) -> None:
    """Adds a tool that runs a Python program, in which each tool that the caller may use is an async function."""
    require("pydantic_monty", "code")
    from ._code_interpreter import Interpreters, ProgramLimits
    from ._code_program import Program

    figures = {"max_calls": max_calls, "cpu_seconds": cpu_seconds, "memory_mb": memory_mb, "max_bytes": max_bytes}
    check_positive(**figures)
    if refused := [name for name in _NOT_FOR_PROGRAMS if name in options]:
        raise ConfigError(f"run_code takes no {refused[0]}=. Each call of a program has its own tool's.")
    interpreters = Interpreters(ProgramLimits(max_calls, cpu_seconds, memory_mb, max_bytes))

    async def run(ctx: Context, arguments: dict[str, Any]) -> dict[str, Any]:
        link = link_of(ctx)
        assert isinstance(link, ProgramLink)
        with link.without_slot():
            return await Program(ctx, link, interpreters, arguments["code"]).run()

    code = {"type": "string", "minLength": 1, "maxLength": _MOST_CHARACTERS, "description": "The program."}
    schema = {"type": "object", "properties": {"code": code}, "required": ["code"], "additionalProperties": False}
    about = _ABOUT.format(**figures)
    defaults: ToolOptions = {"name": "run_code", "description": about, "backoff": (0.1, 5), "breaker": None}
    add_program_runner(registry, run, schema, {**defaults, **options, "effect": "idempotent"})
    add_resource(registry, interpreters.open)
