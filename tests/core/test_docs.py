"""The manual is true: its examples run, its links lead somewhere, and its reference leaves nothing out."""

import importlib
import inspect
import re
import runpy
import subprocess
import sys

import pytest
import typer.main

from executor_pool.settings import Settings
from executor_pool.tools.options import Options, ToolOptions
from tests.support.command import app
from tests.support.docs import examples
from tests.support.processes import ROOT

from .test_public_names import MODULES, commands

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/governance.md",
        "docs/tenants.md",
        "docs/from-celery.md",
        "docs/workers.md",
        "docs/limits.md",
        "docs/waiting.md",
        "docs/files.md",
        "docs/programs.md",
    ],
)
def test_the_examples_run(pool, page):
    """A page's first example is a tools module, and the others are planners that use it."""
    tools, *planners = examples(page)
    (pool.folder / "tools.py").write_text(tools)
    settings = {"secret_key": "ab" * 32}
    for policy in examples(page, "toml"):
        settings["policy"] = pool.folder / "policy.toml"
        settings["policy"].write_text(policy)
    pool.worker("tools", cwd=pool.folder, **settings)
    done = pool.run(sys.executable, "-c", "\n".join(planners))
    assert planners and all(output == done.stdout for output in examples(page, "text"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_tests_exist(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"(?s)```.*?```", "", text)):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
    tests = "".join(file.read_text() for file in ROOT.glob("tests/**/test_*.py"))
    assert [name for name in re.findall(r"`(test_\w+)`", text) if f"def {name}(" not in tests] == []


def test_the_reference_names_every_option_and_setting():
    reference = (ROOT / "docs/reference.md").read_text()
    assert Options.model_fields.keys() == ToolOptions.__annotations__.keys()
    names = [*Options.model_fields, *map(str.upper, Settings.model_fields)]
    assert [name for name in names if not re.search(rf"`{name}[` ]", reference)] == []


def test_the_generated_pages_name_every_command_flag_route_and_public_module():
    overview = (ROOT / "docs/commands.md").read_text()
    page = (ROOT / "reference/commands.md").read_text()
    sections = dict(re.findall(r"(?ms)^## +([^\n]+)(.*?)(?=^## |\Z)", page))
    for words, flags in commands(typer.main.get_command(app)):
        assert f"`{words.split()[0]}`" in overview
        assert [name for flag in flags for name in flag.opts if not re.search(f"{name}[`,]", sections[words])] == []

    page = (ROOT / "reference/http-routes.md").read_text()
    assert "| `tool` | string | required |" in page and "- Body: [NewCall](#newcall)" in page
    for route in re.findall(r"`((?:GET|PUT|POST|DELETE) /v1/[^`?]*)", (ROOT / "docs/http-api.md").read_text()):
        assert re.sub("{.*?}", "{}", f"### `{route}`") in re.sub("{.*?}", "{}", page)

    sections = dict(re.findall(r"(?ms)^## ([^\n]+)(.*?)(?=^## |\Z)", (ROOT / "reference/python-api.md").read_text()))
    assert sorted(sections) == sorted(MODULES)
    for module in map(importlib.import_module, MODULES):
        names = [name for name in module.__all__ if not inspect.ismodule(getattr(module, name))]
        assert [name for name in names if f"### {name}\n" not in sections[module.__name__]] == []


def test_the_generated_pages_are_up_to_date():
    pages = runpy.run_path(str(ROOT / "reference/generate.py"))["pages"]()
    stale = [file.name for file, text in pages.items() if file.read_text(encoding="utf-8") != text]
    assert not stale, "Run `make reference`."


def test_the_site_is_not_built_with_a_broken_link(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/page.md").write_text("[a](gone.md) [b](#nowhere) [c](../gone.py) [fine](../LICENSE)")
    hook = ROOT / "docs/hooks/repository.py"
    (tmp_path / "mkdocs.yml").write_text(
        f"{{INHERIT: {ROOT}/mkdocs.yml, nav: [page.md], plugins: [], hooks: [{hook}]}}"
    )
    done = subprocess.run([sys.executable, "-m", "mkdocs", "build"], cwd=tmp_path, capture_output=True, text=True)
    broken = re.findall(r"WARNING.* 'page.md' contains a link '(.*?)'", done.stderr)
    assert done.returncode and sorted(broken) == ["#nowhere", "gone.md", "source/gone.py.txt"], done.stderr
