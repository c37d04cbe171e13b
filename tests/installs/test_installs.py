"""The two wheels, used outside the checkout. `.ci/installs` runs these tests on real installs too."""

import json
import os
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from executor_pool.local.servers import free_port

from ..faults.conftest import start_redis  # noqa: F401
from ..faults.test_setups import certificate, tls  # noqa: F401
from ..support.pool import Pool
from ..support.processes import ROOT
from .planner import KEYED


def built(project, folder):
    """The folder into which the project's wheel was unpacked."""
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=project, check=True)
    zipfile.ZipFile(*folder.glob("*.whl")).extractall(folder / "site")
    return folder / "site"


def needs(distribution):
    """All that an install of it brings, by name."""
    found = {}
    for wanted in map(Requirement, distribution.requires or []):
        if not wanted.marker or wanted.marker.evaluate({"extra": ""}):
            found[wanted.name] = metadata.distribution(wanted.name)
            found |= needs(found[wanted.name])
    return found


def files_in(folder):
    """A killed process can leave a temporary file among the bytecode."""
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {path for path in files if "__pycache__" not in path.parts}


@pytest.fixture(scope="module")
def client_site(tmp_path_factory):
    return built(ROOT / "planner_client", tmp_path_factory.mktemp("client"))


@pytest.fixture(scope="module")
def light_python(client_site, tmp_path_factory):
    """A Python that has the client's wheel, what that declares, and nothing else."""
    if given := os.environ.get("LIGHT_PYTHON"):
        return given
    venv = tmp_path_factory.mktemp("venv")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (site,) = venv.glob("lib/*/site-packages")
    (client,) = metadata.distributions(path=[str(client_site)])
    brought = [client, *needs(client).values()]
    assert len(brought) <= 12 and not {"celery", "kombu"} & needs(client).keys()
    for each in brought:
        for top in {file.parts[0] for file in each.files} - {"..", "__pycache__"}:
            (site / top).symlink_to(each.locate_file(top))
    return venv / "bin/python"


def test_the_client_alone_works_through_sentinel_and_tls_and_makes_the_same_keys(
    light_python,
    start_redis,  # noqa: F811
    certificate,  # noqa: F811
    tmp_path,
):
    port, sentinel_port = free_port(), free_port()
    settings, options = tls(certificate, port)
    plain = start_redis(settings=settings).url
    start_redis(sentinel_of=port, settings=[*tls(certificate, sentinel_port)[0], "tls-replication yes"])
    (tmp_path / "planner.py").write_text((ROOT / "tests/installs/planner.py").read_text())
    with Pool(plain, tmp_path) as pool, pool.sync_client("light") as client:
        pool.worker("tests.installs.tools")
        first = client.call("note", KEYED, key="k").id
        for url in (plain, f"sentinel+tls://127.0.0.1:{sentinel_port}/main?{options}"):
            command, env = [light_python, "-I", "-W", "error", "planner.py"], {"EXECUTOR_POOL_REDIS_URL": url}
            done = subprocess.run(command, cwd=tmp_path, env=pool.env | env, capture_output=True, text=True)
            assert (done.returncode, done.stderr) == (0, ""), done.stderr
            seen = json.loads(done.stdout)
            assert "site-packages" in seen.pop("from")
            assert seen == {
                "lengths": 420_000,
                "wrong": "invalid_arguments",
                "later": "cancelled",
                "unscheduled": True,
                "answer": "Done.",
                "keyed": first,
            }


def test_the_pools_wheel_holds_the_client_and_asks_no_index_for_it(client_site, tmp_path):
    site = built(ROOT, tmp_path)
    assert files_in(site / "planner_client") == files_in(client_site / "planner_client")
    assert files_in(site / "executor_pool") == files_in(ROOT / "executor_pool")
    of_the_build = {Path("LICENSE"), Path("pyproject.toml")}
    assert files_in(site / "planner_client") == files_in(ROOT / "planner_client") - of_the_build
    (pool,) = metadata.distributions(path=[str(site)])
    assert not [wanted for wanted in map(Requirement, pool.requires) if "executor" in wanted.name]
    assert not [wanted for wanted in map(Requirement, pool.requires) if "planner" in wanted.name]


def test_the_two_projects_agree():
    pool, client = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"] for folder in (ROOT, ROOT / "planner_client")
    )
    assert [client[field] for field in ("version", "requires-python")] == [pool["version"], pool["requires-python"]]
    for extra, wanted in client["optional-dependencies"].items():
        assert set(wanted) <= {*pool["dependencies"], *pool["optional-dependencies"][extra]}
    assert (ROOT / "planner_client/LICENSE").read_text() == (ROOT / "LICENSE").read_text()
