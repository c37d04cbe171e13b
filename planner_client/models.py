"""Ready models for an `Agent`. Each takes the SDK's client, sync or async, so no SDK is imported here."""

from collections.abc import Callable
from typing import Any

from ._loop.agent import invoke
from ._loop.prompt import Prompt
from ._turns.formats import Reply
from .protocol.errors import ConfigError

__all__ = ["AnthropicMessages", "OpenAIChat", "OpenAIResponses", "Scripted"]


class _Provider:
    def __init__(self, sdk: Any, model: str, **options: Any) -> None:
        """`options`, such as `temperature`, go into every request."""
        self._sdk, self._options = sdk, {"model": model, **options}

    async def _ask(self, create: Callable[..., Any], prompt: Prompt, no_tools: object, **request: Any) -> Any:
        # The tools stay in a last request, because a provider may refuse past calls without them.
        choice = {"tool_choice": no_tools} if prompt.must_answer else {}
        request = {name: value for name, value in request.items() if value}
        return await invoke(create, **{**request, **self._options, **choice})


class OpenAIChat(_Provider):
    """Chat Completions, from OpenAI or from any compatible server that the client's `base_url` names."""

    async def __call__(self, prompt: Prompt) -> Any:
        system = [{"role": "system", "content": prompt.instructions}] if prompt.instructions else []
        messages, tools = system + prompt.to_messages("openai-chat"), prompt.to_tools("openai-chat")
        return await self._ask(self._sdk.chat.completions.create, prompt, "none", messages=messages, tools=tools)


class OpenAIResponses(_Provider):
    async def __call__(self, prompt: Prompt) -> Any:
        items, tools = prompt.to_messages("openai-responses"), prompt.to_tools("openai-responses")
        create = self._sdk.responses.create
        return await self._ask(create, prompt, "none", instructions=prompt.instructions, input=items, tools=tools)


class AnthropicMessages(_Provider):
    """`max_tokens`, which the API requires, is 4,096 unless it is given."""

    async def __call__(self, prompt: Prompt) -> Any:
        return await self._ask(
            self._sdk.messages.create,
            prompt,
            {"type": "none"},
            system=prompt.instructions,
            messages=prompt.to_messages("anthropic"),
            tools=prompt.to_tools("anthropic"),
            max_tokens=4096,
        )


class Scripted:
    """No model at all: it plays back its turns, for tests and examples.

    A turn is a `Reply`, a final answer, a provider's message, or a function from the `Prompt` to one of these.
    It goes by the run's turn number, so a resumed run finds its place in any process.
    """

    def __init__(self, *turns: Reply | str | Callable[[Prompt], Any] | Any) -> None:
        self._turns = turns

    async def __call__(self, prompt: Prompt) -> Any:
        if prompt.turn > len(self._turns):
            raise ConfigError(f"The script has {len(self._turns)} turns, and was asked for turn {prompt.turn}.")
        turn = self._turns[prompt.turn - 1]
        return await invoke(turn, prompt) if callable(turn) else turn
