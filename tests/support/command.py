"""`executor-pool` in the test's own process, which spares it a start."""

import json
from functools import cache

import typer.testing
from typer.testing import CliRunner

from executor_pool.cli import make_app
from planner_client.core.errors import PoolError

typer.testing._get_command = cache(typer.main.get_command)  # or every call would build all the commands anew
app = make_app()


def command(*words, code=0, **options):
    """Returns its output, parsed after --json, or its error."""
    done = CliRunner().invoke(app, list(map(str, words)), **options)
    if not isinstance(done.exception, PoolError | SystemExit | None):
        raise done.exception
    assert done.exit_code == code, f"{done.output} {done.exception}"
    if isinstance(done.exception, PoolError):
        return str(done.exception)
    return json.loads(done.stdout) if "--json" in words else done.output


def attempt(*words, **options):
    """Returns whether it succeeded, and its output with any error."""
    done = CliRunner().invoke(app, list(map(str, words)), **options)
    if not isinstance(done.exception, PoolError | SystemExit | None):
        raise done.exception
    return done.exit_code == 0, done.output + (str(done.exception) if isinstance(done.exception, PoolError) else "")
