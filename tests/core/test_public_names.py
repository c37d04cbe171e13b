"""What programs may rely on. A line of public_names.txt may be added to, but what it says must keep working."""

import importlib
import inspect
from pathlib import Path

import typer.main

from executor_pool.settings import Settings
from executor_pool.tools.options import ToolOptions
from planner_client._scope import RunOptions
from planner_client.core.calls import CallOptions
from tests.support.command import app

PINNED = Path(__file__).with_name("public_names.txt")
MODULES = [
    "planner_client",
    "planner_client.models",
    *(f"planner_client.frameworks.{name}" for name in ("langchain", "openai_agents", "pydantic_ai")),
    "executor_pool",
    "executor_pool.testing",
    "executor_pool.toolkit",
]


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith(("planner_client", "executor_pool"))


def parameters(function):
    signature = inspect.signature(function)
    shown = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else ...)
        for each in signature.parameters.values()
        if each.name not in ("self", "cls") and not each.name.startswith("_")
    ]
    return str(inspect.Signature(shown)).replace("=Ellipsis", "=")


def describe(name, thing):
    if not inspect.isclass(thing):
        yield name + (parameters(thing) if inspect.isfunction(thing) else "")
        return
    made_by_users = is_ours(thing.__init__) and not name.endswith(("Handle", "Run", "Turn"))
    yield name + (parameters(thing.__init__) if made_by_users else "")
    members = {}
    for base in filter(is_ours, reversed(thing.__mro__)):
        members |= dict.fromkeys(inspect.get_annotations(base)) | vars(base)
    for member, value in sorted(members.items()):
        if not member.startswith("_"):
            yield f"{name}.{member}" + (parameters(value) if inspect.isfunction(value) else "")


def commands(group, words=()):
    """Each command's words and flags."""
    for name, command in getattr(group, "commands", {}).items():
        flags = [each for each in command.params if each.param_type_name == "option" and not each.hidden]
        yield " ".join((*words, name)), flags
        yield from commands(command, (*words, name))


def surface():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    for options in (ToolOptions, CallOptions, RunOptions):
        yield f"{options.__name__}: {' '.join(options.__annotations__)}"
    for words, flags in commands(typer.main.get_command(app)):
        yield " ".join(["executor-pool", words, *(name for flag in flags for name in flag.opts + flag.secondary_opts)])
    yield from (f"EXECUTOR_POOL_{name.upper()}" for name in Settings.model_fields)


def test_the_public_names_are_those_pinned():
    """After adding one: python -m tests.core.test_public_names"""
    assert list(surface()) == PINNED.read_text().splitlines()


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()))
