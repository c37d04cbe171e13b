"""Refuses to start on a library that lacks an undocumented part which the pool relies on."""

import pkgutil
from collections.abc import Mapping
from importlib.metadata import version

from planner_client.core.errors import ConfigError

Parts = Mapping[str, str]
"""For each "module" or "module:Class", the names that it must have, with spaces between them."""


def require(library: str, parts: Parts) -> None:
    if missing := [
        f"{owner}.{name}" for owner, names in parts.items() for name in names.split() if _lacks(owner, name)
    ]:
        raise unsupported(library, ", ".join(missing).replace(":", "."))


def unsupported(library: str, missing: str) -> ConfigError:
    return ConfigError(
        f"executor-pool cannot run on {library} {version(library)}, which lacks {missing}. "
        f"Install a version of {library} that executor-pool allows: `pip check` names the range."
    )


def _lacks(owner: str, name: str) -> bool:
    try:
        found = pkgutil.resolve_name(owner)
    except (ImportError, AttributeError):
        return True
    # A class does not show the attributes of its instances, but the code of its `__init__` names them.
    initializer = getattr(found.__init__, "__code__", None)
    return not (hasattr(found, name) or (initializer and name in initializer.co_names))
