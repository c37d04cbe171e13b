"""A `_name` is used only in the module that defines it. Where others need it, that module has a function for them."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[2]
# What libraries have no public name for. Those of Celery, kombu and Flower are in executor_pool/internals.
OF_LIBRARIES = {
    "_exit",
    "_fetch_response",
    "_get_running_loop",
    "_getframe",
    "_request_outbound",
    "_set_running_loop",
    "_writer",
}
OF_NAMED_TUPLES = {"_asdict", "_field_defaults", "_fields", "_make", "_replace"}


def foreign_names(source):
    defined, used = set(), set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.AnnAssign(ast.Name(name)):
                defined.add(name)
            case ast.Attribute(ast.Name("self" | "cls") | ast.Call(ast.Name("super")), name):
                defined.add(name)
            case ast.Attribute(_, name) if name.startswith("_") and not name.endswith("__"):
                used.add(name)
    return used - defined - OF_LIBRARIES - OF_NAMED_TUPLES


def test_a_foreign_name_is_found():
    assert foreign_names("class A:\n  _own: int\n  def f(self, a, b): return self._base, a._own, b._other") == {
        "_other"
    }


def test_no_module_uses_the_private_names_of_another():
    files = [file for package in ("executor_pool", "planner_client") for file in (ROOT / package).rglob("*.py")]
    found = {file: foreign_names(file.read_bytes()) for file in files if file.parent.name != "internals"}
    assert found and not {file: names for file, names in found.items() if names}
