"""`executor-pool dev`."""

import json
import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import cache_from_source
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer

from planner_client.core.errors import ConfigError, NotFound, PoolError
from planner_client.redis.address import DEFAULT_URL, Address

from ..local.servers import is_listening, local_redis
from ..settings import Settings
from ..tools.registry import tools_of
from .children import Children, children, interruptible
from .loading import load_registry
from .options import Namespace, Tools
from .output import complain, say
from .session import operate

commands = typer.Typer()

_FOLDER = Path(".executor-pool")
_SECRET_KEY = "EXECUTOR_POOL_SECRET_KEY"
_LOOPBACK = ("localhost", "127.0.0.1")

Queues = dict[str, str]
"""Each tool's queue."""


@commands.command(rich_help_panel="Try")
def dev(
    tools: Tools,
    redis_url: Annotated[
        str | None, typer.Option(help="Default: EXECUTOR_POOL_REDIS_URL, or local Redis. Started if local and down.")
    ] = None,
    namespace: Namespace = None,
    flower: Annotated[bool, typer.Option(help="Serve Flower.")] = True,
    flower_port: Annotated[int | None, typer.Option(min=1, max=65535, help="Default: 5555, or a free one.")] = None,
    describe: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """Start Redis, a worker, a recorder and Flower on your tools, and reload when a Python file changes."""
    if describe:
        queues = {name: tool.options.queue for name, tool in tools_of(load_registry(tools)).items()}
        print(f"\n{json.dumps(queues)}")
        return
    address = Settings.load(redis_url=redis_url, namespace=namespace).address
    if redis_url is None and urlsplit(address.url).hostname not in _LOOPBACK:
        raise ConfigError(
            f"EXECUTOR_POOL_REDIS_URL names {address.shown}, and dev would publish unfinished tools there. "
            "Unset it, or pass that URL as --redis-url if you mean it."
        )
    env = {**os.environ, "EXECUTOR_POOL_REDIS_URL": address.url, "EXECUTOR_POOL_NAMESPACE": address.namespace}
    env.setdefault("EXECUTOR_POOL_ALLOW_DATA_LOSS", "true")  # a Redis that is already up may be a stock one
    with interruptible(), suppress(KeyboardInterrupt):
        changes = _changes(tools)
        next(changes)  # from here on, no edit is missed
        queues = _describe(tools, env)
        env[_SECRET_KEY] = env.get(_SECRET_KEY) or _own_secret_key()
        with _redis(address) as is_ours, children(_with_files(env) if is_ours else env) as running:
            _start_worker(running, tools, queues)
            running.start("recorder", "recorder")
            if flower:
                _say(f"Flower: http://127.0.0.1:{running.start_flower(flower_port)}/pool/")
            _say("In another terminal: executor-pool call TOOL name=value. Ctrl-C stops everything.")
            for changed in changes:
                for name in running.ended():
                    complain(f"The {name} has stopped." + " Save a file to start it again." * (name == "worker"))
                if changed:
                    before, queues = queues, _reload(running, tools, changed) or queues
                    if is_ours:
                        _retire(address, before.keys() - queues.keys())


def _with_files(env: dict[str, str]) -> dict[str, str]:
    """Files go beside Redis's own, unless the environment names a store."""
    name = "EXECUTOR_POOL_FILES_URL"
    return {**env, name: env.get(name) or (_FOLDER / "files").absolute().as_uri()}


def _make_folder() -> None:
    try:
        _FOLDER.mkdir(exist_ok=True)
        _FOLDER.chmod(0o700)  # it holds the secret key, and Redis's files hold calls' secret arguments
        (_FOLDER / ".gitignore").write_text("*\n")
    except OSError as error:
        raise ConfigError(f"Cannot keep dev's files in {_FOLDER.absolute()}: {error.strerror}.") from None


def _own_secret_key() -> str:
    """A secret key of this folder's own. It is kept, so that users stay connected from one start to the next."""
    _make_folder()
    if not (file := _FOLDER / "secret-key").exists():
        file.write_text(secrets.token_hex(32))
    return file.read_text()


def _say(message: str) -> None:
    say(f"[dev] {message}", "bold cyan")


@contextmanager
def _redis(address: Address) -> Iterator[bool]:
    """Yields whether this command started it."""
    address.connect()  # refuses a URL that cannot be read
    url = urlsplit(address.url)
    plain = url.scheme == "redis" and url.hostname in _LOOPBACK and not url.password
    if not plain or is_listening(url.port or 6379):
        operate(lambda operator: operator.status(), address.url, address.namespace)
        _say(f"Redis: the one already at {address.shown}")
        yield False
        return
    _make_folder()
    with local_redis(url.port or 6379, _FOLDER.absolute()) as which:
        _say(f"Redis: {which} at {address.shown}, with its files in {_FOLDER}")
        if address.url not in (DEFAULT_URL, os.environ.get("EXECUTOR_POOL_REDIS_URL")):
            _say(f"For planners and commands: export EXECUTOR_POOL_REDIS_URL={address.url}")
        yield True


def _changes(tools: str) -> Iterator[list[Path]]:
    """The Python files that have changed, or every so often none."""
    from watchfiles import PythonFilter, watch

    file = Path(tools.partition(":")[0]).resolve()
    folders = {Path.cwd(), file.parent} if file.is_file() and not file.is_relative_to(Path.cwd()) else {Path.cwd()}
    for found in watch(
        *folders, watch_filter=PythonFilter(), rust_timeout=200, yield_on_timeout=True, ignore_permission_denied=True
    ):
        yield sorted({Path(path) for _, path in found})


def _describe(tools: str, env: dict[str, str]) -> Queues:
    """Imports the tools in a new process, since this one would keep their old code."""
    command = [sys.executable, "-m", "executor_pool", "dev", tools, "--describe"]
    done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    lines = [line for line in done.stdout.splitlines() if line.startswith("{")]
    if done.returncode or not lines:
        raise ConfigError(done.stderr.strip().removeprefix("Error: ") or f"{tools} exits when it is imported.")
    queues: Queues = json.loads(lines[-1])
    if not queues:
        raise ConfigError(f"{tools} has no tools. Decorate a function with @registry.tool.")
    return queues


def _start_worker(running: Children, tools: str, queues: Queues) -> None:
    running.start("worker", "worker", tools, "--queues", ",".join(sorted(set(queues.values()))), "--name", "dev")


def _reload(running: Children, tools: str, changed: list[Path]) -> Queues | None:
    _say(f"Reloading, as {os.path.relpath(changed[0])} changed.")
    for path in changed:  # Python would trust its cache after an edit of the same size within the same second
        Path(cache_from_source(str(path))).unlink(missing_ok=True)
    try:
        queues = _describe(tools, running.env)
    except ConfigError as error:
        complain(error)
        _say("Not reloaded: calls still run the code from before. Save again once it is mended.")
        return None
    running.stop("worker")
    _start_worker(running, tools, queues)
    return queues


def _retire(address: Address, names: set[str]) -> None:
    """Retires deleted tools. The catalog would offer them for ever, and their calls would wait for a worker."""
    for name in sorted(names):
        try:
            operate(lambda operator: operator.retire(name, by="dev"), address.url, address.namespace)  # noqa: B023
        except NotFound:
            continue
        except PoolError as error:
            complain(error)
        else:
            _say(f"Retired {name}, which is no longer in the registry.")
