"""What a call asks of its own user, as an app is to show it."""

from dataclasses import replace

from ..core.codec import dumps
from ..core.results import USER, ActionState
from ..core.wire import PromptForUser
from .defaults import filled, pinned_for


def with_prompt(state: ActionState, prompt: PromptForUser) -> ActionState:
    if "account" in prompt:
        return replace(state, account=prompt["account"], connect_url=prompt.get("connect_url"))
    return replace(state, role=USER, request=prompt["request"], summary=prompt.get("summary") or _in_full(prompt))


def _in_full(prompt: PromptForUser) -> str:
    """The tool and every argument that it will run with, defaults included. Secrets are masked."""
    given, tool = prompt["input"], prompt["tool"]
    arguments = filled(given["arguments"], pinned_for(given, tool))
    return f"{tool}({', '.join(f'{name}={dumps(value)}' for name, value in arguments.items())})"
