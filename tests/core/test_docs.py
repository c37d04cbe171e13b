"""Pages whose first example is a tools module, and whose other examples are planners that use it."""

import subprocess
import sys

import pytest

from tests.support.docs import examples


@pytest.mark.parametrize("page", ["docs/governance.md", "docs/from-celery.md"])
def test_the_examples_run(pool, page):
    tools, *planners = examples(page)
    (pool.folder / "tools.py").write_text(tools)
    settings = {}
    for policy in examples(page, "toml"):
        settings["policy"] = pool.folder / "policy.toml"
        settings["policy"].write_text(policy)
    pool.worker("tools", cwd=pool.folder, **settings)
    done = subprocess.run([sys.executable, "-c", "\n".join(planners)], env=pool.env, capture_output=True, text=True)
    assert planners and done.returncode == 0, done.stderr
