"""A call's secrets: masking them, and telling the same call once the pool has let go of them.

An argument is a secret if the tool's schema says so. Any other holds one if the caller gave it as a secret: an
`Input` lists those as `secrets`. A **seal** is a salted digest that stands for an argument with a secret.
"""

from collections.abc import Sequence
from typing import Any

from ..core import codec
from ..core.masking import Secrets
from ..core.wire import Input
from .catalog import ToolSpec
from .values import canonical

_SEALED = ("arguments", "submitted")


def masked(spec: ToolSpec, arguments: Any, secrets: Sequence[str] = ()) -> Any:
    """The arguments as they may be shown: themselves, if they hold no secret."""
    shown = spec.parsed.schema.mask(arguments)
    if not secrets:
        return shown
    mask = Secrets(list(secrets)).mask_value
    return {name: mask(value) for name, value in shown.items()} if isinstance(shown, dict) else mask(shown)


def shown_input(given: Input, parts: dict[str, Any], salt: str, action_id: str) -> str:
    """The text of an input as it may be shown. `parts` are the masked forms of those that hold secrets."""
    shown: dict[str, Any] = {**given, **parts, "masked": True}
    real: dict[str, Any] = dict(given)
    shown.pop("secrets", None)
    shown["seals"] = {
        part: {name: _seal(value, salt, action_id) for name, value in real[part].items() if shown[part][name] != value}
        for part in _SEALED
        if isinstance(real.get(part), dict)
        and isinstance(shown[part], dict)
        and real[part].keys() == shown[part].keys()
    }
    return codec.dumps(shown)


def unsealed(held: Input, arguments: Any, salt: str, action_id: str) -> Input:
    """A masked input, to compare `arguments` with. It has their values where its seals say that it had the same."""
    opened: Any = dict(held)
    offered = arguments if isinstance(arguments, dict) else {}
    for part, seals in held.get("seals", {}).items():
        opened[part] = opened[part] | {
            name: offered[name] if name in offered and _seal(offered[name], salt, action_id) == seal else seal
            for name, seal in seals.items()
        }
    result: Input = opened
    return result


def _seal(value: Any, salt: str, action_id: str) -> str:
    """A number and its text are one value, since a deploy may change an argument's type."""
    value = canonical(value)
    return codec.digest(salt, action_id, str(value) if type(value) in (int, float) else value)
