"""What the ready-made tools share."""

from collections.abc import Callable, Iterable
from importlib.util import find_spec
from typing import Any

from planner_client.core.errors import ConfigError

from ..tools.options import ToolOptions
from ..tools.registry import Registry

MAX_BYTES = 100_000


def register(
    registry: Registry,
    function: Callable[..., Any],
    given: ToolOptions,
    defaults: ToolOptions,
    schema: dict[str, Any] | None = None,
) -> None:
    """Adds a ready-made tool. Its output comes from outside, so it is untrusted unless an option says otherwise."""
    options: ToolOptions = {"untrusted": True, **defaults, **given}
    registry.add(function, schema=schema, **options)


def listed(what: str, values: str | Iterable[str], example: str) -> list[str]:
    """An allow-list, of which one entry may be given bare."""
    entries = [values] if isinstance(values, str) else list(values)
    if not entries or not all(isinstance(entry, str) and entry.strip() for entry in entries):
        raise ConfigError(f"{what} must list at least one, each as text, like [{example!r}].")
    return [entry.strip() for entry in entries]


def check_positive(**figures: float) -> None:
    for name, figure in figures.items():
        kinds = (int, float) if name.endswith(("timeout", "seconds")) else (int,)
        if type(figure) not in kinds or not 0 < figure < 1e9:
            raise ConfigError(f"{name} must be a {'whole ' * (float not in kinds)}number above 0, not {figure!r}.")


def require(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise ConfigError(f"This needs {module}. In the pool's clone, install its extra: pip install '.[{extra}]'")
