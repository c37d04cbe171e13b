"""Flower's own options, from FLOWER_* and flowerconfig.py, with safer defaults."""

import ast
import os
from difflib import get_close_matches
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from tornado.options import Error as OptionError

from planner_client.core.errors import ConfigError

from ..internals import flower

_LOGIN_FORM = "FLOWER_BASIC_AUTH=user:password, with commas between users"
_RESTRICTIONS = {
    **{name: f"FLOWER_{name.upper()}" for name in ("basic_auth", "auth", "read_only", "certfile", "keyfile")},
    **{name: f"EXECUTOR_POOL_FLOWER_{name.upper()}" for name in ("operators", "approvers")},
}
_ROWS = 20_000  # Flower sorts all of its rows for each view, and at its own 100,000 holds half a gigabyte


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def has_login(options: Any) -> bool:
    return bool(options.basic_auth or options.auth)


def load_options(host: str | None, port: int | None, url_prefix: str | None) -> Any:
    """What is given here outranks Flower's own settings."""
    flower.check()
    for name, value in list(os.environ.items()):
        # Compose passes on unset variables as empty ones, and Kubernetes sets FLOWER_PORT=tcp://... for a Service.
        if name.startswith("FLOWER_") and (not value.strip() or value.startswith("tcp://")):
            del os.environ[name]
    options = flower.options
    options.max_tasks = _ROWS
    try:
        flower.read_options()
    except (OSError, SyntaxError, ValueError, OptionError) as error:
        raise ConfigError(f"A FLOWER_* variable or Flower's configuration file is wrong: {error}.") from None
    _refuse_near_misses(options)
    options.address = host or options.address or "127.0.0.1"
    options.port = options.port if port is None else port
    options.url_prefix = (url_prefix or options.url_prefix or "").strip("/") or None
    options.basic_auth = [_checked(login.strip()) for login in options.basic_auth or () if login.strip()]
    if not (has_login(options) or is_loopback(options.address)):
        raise ConfigError(
            f"Flower can approve and replay calls, so it listens on {options.address} only with a login. "
            f"Set {_LOGIN_FORM}, or Flower's OAuth options."
        )
    flower.apply_options()
    return options


def _refuse_near_misses(options: Any) -> None:
    """Refuses a misspelt setting. Flower would pass over it, and run without its login or its restriction."""
    known = {name.replace("-", "_") for name in options.as_dict()}
    for variable in os.environ:
        name = variable.lower().removeprefix("flower_")
        if variable.upper().startswith("FLOWER_") and not (variable.startswith("FLOWER_") and name in known):
            for meant in get_close_matches(name, _RESTRICTIONS, 1, 0.8):
                raise ConfigError(f"Flower has no setting {variable}. Did you mean {_RESTRICTIONS[meant]}?")
    if (file := Path(options.conf)).is_file():
        names = (node for node in ast.walk(ast.parse(file.read_bytes())) if isinstance(node, ast.Name))
        for name in {node.id for node in names if isinstance(node.ctx, ast.Store)} - known:
            for meant in get_close_matches(name.lower(), ("basic_auth", "read_only"), 1, 0.85):
                raise ConfigError(f"Flower has no setting {name!r}, which {file} sets. Did you mean {meant!r}?")


def _checked(login: str) -> str:
    user, _, password = login.partition(":")
    if not (user and password):
        raise ConfigError(f"Each login needs a user and a password, without commas in them: {_LOGIN_FORM}.")
    if not login.isascii():
        raise ConfigError("Flower can check only ASCII logins. Choose another user name or password.")
    return login
