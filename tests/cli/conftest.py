import sys
from types import SimpleNamespace

import pytest

from executor_pool.cli import main, output


@pytest.fixture(scope="module")
def served(module_pool):
    module_pool.worker("tests.cli.tools")
    return module_pool


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, in an empty folder, on the given pool."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(output.console, "_width", 200)

    def run(pool, *words):
        monkeypatch.setenv("EXECUTOR_POOL_REDIS_URL", pool.url)
        monkeypatch.setenv("EXECUTOR_POOL_NAMESPACE", pool.namespace)
        monkeypatch.delenv("EXECUTOR_POOL_DATABASE_URL", raising=False)
        monkeypatch.setattr(sys, "argv", ["executor-pool", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=int(ended.value.code), out=out, err=err)

    return run


@pytest.fixture
def cli(run, served):
    return lambda *words: run(served, *words)
