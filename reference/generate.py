"""Writes the pages in this folder from the code: `make reference`. A test fails if they are out of date."""

import html
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe
import typer.main

from executor_pool import cli
from executor_pool.api.app import make_app

Json = dict[str, Any]
ROOT = Path(__file__).parents[1]
MODULES = [
    "executor_pool",
    "executor_pool.testing",
    "executor_pool.toolkit",
    "planner_client",
    "planner_client.models",
    "planner_client.frameworks.langchain",
    "planner_client.frameworks.pydantic_ai",
    "planner_client.frameworks.openai_agents",
]


def table(head: list[str], rows: list[list[str]]) -> str:
    def line(cells: list[str]) -> str:
        return "| " + " | ".join(" ".join(cell.split()) for cell in cells) + " |"

    return "\n".join(map(line, [head, ["---"] * len(head), *rows])) if rows else ""


def commands(group: Any = None, words: str = "executor-pool") -> Iterator[str]:
    for name, command in sorted(getattr(group or typer.main.get_command(cli.make_app()), "commands", {}).items()):
        shown = [each for each in command.params if not each.hidden]
        arguments = [each for each in shown if each.param_type_name == "argument"]
        yield f"##{words.removeprefix('executor-pool')} {name}"
        yield f"```sh\n{' '.join([words, name, *map(spelling, arguments)])}\n```"
        yield prose(command.help)
        rows = [[f"`{spelling(each)}`", default_of(each), prose(each.help)] for each in shown]
        yield table(["argument or flag", "default", "meaning"], rows)
        yield from commands(command, f"{words} {name}")


def spelling(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        name = parameter.name.upper()
        return parameter.metavar or (name if parameter.required else f"[{name}]")
    return ", ".join(parameter.opts + parameter.secondary_opts)


def default_of(parameter: Any) -> str:
    if parameter.required:
        return "required"
    return f"`{parameter.default}`" if parameter.default else ""


def prose(text: str | None) -> str:
    return html.escape(text or "", quote=False).replace("|", "\\|")


def routes() -> Iterator[str]:
    description = make_app(None, None).openapi()  # nothing is served, so it needs no pool and no tokens
    yield "## Requests"
    for path, methods in description["paths"].items():
        for method, route in methods.items():
            yield f"### `{method.upper()} {path}`"
            yield route.get("description", "")
            rows = [
                field(each["name"], each.get("required"), each["schema"] | each, f" in the {each['in']}")
                for each in route.get("parameters", ())
            ]
            yield table(["parameter", "type", "default", "meaning"], rows)
            bodies = {"Body": route.get("requestBody", {})}
            bodies |= {f"Answer {status}": answer for status, answer in route["responses"].items()}
            yield "\n".join(
                f"- {label}: {type_of(content.get('schema', {}))}, as `{media_type}`"
                for label, body in bodies.items()
                for media_type, content in body.get("content", {}).items()
            )
    yield "## Objects"
    for name, schema in sorted(description["components"]["schemas"].items()):
        yield f"### {name}"
        yield schema.get("description", "")
        rows = [
            field(key, key in schema.get("required", ()), each) for key, each in schema.get("properties", {}).items()
        ]
        yield table(["field", "type", "default", "meaning"], rows) or type_of(schema)


def field(name: str, required: bool, schema: Json, place: str = "") -> list[str]:
    default = "required" if required else f"`{json.dumps(schema['default'])}`" if "default" in schema else ""
    return [f"`{name}`{place}", type_of(schema), default, prose(schema.get("description"))]


def type_of(schema: Json) -> str:
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(map(type_of, choices))
    if "enum" in schema:
        return ", ".join(f"`{json.dumps(value)}`" for value in schema["enum"])
    if "items" in schema:
        return f"list of {type_of(schema['items'])}"
    return schema.get("type", "any")


def python_api() -> Iterator[str]:
    """Describes the public names of each module. A name that two modules export comes once."""
    loader = griffe.GriffeLoader(search_paths=[ROOT])
    for package in ("planner_client", "executor_pool"):
        loader.load(package)
    seen = set()
    for path in MODULES:
        module = loader.modules_collection[path]
        yield f"## {path}"
        for name in map(str, module.exports):
            member = module[name]
            if member.is_module:
                continue
            yield f"### {name}"
            if member.canonical_path in seen:
                yield "See the same name above."
                continue
            seen.add(member.canonical_path)
            yield f"```python\n{declaration(member)}\n```"
            yield member.docstring.value if member.docstring else ""
            if member.is_class:
                yield "\n".join(list_item(each) for key, each in member.all_members.items() if is_public(key))


def is_public(name: str) -> bool:
    return not name.startswith("_") and name != "model_config"


def list_item(member: Any) -> str:
    return f"- `{declaration(member)}` {' '.join(member.docstring.value.split()) if member.docstring else ''}".rstrip()


def declaration(member: Any) -> str:
    if member.is_attribute:
        return f"{member.name}: {member.annotation}" if member.annotation else member.name
    if member.is_class:
        return f"class {member.name}({parameters(member)})".removesuffix("()")
    returns = f" -> {member.returns}" if member.returns else ""
    return f"{'async ' * ('async' in member.labels)}def {member.name}({parameters(member)}){returns}"


def parameters(member: Any) -> str:
    stars = {griffe.ParameterKind.var_positional: "*", griffe.ParameterKind.var_keyword: "**"}
    written: list[str] = []
    for each in member.parameters:
        if not is_public(each.name):
            continue
        if each.kind is griffe.ParameterKind.keyword_only and not any(text.startswith("*") for text in written):
            written.append("*")
        annotation = f": {each.annotation}" if each.annotation else ""
        default = f" = {each.default}" if each.default and each.kind not in stars else ""
        written.append(f"{stars.get(each.kind, '')}{each.name}{annotation}{default}")
    return ", ".join(text for text in written if text != "self")


def pages() -> dict[Path, str]:
    """Returns the text that each file in reference/ should have."""
    note = "`make reference` writes this page from the code. Change the code, and not the page."
    writers = {
        "commands": ("Commands", commands),
        "http-routes": ("HTTP routes", routes),
        "python-api": ("Python API", python_api),
    }
    return {
        ROOT / f"reference/{name}.md": "\n\n".join(filter(None, [f"# {title}", note, *write()])) + "\n"
        for name, (title, write) in writers.items()
    }


if __name__ == "__main__":
    for file, text in pages().items():
        file.write_text(text, encoding="utf-8")
