"""The undocumented parts of Celery, kombu and Flower: kept in one place, checked at start, and pinned."""

import ast
import pkgutil
import re
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest

import executor_pool
from executor_pool import Registry, create_app
from executor_pool.internals import celery, flower, kombu, kombu_cluster
from executor_pool.monitor.config import load_options
from planner_client import ConfigError

PACKAGE = Path(executor_pool.__file__).parent
PARTS = {"celery": celery.PARTS, "billiard": celery.BILLIARD_PARTS, "kombu": kombu.PARTS, "flower": flower.PARTS}
CHECKED = (*PARTS.values(), kombu_cluster.PARTS)
LISTED = {name for parts in CHECKED for names in parts.values() for name in names.split()}


def private_attributes(path):
    nodes = ast.walk(ast.parse(path.read_text()))
    return {node.attr for node in nodes if isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr)}


@pytest.mark.parametrize(
    ("library", "owner", "name"),
    [
        ("celery", "celery._state", "_set_task_join_will_block"),
        ("celery", "celery.worker.consumer:Consumer", "ensure_connected"),
        ("kombu", "kombu.transport.redis:Channel", "_brpop_start"),
    ],
)
def test_a_library_that_lacks_a_part_is_refused_by_name(monkeypatch, library, owner, name):
    monkeypatch.delattr(pkgutil.resolve_name(owner), name)
    with pytest.raises(ConfigError, match=rf"cannot run on {library} {version(library)}, which lacks \S+\.{name}\. "):
        create_app(Registry())


@pytest.mark.parametrize("owner", ["kombu.transport.redis:Channel", "kombu.transport.redis:Gone", "kombu.gone"])
def test_a_class_or_module_that_is_gone_is_refused_too(monkeypatch, owner):
    monkeypatch.setitem(kombu.PARTS, owner, "never_set")
    with pytest.raises(ConfigError, match="never_set"):
        create_app(Registry())


def test_flower_is_checked_too(monkeypatch):
    monkeypatch.delattr("flower.app.Flower.update_workers")
    with pytest.raises(ConfigError, match=r"cannot run on flower .* lacks flower\.app\.Flower\.update_workers\. "):
        load_options(None, None, None)


def test_a_flower_whose_pages_have_no_place_for_the_tabs_is_refused(monkeypatch, tmp_path):
    (tmp_path / "navbar.html").write_text("<nav></nav>")
    monkeypatch.setitem(flower.urls.settings, "template_path", tmp_path)
    with pytest.raises(ConfigError, match=r"in its template navbar\.html"):
        load_options(None, None, None)


def test_each_private_name_in_use_is_checked():
    used = set().union(*map(private_attributes, (PACKAGE / "internals").glob("*.py")))
    assert used - LISTED == {"_host_app", "_address"}  # the pool's own


def test_no_other_module_uses_one():
    others = [path for path in PACKAGE.rglob("*.py") if path.parent.name != "internals"]
    near_celery = [path for path in others if re.search(r"import.*(celery|kombu|flower)|from celery", path.read_text())]
    assert near_celery
    assert [path.name for path in near_celery if private_attributes(path) & LISTED] == []


@pytest.mark.parametrize("library", PARTS)
def test_the_range_allows_only_the_series_that_is_tested(library):
    dependencies = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text())["project"]["dependencies"]
    major, minor = map(int, version(library).split(".")[:2])
    allowed = rf"{library}(\[\w+\])?>={major}\.{minor}(\.\d+)?,<{major}\.{minor + 1}"
    assert any(re.fullmatch(allowed, dependency) for dependency in dependencies)
