"""Finds the user's registry from `module:name` or a file's path."""

import importlib
import sys
import traceback
from pathlib import Path

from planner_client.core.errors import ConfigError, did_you_mean
from planner_client.redis.address import Address

from ..ledger.listings import recall_listings
from ..tools.registry import Registry, check_registry


def load_registry(target: str, pool: Address | None = None) -> Registry:
    """Imports and checks a registry. `pool` is asked for the tools of mounted servers that are down."""
    name, _, attribute = target.partition(":")
    sys.path.insert(0, str(Path.cwd()))
    if path := Path(name).resolve() if name.endswith(".py") else None:
        if not path.is_file():
            raise ConfigError(f"There is no file {name}.")
        sys.path.insert(0, str(path.parent))
        name = path.stem
    try:
        module = importlib.import_module(name)
    except (Exception, SystemExit) as error:
        raise ConfigError(_explain(name, error)) from None
    if path and path != Path(module.__file__ or "").resolve():
        raise ConfigError(f"{path.name} has the name of another module, {name}, that is in use. Rename the file.")
    found = {key: value for key, value in vars(module).items() if isinstance(value, Registry)}
    if attribute:
        chosen = getattr(module, attribute, None)
        registry = getattr(chosen, "pool_registry", chosen)
    else:
        registry = next(iter(found.values())) if len(found) == 1 else found.get("registry")
    if not isinstance(registry, Registry):
        hint = did_you_mean(attribute, found) or f" It has: {', '.join(found) or 'none'}."
        raise ConfigError(f"{name} has no Registry named {attribute or 'registry'!r}.{hint}")
    if pool:
        recall_listings(pool, registry)
    check_registry(registry)
    return registry


def _explain(name: str, error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
        hint = did_you_mean(name, (path.stem for path in Path.cwd().glob("*.py")))
        return f"There is no module {name!r} in {Path.cwd()} or on the Python path.{hint}"
    ours = (str(Path(__file__).parents[1]), str(Path(importlib.__file__).parent), "<frozen ")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    cause = str(error) if isinstance(error, ConfigError) else "".join(traceback.format_exception_only(error))
    return f"{name} failed to import.\n{''.join(traceback.format_list(frames))}{cause}".rstrip()
