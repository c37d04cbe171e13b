"""The OpenAPI description is true, and enough to write a planner from."""

import json
import shutil
import subprocess
from contextlib import closing

import pytest

from executor_pool.access.identity import Identity
from executor_pool.access.tokens import Tokens
from executor_pool.audit.database import Database
from executor_pool.audit.location import Location

from ..support.docs import examples
from ..support.processes import ROOT
from .support import serve, token

# A request that fits the description may still be refused, as a message that is no model's turn is.
NOT_PROMISED = "positive_data_acceptance"
CONFIG = f"""
headers = {{ Authorization = "Bearer {token("fuzzer")}" }}

[[operations]]
include-tag = "approvals"
headers = {{ Authorization = "Bearer {token("on-call")}" }}

[[operations]]  # they would wait for as long as they are asked to
include-operation-id = ["follow_events", "get_state"]
parameters = {{ wait = 0 }}
"""


def run(*command, cwd, env=None):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.skipif(not shutil.which("schemathesis"), reason="needs schemathesis")
def test_schemathesis_finds_no_fault(shared, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    with closing(Database(Location.resolve(audit_url := f"sqlite:///{tmp_path}/audit.db"))) as audit:
        audit.migrate()
    server, api = serve(shared, database_url=audit_url)
    said = run(
        *("schemathesis", "run", f"{api}/openapi.json", "--checks", "all", "--exclude-checks", NOT_PROMISED),
        *("--phases", "coverage,fuzzing", "--max-examples", "10", "--seed", "1"),
        *("--suppress-health-check", "all"),
        cwd=tmp_path,
    )
    assert "passed" in said and "Traceback" not in server.log
    server.kill()


@pytest.mark.skipif(not shutil.which("npm"), reason="needs Node.js")
def test_the_typescript_planner_compiles_against_the_description_and_runs(shared, tmp_path):
    left_over = shutil.ignore_patterns("node_modules", "dist", "pool.d.ts")
    folder = shutil.copytree(ROOT / "examples/typescript", tmp_path / "planner", ignore=left_over)
    env = {**shared.env, "POOL_URL": shared.api, "POOL_TOKEN": token("acme")}
    run("npm", "install", "--prefer-offline", "--no-audit", "--no-fund", "--ignore-scripts", cwd=folder)
    first = run("npm", "start", "--silent", "--", "ts-1", "charge", '{"name": "typed"}', cwd=folder, env=env)
    again = run("node", "dist/planner.js", "ts-1", "charge", '{"name": "typed"}', cwd=folder, env=env)
    assert '"tenant":"acme"' in first and first.endswith(again) and "Calls spent: 1" in again
    assert len(shared.effects("typed")) == 1


def test_the_manuals_tokens_and_first_call_work(shared, tmp_path):
    (tmp_path / "tokens.toml").write_text(examples("docs/http-api.md", "toml")[0].replace("TOKEN", "t" * 24))
    assert Tokens(tmp_path / "tokens.toml").identify("t" * 24 + "-5") == Identity("approver", "acme-desk", ("acme",))
    env = {**shared.env, "POOL_URL": shared.api, "POOL_TOKEN": token("support")}
    answer = json.loads(run("sh", "-c", examples("docs/http-api.md", "sh")[1], cwd=tmp_path, env=env))
    assert {**answer, "id": "…"} == json.loads(examples("docs/http-api.md", "json")[0])
