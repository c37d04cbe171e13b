"""Ready models for an `Agent`. Each takes the SDK's client, sync or async, so no SDK is imported here."""

from collections.abc import AsyncIterable, Callable
from typing import Any

from .agent.agent import invoke
from .agent.prompt import Prompt
from .core.codec import digest
from .core.errors import ConfigError
from .providers.formats import Format, Reply
from .providers.streams import STREAMS

__all__ = ["AnthropicMessages", "OpenAIChat", "OpenAIResponses", "Scripted"]


_MAX_TOKENS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class _Provider:
    _max_tokens: int | None = None

    def __init__(self, sdk: Any, model: str, *, strict: bool = False, **options: Any) -> None:
        """`options`, such as `temperature`, go into every request. Any `tools` among them are added to the run's.

        `strict` has the provider hold the model to each tool's schema, where that schema allows it. A run that gets its
        messages through `send` streams, and no other does, unless `stream` says otherwise.
        """
        self._sdk, self._strict, self._tools = sdk, strict, list(options.pop("tools", ()))
        self._stream: bool | None = options.pop("stream", None)
        self._max_tokens = next((options[name] for name in _MAX_TOKENS if name in options), self._max_tokens)
        self._options = {"model": model, **options}
        host = getattr(getattr(sdk, "base_url", None), "host", None)
        self._source = digest(
            repr((model, host if isinstance(host, str) else "", strict, self._tools, options.get("system")))
        )

    async def _ask(self, create: Callable[..., Any], prompt: Prompt, format: Format, **request: Any) -> Any:
        # The tools stay in a last request, because a provider may refuse past calls without them.
        no_tools = {"type": "none"} if format == "anthropic" else "none"
        choice = {"tool_choice": no_tools} if prompt.must_answer else {}
        request["tools"] = prompt.to_tools(format, strict=self._strict) + self._tools
        request = {name: value for name, value in request.items() if value}
        if streams := (prompt._is_chat if self._stream is None else self._stream):
            request |= {"stream": True} | (
                {"stream_options": {"include_usage": True}} if format == "openai-chat" else {}
            )
        response = await invoke(create, **{**request, **self._options, **choice})
        if streams:
            response = await _gathered(response, prompt, format)
        # The SDKs return a body that is not JSON as text, which would pass for the model's answer.
        return Reply(stop_reason="error: the response was not JSON") if isinstance(response, str) else response


async def _gathered(chunks: Any, prompt: Prompt, format: Format) -> Any:
    stream = STREAMS[format](prompt.write)
    if isinstance(chunks, AsyncIterable):
        async with chunks:  # type: ignore[attr-defined]
            async for chunk in chunks:
                stream.add(chunk)
    else:
        with chunks:
            await invoke(list, map(stream.add, chunks))
    return stream.response()


class OpenAIChat(_Provider):
    """Chat Completions, from OpenAI or from any compatible server that the client's `base_url` names."""

    async def __call__(self, prompt: Prompt) -> Any:
        system: list[Any] = [{"role": "system", "content": prompt.instructions}] if prompt.instructions else []
        messages = system + prompt.to_messages("openai-chat")
        if "gemini" in self._options["model"].lower():  # it refuses calls that it did not sign, unless they say so
            for message in messages:
                for call in message.get("tool_calls", ())[:1]:
                    call.setdefault("extra_content", _UNSIGNED)
        return await self._ask(self._sdk.chat.completions.create, prompt, "openai-chat", messages=messages)


class OpenAIResponses(_Provider):
    """A model behind OpenAI's Responses API, asked through the SDK client that you give it."""

    async def __call__(self, prompt: Prompt) -> Any:
        create, items = self._sdk.responses.create, prompt.to_messages("openai-responses")
        return await self._ask(create, prompt, "openai-responses", instructions=prompt.instructions, input=items)


class AnthropicMessages(_Provider):
    """`max_tokens`, which the API requires, is 4,096 unless it is given. In a chat it asks for the prompt's cache."""

    _max_tokens = 4096

    async def __call__(self, prompt: Prompt) -> Any:
        request = {"system": prompt.instructions, "messages": prompt.to_messages("anthropic")}
        cache = {"type": "ephemeral"} if prompt._is_chat else None
        return await self._ask(
            self._sdk.messages.create, prompt, "anthropic", **request, max_tokens=self._max_tokens, cache_control=cache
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
